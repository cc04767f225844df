#include "fuse/kernel/mount.h"

#include <poll.h>

#include "base/log.h"
#include "fuse/kernel/attach.h"

namespace fuse {

using namespace std::chrono_literals;

struct Mount::Impl {
    MountSpec spec;
    nfs::Config config;
    std::unique_ptr<Server> server;
    bool stop_requested = false;
    bool leaving = false;
    base::Timer patience;

    base::Task<> shut_down();
    void check_goodbye(uint64_t replies_before, unsigned silent_checks);
};

Mount::Mount(MountSpec spec, nfs::Config config) : impl_(std::make_unique<Impl>()) {
    impl_->spec = std::move(spec);
    impl_->config = std::move(config);
    impl_->config.local_permissions = impl_->spec.kernel_permissions;
}

Mount::~Mount() = default;

base::Task<base::Result<>> Mount::start() {
    const base::Result<xprt::PoolLimits> limits = nfs::Volume::pool_limits(impl_->config);
    if (!limits) co_return base::fail(limits);
    impl_->server = std::make_unique<Server>(impl_->spec, impl_->config, *limits);
    base::Result<> outcome = co_await impl_->server->volume.start();
    if (outcome && impl_->stop_requested) outcome = base::fail(EINTR, "interrupted while mounting");
    if (outcome) outcome = co_await attach(*impl_->server);
    if (!outcome) co_await impl_->shut_down();
    co_return outcome;
}

base::Task<base::Result<>> Mount::run() {
    Server& server = *impl_->server;
    while (!server.channel->gone() && !impl_->stop_requested) co_await server.channel->changed.wait();
    const uint64_t failures = server.volume.failed_writes();
    if (!server.channel->gone()) co_await server.write_out_mappings();
    co_await impl_->shut_down();
    if (server.volume.failed_writes() == failures) co_return base::Result<>{};
    co_return base::fail(EIO, "some writes that were never closed or synced did not reach the server");
}

// The order matters: requests stop, those in progress end, and only then do the threads that may be waiting
// on them, the session and the server's state go.
base::Task<> Mount::Impl::shut_down() {
    leaving = true;
    check_goodbye(0, 0);
    if (server->channel) {
        server->channel->refuse();
        server->notifier.attach(nullptr);
        co_await server->read_only.stop();
        co_await server->release_all();
        co_await server->notifier.join();
        co_await server->channel->join();
    }
    detach(*server);
    co_await server->volume.stop();
    patience.cancel();
}

// Unwritten data waits for the server as the mount options say. A goodbye does not.
void Mount::Impl::check_goodbye(uint64_t replies_before, unsigned silent_checks) {
    constexpr unsigned kMaxSilentChecks = 12;
    const nfs::Report report = server->volume.report();
    uint64_t replies = 0;
    for (const auto& [name, calls] : report.stats.calls) replies += calls.bytes_received;
    silent_checks = replies == replies_before ? silent_checks + 1 : 0;
    if (report.dirty_bytes == 0 && silent_checks >= (report.state == "unreachable" ? 2 : kMaxSilentChecks)) {
        return server->volume.abort();
    }
    if (silent_checks == kMaxSilentChecks) {
        base::log::warning("waiting for {} to take {} KiB of unwritten data; a second SIGTERM gives it up",
                           config.server, report.dirty_bytes / 1024);
    }
    patience.start(250ms, [this, replies, silent_checks] { check_goodbye(replies, silent_checks); });
}

void Mount::stop() {
    Server* server = impl_->server.get();
    const bool again = std::exchange(impl_->stop_requested, true);
    if (server == nullptr) return;
    if (again || !server->channel) {
        if (again || !impl_->leaving) server->volume.abort();
    } else {
        server->channel->changed.notify_all();
    }
}

bool Mount::attached() const {
    if (!impl_->server || impl_->server->session == nullptr) return false;
    pollfd device{fuse_session_fd(impl_->server->session), 0, 0};
    return poll(&device, 1, 0) == 0;
}

nfs::Report Mount::report() const {
    return impl_->server ? impl_->server->volume.report() : nfs::Report{};
}

}  // namespace fuse
