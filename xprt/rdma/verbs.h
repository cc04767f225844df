#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include <memory>
#include <span>

#include "xprt/regbuf.h"
#include "xprt/requester.h"

namespace xprt::rdma {

template <auto destroy>
struct Destroy {
    void operator()(auto* object) const { destroy(object); }
};
template <class T, auto destroy>
using Owned = std::unique_ptr<T, Destroy<destroy>>;

// The failure of a verb that has just set errno. Queues and registrations both count as locked memory.
[[nodiscard]] inline tl::unexpected<base::Error> verb_failure(std::string_view action) {
    return errno == ENOMEM ? memlock_failure() : system_failure(action);
}

[[nodiscard]] inline ibv_sge to_sge(Bytes bytes, const Keys& keys) {
    return {reinterpret_cast<uintptr_t>(bytes.data()), static_cast<uint32_t>(bytes.size()), keys->lkey};
}

// The devices that exist now.
class DeviceList {
public:
    DeviceList() : list_(ibv_get_device_list(&count_)) {}
    [[nodiscard]] std::span<ibv_device*> devices() const {
        return {list_.get(), list_ ? static_cast<size_t>(count_) : 0};
    }

private:
    int count_ = 0;
    Owned<ibv_device*, ibv_free_device_list> list_;
};

}  // namespace xprt::rdma
