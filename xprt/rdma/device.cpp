#include "xprt/rdma/device.h"

namespace xprt::rdma {

base::Result<std::shared_ptr<Device>> Device::of(const rdma_cm_id& id, Pool& pool) {
    thread_local std::vector<std::weak_ptr<Device>> open;
    std::erase_if(open, [](const auto& weak) { return weak.expired(); });
    for (const auto& weak : open) {
        auto device = weak.lock();
        if (device->context_ == id.verbs && &device->pool_ == &pool) return device;
    }

    auto device = std::make_shared<Device>(id, pool);
    errno = ibv_query_device(id.verbs, &device->attributes_);
    if (errno != 0) return verb_failure("query the RDMA device");
    device->pd_.reset(ibv_alloc_pd(id.verbs));
    if (!device->pd_) return verb_failure("allocate a protection domain");
    pool.attach(*device);
    open.push_back(device);
    return device;
}

Device::Device(const rdma_cm_id& id, Pool& pool)
    : context_(id.verbs),
      pool_(pool),
      name_(ibv_get_device_name(id.verbs->device)),
      topology_(locate(name_, id.port_num)) {}

Device::~Device() {
    deregister_all();
    pool_.detach(*this);
}

base::Result<Domain::Registration> Device::enroll(std::span<uint8_t> bytes, Access access) {
    constexpr int kRemote = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
    // Nothing is read before its completion, which the device still orders after the data. The flag is one
    // of the optional ones, which devices and kernels without the feature ignore.
    constexpr int kAlways = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING;
    const unsigned flags = kAlways | (access == Access::remote ? kRemote : 0);
    ibv_mr* region =
        ibv_reg_mr_iova2(pd(), bytes.data(), bytes.size(), reinterpret_cast<uintptr_t>(bytes.data()), flags);
    // With a memlock limit of zero the kernel says EPERM.
    if (region == nullptr) return errno == EPERM ? memlock_failure() : verb_failure("register memory");
    return Registration{{region->lkey, region->rkey}, std::shared_ptr<ibv_mr>(region, ibv_dereg_mr)};
}

base::Result<Keys> Device::keys(Regbuf& regbuf) {
    for (;;) {
        auto found = regbuf.keys(*this);
        if (found || found.error().code != ENOMEM || !pool_.shed_registration()) return found;
    }
}

base::Result<Registered> Device::allocate(size_t size, Access access) {
    auto regbuf = Regbuf::allocate(size, numa_node(), access);
    if (!regbuf) return base::fail(regbuf);
    auto found = keys(**regbuf);
    if (!found) return base::fail(found);
    return Registered{std::move(*regbuf), std::move(*found)};
}

}  // namespace xprt::rdma
