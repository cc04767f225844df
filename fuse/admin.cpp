#include "fuse/admin.h"

#include <fmt/format.h>
#include <libmount.h>
#include <spawn.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "fuse/control.h"
#include "fuse/failure.h"
#include "fuse/values.h"
#include "fuse/views.h"

namespace fuse {

namespace {

using namespace std::chrono_literals;
using base::printable;
using Strings = std::vector<std::string>;

constexpr auto kAnswerTime = 20s;
constexpr auto kForcedWait = 1s;

// A connection to the daemon behind a mount.
class Daemon {
public:
    // Empty if the daemon is dead, or silent for `limit`.
    static std::optional<Daemon> find(const MountEntry& mount,
                                      std::chrono::milliseconds limit = kAnswerTime) {
        // The daemon of an earlier mount with the same device number may still be saying goodbye.
        for (ControlClient& client : ControlClient::find(control_key(mount.device), mount.owner)) {
            Daemon daemon(std::move(client), mount);
            if (daemon.ask(kReportRequest, limit) && daemon.attached()) return daemon;
        }
        return std::nullopt;
    }

    static Daemon require(const MountEntry& mount) {
        if (geteuid() != 0 && geteuid() != mount.owner)
            throw Failure(Exit::usage, "only root and the owner of {} (uid {}) may ask its daemon",
                          printable(mount.mountpoint), mount.owner);
        if (auto daemon = find(mount)) return std::move(*daemon);
        throw Failure(Exit::failure, "the daemon of {} does not answer; if it has died, mount again",
                      printable(mount.mountpoint));
    }

    // True if a new snapshot came.
    bool ask(std::string_view request, std::chrono::milliseconds limit = kAnswerTime) {
        client_.send(request);
        return listen(limit);
    }

    // True if the daemon has ended within `limit`.
    bool await_end(std::chrono::milliseconds limit) {
        if (!ending_) listen(limit);
        return ending_.has_value();
    }

    [[nodiscard]] const Json& snapshot() const { return snapshot_; }
    [[nodiscard]] bool attached() const { return !ending_ && snapshot_.value("attached", false); }
    [[nodiscard]] std::string failure() const { return ending_.value_or(""); }

private:
    Daemon(ControlClient client, const MountEntry& mount) : client_(std::move(client)), flags_(mount.flags) {}

    bool listen(std::chrono::milliseconds limit) {
        const auto packet = client_.receive(limit);
        if (!packet) return false;
        if (packet->empty() || packet->starts_with(kFarewell)) {
            ending_ = packet->empty() ? "the daemon died" : printable(packet->substr(kFarewell.size()));
            return false;
        }
        snapshot_ = Json::parse(*packet);
        // A remount changes these behind the daemon's back.
        const auto flags = split(flags_, ',');
        Strings options(flags.begin(), flags.end());
        for (const Json& option : snapshot_.at("options")) options.push_back(option);
        snapshot_["options"] = options;
        return true;
    }

    ControlClient client_;
    std::string flags_;
    Json snapshot_;
    std::optional<std::string> ending_;
};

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

// An ordinary user unmounts through fusermount3, which says itself why it fails.
void run_fusermount(const std::string& mountpoint, bool lazy) {
    const std::array<const char*, 5> arguments{"fusermount3", lazy ? "-uz" : "-u", "--", mountpoint.c_str()};
    pid_t child = 0;
    const int error = posix_spawnp(&child, arguments[0], nullptr, nullptr,
                                   const_cast<char* const*>(arguments.data()), environ);
    if (error != 0)
        throw Failure(Exit::system, "cannot run fusermount3: {}; install fuse3", error_text(error));
    int status = 0;
    if (waitpid(child, &status, 0) < 0 || status != 0)
        throw Failure(Exit::failure, "cannot unmount {}", printable(mountpoint));
}

// False if the mount is busy.
bool detach(const std::string& mountpoint, UnmountFlags flags) {
    // Forcing aborts the connection even when the mount is busy, so nothing would be gained by keeping it.
    const bool lazy = flags.lazy || flags.force;
    if (geteuid() != 0) {
        run_fusermount(mountpoint, lazy);
        return true;
    }
    if (umount2(mountpoint.c_str(),
                UMOUNT_NOFOLLOW | (flags.force ? MNT_FORCE : 0) | (lazy ? MNT_DETACH : 0)) == 0)
        return true;
    if (errno == EBUSY) return false;
    throw Failure(Exit::failure, "cannot unmount {}: {}", printable(mountpoint), error_text(errno));
}

}  // namespace

void show_status(const std::string& path, bool json) {
    Json snapshot = Daemon::require(require_mount(path)).snapshot();
    snapshot.erase("calls");
    snapshot.erase("counters");
    print(json ? snapshot.dump(2) + "\n" : status_view(snapshot));
}

void show_stats(const std::string& path, StatsFormat format,
                std::optional<std::chrono::milliseconds> interval) {
    Daemon daemon = Daemon::require(require_mount(path));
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

void remount(const std::string& path, const std::string& list) {
    const MountEntry mount = require_mount(path);
    const Json snapshot = Daemon::require(mount).snapshot();
    const Strings requested = snapshot.at("requested_options"), in_force = snapshot.at("options");
    const Options options = parse_options(mount.source, fmt::format("{},{}", fmt::join(requested, ","), list),
                                          {.root = mount.owner == 0});
    for (const std::string& option : lasting_options(options)) {
        if (std::ranges::count(requested, option) + std::ranges::count(in_force, option) == 0)
            throw Failure(Exit::usage, "remount cannot change to {}; unmount and mount again", option);
    }
    set_flags(mount, options.flags);
}

void unmount(const std::string& path, UnmountFlags flags) {
    const MountEntry mount = require_mount(path);
    const std::string name = printable(mount.mountpoint);
    const bool hurried = flags.force || flags.lazy;
    std::optional<Daemon> daemon = Daemon::find(mount, hurried ? kForcedWait : kAnswerTime);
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

    daemon->ask(flags.force ? kAbandonRequest : kReportRequest, hurried ? kForcedWait : kAnswerTime);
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

std::optional<MountEntry> clear_dead_mounts(const std::string& mountpoint) {
    for (;;) {
        auto mount = find_mount(mountpoint);
        if (!mount || Daemon::find(*mount)) return mount;
        // Only the kernel's word counts: the daemon might be in another network namespace.
        struct statfs ignored {};
        if (statfs(mountpoint.c_str(), &ignored) == 0 || (errno != ENOTCONN && errno != ECONNABORTED))
            return mount;
        detach(mountpoint, {.lazy = true});
        base::log::warning("replacing the dead mount on {}", printable(mountpoint));
    }
}

}  // namespace fuse
