#include "fuse/cli/admin.h"

#include <fmt/format.h>
#include <libmount.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "fuse/cli/views.h"
#include "fuse/daemon/remote_daemon.h"
#include "fuse/options/failure.h"
#include "fuse/options/values.h"

namespace fuse {

namespace {

using namespace std::chrono_literals;
using base::printable;
using Strings = std::vector<std::string>;

constexpr auto kForcedWait = 1s;

// The daemon may be another user's, so it gets no control over the terminal.
void print(std::string text) {
    std::erase_if(text, [](unsigned char c) { return (c < ' ' && c != '\n' && c != '\t') || c > '~'; });
    if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0)
        throw Failure(Exit::system, "cannot write the output: {}", error_text(errno));
}

void set_flags(const MountEntry& entry, unsigned long flags) {
    if (mount(nullptr, entry.mountpoint.c_str(), nullptr, MS_REMOUNT | flags, nullptr) == 0) return;
    const int error = errno;
    throw Failure(error == EPERM ? Exit::usage : Exit::failure, "cannot remount {}: {}",
                  printable(entry.mountpoint),
                  error == EBUSY ? "a file is open for writing" : error_text(error));
}

}  // namespace

void show_status(const std::string& path, bool json) {
    Json snapshot = RemoteDaemon::require(require_mount(path)).snapshot();
    snapshot.erase("calls");
    snapshot.erase("counters");
    print(json ? snapshot.dump(2) + "\n" : status_view(snapshot));
}

void show_stats(const std::string& path, StatsFormat format,
                std::optional<std::chrono::milliseconds> interval) {
    RemoteDaemon daemon = RemoteDaemon::require(require_mount(path));
    Json before;
    for (base::Time then;;) {
        const base::Time now = base::Clock::now();
        const Json& snapshot = daemon.snapshot();
        switch (format) {
            case StatsFormat::json: print(snapshot.dump() + "\n"); break;
            case StatsFormat::prometheus: print(prometheus_view(snapshot)); break;
            case StatsFormat::mountstats: print(mountstats_view(snapshot)); break;
            case StatsFormat::text:
                const std::chrono::duration<double> elapsed = now - then;
                print(before.is_null() ? stats_view(snapshot)
                                       : "\n" + interval_view(before, snapshot, elapsed.count()));
        }
        if (!interval) return;
        before = snapshot;
        then = now;
        if (daemon.await_end(*interval) || !daemon.ask(kReportRequest)) break;
    }
    if (!daemon.await_end(0s)) throw Failure(Exit::failure, "the daemon has stopped answering");
    if (!daemon.failure().empty()) throw Failure(Exit::failure, "{}", daemon.failure());
}

void remount(const std::string& path, const std::string& list, Invoker invoker) {
    const MountEntry mount = require_mount(path);
    const Json snapshot = RemoteDaemon::require(mount).snapshot();
    const Strings requested = snapshot.at("requested_options"), in_force = snapshot.at("options");
    const Options options = parse_options(mount.source, fmt::format("{},{}", fmt::join(requested, ","), list),
                                          {.root = mount.owner == 0, .mount_command = invoker.mount_command});
    for (const std::string& option : lasting_options(options)) {
        if (std::ranges::count(requested, option) + std::ranges::count(in_force, option) == 0)
            throw Failure(Exit::usage, "remount cannot change to {}; unmount and mount again", option);
    }
    set_flags(mount, options.spec.flags);
}

void unmount(const std::string& path, UnmountFlags flags) {
    const MountEntry mount = require_mount(path);
    const std::string name = printable(mount.mountpoint);
    const bool hurried = flags.force || flags.lazy;
    std::optional<RemoteDaemon> daemon =
        RemoteDaemon::find(mount, hurried ? kForcedWait : RemoteDaemon::kAnswerTime);
    if (!detach(mount.mountpoint, flags)) {
        if (!flags.read_only_if_busy)
            throw Failure(Exit::failure, "{0} is busy; fuser -vm {0} shows who uses it", name);
        unsigned long kept = 0;
        mnt_optstr_get_flags(mount.flags.c_str(), &kept, mnt_get_builtin_optmap(MNT_LINUX_MAP));
        set_flags(mount, kept | MS_RDONLY);
        // Success would make umount(8) take the mount out of utab.
        throw Failure(Exit::failure, "{} is busy, and is now read-only", name);
    }
    if (!daemon || (flags.lazy && !flags.force)) return;

    daemon->ask(flags.force ? kAbandonRequest : kReportRequest,
                hurried ? kForcedWait : RemoteDaemon::kAnswerTime);
    if (flags.force) {
        daemon->await_end(kForcedWait);
        return;
    }
    if (daemon->attached()) return;  // a bind mount or another namespace still has it
    if (!daemon->await_end(10s)) {
        say(fmt::format("{} is unmounted; waiting for {} (if interrupted, the daemon carries on)", name,
                        printable(mount.source)));
        while (!daemon->await_end(1h)) continue;
    }
    if (!daemon->failure().empty())
        throw Failure(Exit::failure, "{} is unmounted, but {}", name, daemon->failure());
}

}  // namespace fuse
