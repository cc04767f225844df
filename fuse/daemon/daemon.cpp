#include "fuse/daemon/daemon.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "base/backoff.h"
#include "base/text.h"
#include "fuse/daemon/control.h"
#include "fuse/daemon/process.h"
#include "fuse/daemon/snapshot.h"
#include "fuse/daemon/unmounting.h"
#include "fuse/kernel/mount.h"
#include "fuse/options/advice.h"
#include "nfs/volume.h"

namespace fuse {

namespace {

using namespace std::chrono_literals;
using base::printable;

constexpr auto kLongestPause = 10s;  // between attempts to mount
constexpr auto kAbandonDelay = 5s;   // that a server still gets after umount -f
constexpr int kMountedAlready = EEXIST;

// Failures that end when the network or the server comes up.
bool may_heal(int code) {
    static constexpr std::array kCodes{ECONNREFUSED, ECONNRESET, ETIMEDOUT,     EHOSTUNREACH, EHOSTDOWN,
                                       ENETUNREACH,  ENETDOWN,   EADDRNOTAVAIL, ENODEV,       EAGAIN};
    return std::ranges::count(kCodes, code) > 0;
}

class Daemon {
public:
    Daemon(const Options& options, Launch launch, Background* background)
        : options_(options), launch_(launch), background_(background) {}

    Exit run() {
        if (!mount_with_retries()) {
            if (launch_.verbose) say(fmt::format("{} is mounted already", name()));
            return Exit::success;
        }
        try {
            const MountEntry entry = require_mount(options_.spec.mountpoint);
            open_control_socket(entry);
            add_to_utab(entry);
        } catch (const Failure&) {
            mount_->stop();
            static_cast<void>(loop_.run(mount_->run()));
            throw;
        }
        if (launch_.verbose) say(fmt::format("mounted {}", name()));
        if (stop_wanted_) mount_->stop();
        serving_ = true;
        release_caller();

        const base::Result<> served = loop_.run(mount_->run());
        const std::string error = served ? "" : base::describe(served.error());
        if (!served) base::log::error("{}: {}", name(), error);
        serving_ = false;
        mount_.reset();
        // Otherwise umount(8) has removed the row, and one that is there now is another mount's.
        if (stop_wanted_ && !find_mount(options_.spec.mountpoint)) remove_from_utab(options_.spec.mountpoint);
        control_->bid_farewell(error);
        return served ? Exit::success : Exit::failure;
    }

private:
    [[nodiscard]] std::string name() const {
        return fmt::format("{} on {}", printable(options_.spec.source), printable(options_.spec.mountpoint));
    }

    void release_caller() {
        if (background_) background_->release();
    }

    // The kernel's client shows an export by the path that symbolic links have led to.
    base::Result<bool> is_this_export(const std::string& source) {
        const Source mounted = parse_source(source);
        if (mounted.server != options_.config.server) return false;
        if (mounted.path == options_.config.path) return true;
        const base::Result<nfs::Report> found = loop_.run(nfs::probe(options_.config));
        if (!found) return base::fail(found);
        return found->path == mounted.path;
    }

    base::Result<> check_vacant() {
        const std::string& mountpoint = options_.spec.mountpoint;
        const auto taken = [&](int code, const std::string& source) {
            return base::fail(code, fmt::format("{} is already mounted on {}; unmount it first",
                                                printable(source), printable(mountpoint)));
        };
        const std::optional<MountEntry> live = clear_dead_mounts(mountpoint);
        for (const std::string& source : exports_at(mountpoint)) {
            const base::Result<bool> same = is_this_export(source);
            if (!same) return base::fail(same);
            if (*same) return taken(kMountedAlready, source);
        }
        if (live) return taken(EBUSY, live->source);
        return {};
    }

    base::Result<> check_mountpoint() {
        if (auto vacant = check_vacant(); !vacant) return vacant;
        const std::string& mountpoint = options_.spec.mountpoint;
        struct stat status{};
        const int error = stat(mountpoint.c_str(), &status) < 0 ? errno
                          : S_ISDIR(status.st_mode)             ? 0
                                                                : ENOTDIR;
        if (error == 0 && geteuid() != 0 && access(mountpoint.c_str(), W_OK) < 0) {
            return base::fail(EACCES, fmt::format("mount point {}: an ordinary user needs write access to it",
                                                  printable(mountpoint)));
        }
        if (error == 0) return {};
        // With bg, nfs(5) waits for a mount point that another mount has yet to provide.
        return base::fail(error == ENOENT && options_.retry_in_background ? EAGAIN : error,
                          fmt::format("mount point {}: {}; it must be an existing directory",
                                      printable(mountpoint), error_text(error)));
    }

