#include "fuse/kernel/callers.h"

#include <fmt/core.h>
#include <libmount.h>
#include <sched.h>

#include <csignal>
#include <filesystem>
#include <set>

namespace fuse {

namespace {

constexpr size_t kMaxThreads = 256;
constexpr std::chrono::seconds kGroupsLifetime{1};

constexpr uint64_t signal_bit(int signal) {
    return uint64_t{1} << (signal - 1);
}

base::Descriptor open_thread_file(pid_t thread, std::string_view name) {
    return base::Descriptor(
        open(fmt::format("/proc/{0}/task/{0}/{1}", thread, name).c_str(), O_RDONLY | O_CLOEXEC));
}

std::string read_status(pid_t thread) {
    const base::Descriptor file = open_thread_file(thread, "status");
    std::string text;
    std::array<char, 4096> piece{};
    for (ssize_t size = 0; (size = read(file.get(), piece.data(), piece.size())) > 0;)
        text.append(piece.data(), size);
    return text;
}

}  // namespace

ThreadStatus ThreadStatus::of(pid_t thread) {
    constexpr uint64_t kNotFatal = signal_bit(SIGCHLD) | signal_bit(SIGCONT) | signal_bit(SIGURG) |
                                   signal_bit(SIGWINCH) | signal_bit(SIGSTOP) | signal_bit(SIGTSTP) |
                                   signal_bit(SIGTTIN) | signal_bit(SIGTTOU);
    const std::string text = read_status(thread);
    const auto field = [&text](std::string_view name) {
        const size_t at = text.find(name);
        return at == std::string::npos ? "" : text.c_str() + at + name.size();
    };
    const auto number = [&field](std::string_view name, int base) {
        return std::strtoull(field(name), nullptr, base);
    };

    ThreadStatus status{!text.empty()};
    const uint64_t pending = number("\nSigPnd:", 16) | number("\nShdPnd:", 16);
    const uint64_t harmless =
        kNotFatal | number("\nSigBlk:", 16) | number("\nSigIgn:", 16) | number("\nSigCgt:", 16);
    status.doomed = (pending & ~harmless) != 0;
    // A thread gives up its memory before it closes its files.
    status.exiting = status.exists && (*field("\nVmSize:") == '\0' || number("\nCoreDumping:", 10) != 0);
    status.blocked = *field("\nState:\t") == 'D';
    status.process = number("\nTgid:", 10);
    char* end = nullptr;
    for (const char* next = field("\nGroups:");; next = end) {
        const uint32_t group = std::strtoul(next, &end, 10);
        if (end == next) break;
        status.groups.push_back(group);
    }
    return status;
}

bool sees_mount_on(pid_t thread, dev_t device, std::string_view name) {
    const std::string file = fmt::format("/proc/{}/mountinfo", thread != 0 ? thread : getpid());
    const std::unique_ptr<libmnt_table, decltype(&mnt_unref_table)> table(
        mnt_new_table_from_file(file.c_str()), mnt_unref_table);
    const std::unique_ptr<libmnt_iter, decltype(&mnt_free_iter)> cursor(mnt_new_iter(MNT_ITER_FORWARD),
                                                                        mnt_free_iter);
    std::set<int> ours, parents;
    for (libmnt_fs* row = nullptr; table && mnt_table_next_fs(table.get(), cursor.get(), &row) == 0;) {
        if (mnt_fs_get_devno(row) == device) ours.insert(mnt_fs_get_id(row));
        if (std::filesystem::path(mnt_fs_get_target(row)).filename() == name)
            parents.insert(mnt_fs_get_parent_id(row));
    }
    return std::ranges::any_of(parents, [&ours](int parent) { return ours.contains(parent); });
}

void Callers::identify(const fuse_ctx& context, nfs::Caller& caller) {
    const base::Time now = base::now();
    if (threads_.size() >= kMaxThreads && !threads_.contains(context.pid)) threads_.clear();
    const auto [found, is_new] = threads_.try_emplace(context.pid);
    Thread& thread = found->second;
    if (is_new || thread.uid != context.uid || thread.gid != context.gid ||
        now - thread.read >= kGroupsLifetime) {
        ThreadStatus status = ThreadStatus::of(context.pid);
        // The descriptor goes too, since the id may be another thread's by now.
        thread = {nfs::Identity({context.uid, context.gid, std::move(status.groups)}), context.uid,
                  context.gid, status.process, now};
    }
    caller.identity = thread.identity;
    caller.party = thread.process;
}

Intent Callers::intent(pid_t id, base::Duration patience) {
    constexpr int kLeastTries = 3;
    const auto found = threads_.find(id);
    if (id == 0 || found == threads_.end()) return {};
    base::Descriptor& file = found->second.system_call;
    if (!file) file = open_thread_file(id, "syscall");
    // It reads "running" until the thread has gone to sleep on its request. On a busy machine that can take
    // long, and everyone else's requests would wait too.
    const base::Time deadline = base::now() + patience;
    for (int tries = 0; tries < kLeastTries || base::Clock::now() < deadline; ++tries, sched_yield()) {
        std::array<char, 256> text{};
        if (pread(file.get(), text.data(), text.size() - 1, 0) <= 0) break;
        if (text[0] != 'r') return intent_of(text.data());
    }
    return {};
}

}  // namespace fuse
