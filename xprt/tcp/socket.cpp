#include "xprt/tcp/socket.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "xprt/requester.h"

namespace xprt::tcp {

namespace {

constexpr int kSilenceSeconds = 2;   // before the first keepalive probe
constexpr int kKeepaliveProbes = 3;  // a second apart
// Linux 6.15 and later take this as the longest pause between retransmissions, or probes of a closed window.
constexpr int kTcpRtoMaxMs = 44;
constexpr int kLongestPauseMs = 2000;

template <class T>
void set_option(int fd, int level, int name, T value) {
    setsockopt(fd, level, name, &value, sizeof value);
}

void tune(int fd) {
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, kSilenceSeconds);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, kKeepaliveProbes);
    set_option(fd, IPPROTO_TCP, kTcpRtoMaxMs, kLongestPauseMs);
    // Closing resets: an abandoned call is not delivered late, and no reserved port sits in TIME_WAIT.
    set_option(fd, SOL_SOCKET, SO_LINGER, linger{1, 0});
}

base::Result<> bind_local(int fd, const ConnectOptions& options) {
    Address local = options.local.value_or(Address{});
    if (!options.local) local.storage.ss_family = options.remote.storage.ss_family;
    if (options.reserved_port) {
        if (rpc::bind_reserved_port(fd, local)) return {};
        if (errno == EADDRINUSE) {
            return base::fail(EADDRINUSE, "every reserved port is in use; mount with noresvport");
        }
    }
    if (!options.local || bind(fd, local.get(), local.size()) == 0) return {};
    return system_failure("use the local address " + local.host());
}

tl::unexpected<base::Error> connect_failure(int code, const Address& remote) {
    const std::string server = remote.to_string();
    switch (code) {
        case ECONNREFUSED:
            return base::fail(code, fmt::format("nothing is listening for TCP at {}; start the NFS server "
                                                "there, or check the port",
                                                server));
        case ETIMEDOUT:
            return base::fail(code, fmt::format("no answer from {}; check that the server is up and that no "
                                                "firewall is in the way",
                                                server));
        case ENETUNREACH:
        case EHOSTUNREACH:
            return base::fail(EHOSTUNREACH,
                              fmt::format("no route to {}; check the address and the network", server));
        default: errno = code; return system_failure("connect to " + server);
    }
}

}  // namespace

base::Task<base::Result<std::unique_ptr<Watched>>> open_socket(const ConnectOptions& options) {
    const int fd = ::socket(options.remote.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) co_return system_failure("create a socket");
    auto socket = std::make_unique<Watched>(fd);
    tune(fd);
    if (const auto bound = bind_local(fd, options); !bound) co_return base::fail(bound);
    if (::connect(fd, options.remote.get(), options.remote.size()) != 0 && errno != EINPROGRESS) {
        co_return connect_failure(errno, options.remote);
    }

    int code = ETIMEDOUT;
    base::Condition settled;
    socket->watch().once(base::Watch::For::writing, [&] {
        socklen_t size = sizeof code;
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &size);
        settled.notify_all();
    });
    const WakeOnStop waker(options.stop, settled);
    if (!options.stop.stop_requested()) co_await settled.wait_for(options.timeout);
    if (code != 0) co_return connect_failure(code, options.remote);
    co_return socket;
}

bool is_unanswered(int fd, base::Duration interval) {
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size);
    // Both times count back from now. A peer that is short of memory answers data without accepting it.
    const bool sent_since = info.tcpi_unacked > 0 && info.tcpi_last_data_sent <= info.tcpi_last_ack_recv;
    return (sent_since || info.tcpi_probes > 0) &&
           std::chrono::milliseconds(info.tcpi_last_ack_recv) >= interval;
}

}  // namespace xprt::tcp