    base::Result<> attempt() {
        mount_.emplace(options_.spec, options_.config);
        base::Result<> started = loop_.run(mount_->start());
        if (!started) mount_.reset();
        return started;
    }

    // False if there is nothing to do: mount -a runs the helper for a line that is mounted, too.
    bool mount_with_retries() {
        const std::chrono::minutes usual(options_.retry_in_background ? 10000
                                         : started_by_mount_unit()    ? 2
                                                                      : 0);
        const std::chrono::minutes limit = options_.retry.value_or(usual);
        const base::Time deadline = base::Clock::now() + limit;
        std::optional<ControlServer> claim;
        for (base::Backoff backoff(1s, kLongestPause);;) {
            const base::Duration pause = backoff.next();
            base::Result<> started = check_mountpoint();
            if (!started && started.error().code == kMountedAlready && launch_.by_mount_command) return false;
            if (pause == 1s && background_) {
                move_to_own_scope("rdma-fuse on " + printable(options_.spec.mountpoint),
                                  launch_.by_mount_command);
            }
            if (started) started = attempt();
            if (started) return true;
            const std::string reason = advise(options_, started.error());
            const base::Duration left = deadline - base::Clock::now();
            if (!may_heal(started.error().code) || left <= 0s || stop_wanted_) {
                if (claim) base::log::error("gave up mounting {}: {}", name(), reason);
                throw Failure(Exit::failure, "{}", reason);
            }
            if (pause == 1s) {
                if (options_.retry_in_background) claim_mountpoint(claim);
                say(fmt::format("{}; trying again {}for {} min", reason, claim ? "in the background " : "",
                                limit.count()));
                if (claim) base::log::warning("waiting to mount {}: {}", name(), reason);
                if (claim) release_caller();
            }
            loop_.run(base::sleep(std::min(pause, left)));
        }
    }

    // The mount table does not show a mount that is being waited for, so mount -a would start another.
    void claim_mountpoint(std::optional<ControlServer>& claim) {
        const std::string key =
            fmt::format("waiting-{:x}", std::hash<std::string>()(options_.spec.mountpoint));
        if (!ControlClient::find(key, geteuid()).empty())
            throw Failure(Exit::success, "already waiting in the background to mount {}", name());
        claim.emplace(key, [](std::string_view) { return "{}"; });
    }

    void open_control_socket(const MountEntry& entry) {
        control_.emplace(control_key(entry.device), [this](std::string_view request) {
            if (request == kAbandonRequest && !mount_->attached()) {
                abandon_.start(kAbandonDelay, [this] {
                    mount_->stop();
                    mount_->stop();
                });
            }
            return take_snapshot(options_, mount_->report(), mount_->attached());
        });
    }

    void on_stop_signal() {
        stop_wanted_ = true;
        if (serving_) return mount_->stop();
        // An attempt cannot be cancelled. It only has to finish if it would leave a mount behind.
        if (!mount_ || !find_mount(options_.spec.mountpoint)) _exit(static_cast<int>(Exit::failure));
    }

    const Options& options_;
    Launch launch_;
    Background* background_;
    bool serving_ = false;
    bool stop_wanted_ = false;
    base::Loop loop_;
    std::optional<Mount> mount_;
    std::optional<ControlServer> control_;
    base::Timer abandon_;
    StopSignals signals_{[this] { on_stop_signal(); }};
};

}  // namespace

Exit mount_and_serve(const Options& options, Launch launch) {
    base::log::set_level(options.log_level);
    checked(chdir("/"), "chdir");
    std::optional<Background> background;
    if (!launch.foreground) {
        background.emplace();
        base::log::use_syslog();
    }
    raise_memlock_limit();
    shield_from_memory_pressure();
    return Daemon(options, launch, background ? &*background : nullptr).run();
}

}  // namespace fuse
