#include "fuse/daemon/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <systemd/sd-bus.h>
#include <systemd/sd-daemon.h>
#include <systemd/sd-login.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fstream>

#include "base/log.h"

namespace fuse {

namespace {

[[noreturn]] void exit_as_child(pid_t child, const base::Descriptor& pipe) {
    char released = 0;
    if (read(pipe.get(), &released, 1) == 1) _exit(0);
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFEXITED(status)) _exit(WEXITSTATUS(status));
    say(fmt::format("the daemon died while mounting: {}", sigdescr_np(WTERMSIG(status))));
    _exit(static_cast<int>(Exit::system));
}

base::Descriptor catch_stop_signals() {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGINT);
    pthread_sigmask(SIG_BLOCK, &set, nullptr);
    std::signal(SIGHUP, SIG_IGN);
    std::signal(SIGPIPE, SIG_IGN);
    return base::Descriptor(checked(signalfd(-1, &set, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd"));
}

}  // namespace

Background::Background() {
    closefrom(STDERR_FILENO + 1);  // or the daemon would hold its caller's locks and pipes for good
    std::array<int, 2> ends{};
    checked(pipe2(ends.data(), O_CLOEXEC), "pipe");
    const base::Descriptor from_child(ends[0]);
    parent_ = base::Descriptor(ends[1]);
    std::fflush(nullptr);
    std::signal(SIGCHLD, SIG_DFL);
    if (const pid_t child = checked(fork(), "fork"); child > 0) {
        parent_ = base::Descriptor();
        exit_as_child(child, from_child);
    }
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    prctl(PR_SET_NAME, "rdma-fuse");  // for ps, whichever helper started it
}

void Background::release() {
    if (!parent_) return;
    prctl(PR_SET_PDEATHSIG, 0);
    setsid();
    const base::Descriptor null(checked(open("/dev/null", O_RDWR | O_CLOEXEC), "/dev/null"));
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) dup2(null.get(), stream);
    if (write(parent_.get(), "", 1) < 0) base::log::debug("the mount command has gone");
    parent_ = base::Descriptor();
}

void raise_memlock_limit() {
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_MEMLOCK, &limit);
}

void shield_from_memory_pressure() {
    std::ofstream("/proc/self/oom_score_adj") << "-1000";
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
}

bool started_by_mount_unit() {
    char* unit = nullptr;
    const bool is_mount = sd_pid_get_unit(0, &unit) >= 0 && std::string_view(unit).ends_with(".mount");
    std::free(unit);
    return is_mount;
}

void move_to_own_scope(const std::string& description, bool from_services) {
    if (geteuid() != 0 || sd_booted() <= 0 || started_by_mount_unit()) return;
    if (uid_t user = 0; !from_services && sd_pid_get_owner_uid(0, &user) < 0) return;
    const std::string name = fmt::format("rdma-fuse-{}.scope", getpid());
    sd_bus* bus = nullptr;
    int result = sd_bus_open_system(&bus);
    if (result >= 0) {
        // clang-format off
        result = sd_bus_call_method(bus, "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
            "org.freedesktop.systemd1.Manager", "StartTransientUnit", nullptr, nullptr,
            "ssa(sv)a(sa(sv))", name.c_str(), "fail", 5,
            "Description", "s", description.c_str(),
            "PIDs", "au", 1, 0,  // the caller
            "CollectMode", "s", "inactive-or-failed",
            "After", "as", 3, "network.target", "network-online.target", "remote-fs-pre.target",
            "Before", "as", 2, "remote-fs.target", "systemd-user-sessions.service",
            0);
        // clang-format on
    }
    sd_bus_flush_close_unref(bus);
    if (result < 0)
        base::log::warning(
            "cannot move to a systemd scope ({}); the mount may end with the session that made it",
            error_text(-result));
}

StopSignals::StopSignals(std::function<void()> action)
    : action_(std::move(action)), signals_(catch_stop_signals()), watch_(signals_.get()) {
    drain();
}

void StopSignals::drain() {
    for (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof signal) > 0;) action_();
    watch_.once(base::Watch::For::reading, [this] { drain(); });
}

}  // namespace fuse
