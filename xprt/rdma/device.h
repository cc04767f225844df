#pragma once

#include "xprt/buffer.h"
#include "xprt/rdma/topology.h"
#include "xprt/rdma/verbs.h"

namespace xprt::rdma {

// A regbuf that stays registered with one device.
struct Registered {
    std::shared_ptr<Regbuf> regbuf;
    Keys keys;
};

// What the connections of one pool share on one device: its limits, and a protection domain with the
// pool's registrations. The context belongs to librdmacm, so each holder also holds a CM id, for longer.
class Device final : public Domain {
public:
    [[nodiscard]] static base::Result<std::shared_ptr<Device>> of(const rdma_cm_id& id, Pool& pool);
    Device(const rdma_cm_id& id, Pool& pool);
    ~Device() override;

    [[nodiscard]] const std::string& name() const { return name_; }
    [[nodiscard]] bool software() const { return topology_.software; }
    [[nodiscard]] int numa_node() const override { return topology_.numa_node; }
    [[nodiscard]] const ibv_device_attr& attributes() const { return attributes_; }
    [[nodiscard]] ibv_pd* pd() const { return pd_.get(); }

    // At the memlock limit, both give up the pool's idle registrations before they fail.
    [[nodiscard]] base::Result<Keys> keys(Regbuf& regbuf);
    [[nodiscard]] base::Result<Registered> allocate(size_t size, Access access);

private:
    base::Result<Registration> enroll(std::span<uint8_t> bytes, Access access) override;

    ibv_context* context_;
    Pool& pool_;
    std::string name_;
    Topology topology_;
    ibv_device_attr attributes_{};
    Owned<ibv_pd, ibv_dealloc_pd> pd_;
};

}  // namespace xprt::rdma
