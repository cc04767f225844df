#pragma once

#include <rdma/rdma_cma.h>
#include <sys/resource.h>

#include <functional>
#include <string>

// Watches and disturbs the transport's calls to rdma-core and the kernel, through the linker's --wrap.

namespace xprt::test {

struct Hardware {
    int fail_in = 0;  // if positive, counts allocations down, and the one that reaches zero fails
    std::function<void(ibv_device_attr&)> adjust_limits;
    int registrations = 0;
    int relaxed_registrations = 0;
    int mappings = 0;  // made and not yet unmapped
    // Of the latest attempt to connect:
    ibv_qp* queue_pair = nullptr;
    rdma_conn_param asked{};
};
extern Hardware hardware;

// What this process holds, as the kernel tells it.
struct Holdings {
    size_t pinned_kib = 0;
    size_t descriptors = 0;
    size_t queues = 0;

    static Holdings now();
    bool operator==(const Holdings&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Holdings& held);

[[nodiscard]] int numa_node_of(const void* address);
[[nodiscard]] int numa_node_of_netdev(const std::string& name);
[[nodiscard]] bool is_mapped(const void* address);
// The output of a shell command, which must succeed.
std::string shell(const std::string& command);

// Lowers the memlock limit while it lives.
class MemlockLimit {
public:
    explicit MemlockLimit(rlim_t bytes);
    ~MemlockLimit();

private:
    rlimit before_{};
};

}  // namespace xprt::test
