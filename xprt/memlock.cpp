#include <fmt/core.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "xprt/buffer.h"
#include "xprt/regbuf.h"

namespace xprt {

namespace {

constexpr size_t kFewestRegbufs = 4;
// A page for each rep and send context at 64 credits, and the queues that a NIC pins.
constexpr size_t kPagesPerConnection = 160;
constexpr std::string_view kAdvice =
    "raise it with 'ulimit -l', memlock in /etc/security/limits.conf or LimitMEMLOCK= in a systemd unit";

// CAP_IPC_LOCK lifts the limit, but only in the initial user namespace, which maps every id.
bool exempt_from_memlock() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> capabilities{};
    syscall(SYS_capget, &header, capabilities.data());
    uint64_t inside = 0;
    uint64_t outside = 0;
    uint64_t count = 0;
    std::ifstream("/proc/self/uid_map") >> inside >> outside >> count;
    return (capabilities[0].effective & (1U << CAP_IPC_LOCK)) != 0 && count == UINT32_MAX;
}

rlimit memlock_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit;
}

}  // namespace

tl::unexpected<base::Error> memlock_failure() {
    const rlim_t limit = memlock_limit().rlim_cur;
    if (limit == RLIM_INFINITY || exempt_from_memlock()) {
        return base::fail(ENOMEM, "out of memory for RDMA buffers and queues");
    }
    return base::fail(
        ENOMEM, fmt::format("the memlock limit of {} KiB is too low for RDMA; {}", limit >> 10, kAdvice));
}

base::Result<PoolLimits> fit_memlock(PoolLimits wanted, unsigned connections) {
    const rlim_t limit = memlock_limit().rlim_cur;
    if (limit == RLIM_INFINITY || exempt_from_memlock()) return wanted;
    const size_t page = getpagesize();
    const size_t overhead = connections * kPagesPerConnection * page;
    const size_t pinned_per_regbuf = (wanted.largest + page - 1) / page * page;
    const size_t least = overhead + kFewestRegbufs * pinned_per_regbuf;
    if (limit < least) {
        return base::fail(ENOMEM,
                          fmt::format("the memlock limit of {} KiB is too low for RDMA, which needs {} "
                                      "KiB with these options; {}",
                                      limit >> 10, least >> 10, kAdvice));
    }
    wanted.capacity =
        std::min<size_t>(wanted.capacity, (limit - overhead) / pinned_per_regbuf * wanted.largest);
    return wanted;
}

}  // namespace xprt
