#include "fuse/kernel/callers.h"

#include <fmt/core.h>
#include <sched.h>
#include <sys/syscall.h>

#include <csignal>
#include <fstream>

namespace fuse {

namespace {

constexpr size_t kMaxThreads = 256;
constexpr std::chrono::seconds kGroupsLifetime{1};

nfs::Intent intent_of_open(unsigned long flags) {
    if ((flags & O_CREAT) != 0 && (flags & O_ACCMODE) != O_RDONLY) return nfs::Intent::create;
    if ((flags & (O_CREAT | O_ACCMODE)) != O_RDONLY) return nfs::Intent::unknown;
    const bool plain_read = (flags & (O_TRUNC | O_PATH | O_DIRECTORY | O_DIRECT)) == 0;
    return plain_read ? nfs::Intent::read : nfs::Intent::inspect;
}

// A 32-bit program shows other numbers. None of these is one that creates a name there.
nfs::Intent intent_of(long number, unsigned long second_argument, unsigned long third_argument) {
    switch (number) {
        case SYS_openat: return intent_of_open(third_argument);
#ifdef SYS_open
        case SYS_open: return intent_of_open(second_argument);
        case SYS_creat: return nfs::Intent::create;
        case SYS_stat:
        case SYS_lstat:
        case SYS_access:
        case SYS_readlink:
        case SYS_unlink:
        case SYS_rmdir:
#endif
        case SYS_newfstatat:
        case SYS_statx:
        case SYS_faccessat:
        case SYS_faccessat2:
        case SYS_readlinkat:
        case SYS_getxattr:
        case SYS_lgetxattr:
        case SYS_unlinkat:
        case SYS_fchmodat:
        case SYS_fchownat:
        case SYS_utimensat:
        case SYS_chdir:
        case SYS_execve: return nfs::Intent::inspect;
        default: static_cast<void>(second_argument); return nfs::Intent::unknown;
    }
}

constexpr uint64_t signal_bit(int signal) {
    return uint64_t{1} << (signal - 1);
}

}  // namespace

base::Descriptor open_thread_file(pid_t thread, std::string_view name) {
    return base::Descriptor(open(fmt::format("/proc/{}/{}", thread, name).c_str(), O_RDONLY | O_CLOEXEC));
}

nfs::Caller Callers::identify(fuse_req_t request) {
    const fuse_ctx& context = *fuse_req_ctx(request);
    const base::Time now = base::now();
    if (threads_.size() >= kMaxThreads && !threads_.contains(context.pid)) threads_.clear();
    Thread& thread = threads_[context.pid];
    const nfs::Credentials& known = thread.credentials;
    if (known && known->uid == context.uid && known->gid == context.gid &&
        now - thread.read < kGroupsLifetime) {
        return {known, context.pid};
    }

    xprt::AuthSys auth{context.uid, context.gid, std::vector<uint32_t>(32)};
    int count = fuse_req_getgroups(request, static_cast<int>(auth.groups.size()), auth.groups.data());
    if (count > static_cast<int>(auth.groups.size())) {
        auth.groups.resize(count);
        count = fuse_req_getgroups(request, count, auth.groups.data());
    }
    auth.groups.resize(std::clamp<int>(count, 0, static_cast<int>(auth.groups.size())));
    if (!known || *known != auth) thread.credentials = std::make_shared<xprt::AuthSys>(std::move(auth));
    thread.read = now;
    thread.system_call = base::Descriptor();  // the id may be another thread's by now
    return {thread.credentials, context.pid};
}

nfs::Intent Callers::intent(pid_t id) {
    constexpr int kLeastTries = 3;
    constexpr std::chrono::milliseconds kPatience{1};
    const auto found = threads_.find(id);
    if (id == 0 || found == threads_.end()) return nfs::Intent::unknown;
    base::Descriptor& file = found->second.system_call;
    if (!file) file = open_thread_file(id, "syscall");
    // It reads "running" until the thread has gone to sleep on its request. On a busy machine that can take
    // long, and everyone else's requests would wait too.
    const base::Time deadline = base::now() + kPatience;
    for (int tries = 0; tries < kLeastTries || base::Clock::now() < deadline; ++tries, sched_yield()) {
        std::array<char, 256> text{};
        if (pread(file.get(), text.data(), text.size() - 1, 0) <= 0) break;
        if (text[0] == 'r') continue;
        char* next = text.data();
        const long number = std::strtol(next, &next, 10);
        std::array<unsigned long, 3> arguments{};
        for (unsigned long& argument : arguments) argument = std::strtoul(next, &next, 16);
        return intent_of(number, arguments[1], arguments[2]);
    }
    return nfs::Intent::unknown;
}

bool Callers::dying(pid_t thread) {
    constexpr uint64_t kNotFatal = signal_bit(SIGCHLD) | signal_bit(SIGCONT) | signal_bit(SIGURG) |
                                   signal_bit(SIGWINCH) | signal_bit(SIGSTOP) | signal_bit(SIGTSTP) |
                                   signal_bit(SIGTTIN) | signal_bit(SIGTTOU);
    std::ifstream status(fmt::format("/proc/{}/status", thread));
    uint64_t pending = 0;
    uint64_t harmless = kNotFatal;
    for (std::string line; std::getline(status, line);) {
        const auto mask = [&line] { return std::strtoull(line.c_str() + 7, nullptr, 16); };
        if (line.starts_with("SigPnd:") || line.starts_with("ShdPnd:")) pending |= mask();
        if (line.starts_with("SigBlk:") || line.starts_with("SigIgn:") || line.starts_with("SigCgt:"))
            harmless |= mask();
    }
    return (pending & ~harmless) != 0;
}

}  // namespace fuse
