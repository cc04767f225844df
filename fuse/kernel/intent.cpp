#include "fuse/kernel/intent.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <array>
#include <charconv>

namespace fuse {

namespace {

constexpr int kOpenedForExec = 0x20;  // the kernel's __FMODE_EXEC
constexpr uint32_t kRead = nfs::rights::kRead, kWrite = nfs::rights::kWrite, kSearch = nfs::rights::kExecute;

// A call that walks a path, and needs these rights to what it finds, or to the directory that holds it.
constexpr Intent inspects(uint32_t of_target = 0, uint32_t of_directory = 0) {
    return {false, false, {}, {kSearch | of_target | of_directory, of_target}, false, false};
}

constexpr Intent creates(uint32_t of_source = 0) {
    return {true, false, {}, {kSearch | kWrite, of_source}, false, false};
}

constexpr Intent with(Intent intent, bool Intent::* trait) {
    intent.*trait = true;
    return intent;
}

constexpr Intent changes_mode(uint64_t mode) {
    Intent intent = inspects();
    intent.new_mode = mode & 07777;
    return intent;
}

uint64_t value_of(std::string_view word) {
    const bool hexadecimal = word.starts_with("0x");
    uint64_t value = 0;
    std::from_chars(word.data() + (hexadecimal ? 2 : 0), word.data() + word.size(), value,
                    hexadecimal ? 16 : 10);
    return value;
}

Intent intent_of_open(uint64_t argument) {
    const auto flags = static_cast<int>(argument);
    if ((flags & O_PATH) != 0) return with(inspects(), &Intent::may_keep);
    const nfs::OpenMode mode = mode_of(flags & ~kOpenedForExec);
    const uint32_t rights = (mode.read ? kRead : 0) | (mode.write || (flags & O_TRUNC) != 0 ? kWrite : 0);
    if ((flags & O_DIRECTORY) != 0) return inspects(rights);
    const bool may_create = (flags & O_CREAT) != 0;
    return {may_create, true, mode, {kSearch | (may_create ? kWrite : 0) | (mode.write ? 0 : kRead), rights},
            false,      false};
}

}  // namespace

nfs::OpenMode mode_of(int open_flags) {
    return {.read = (open_flags & O_ACCMODE) != O_WRONLY,
            .write = (open_flags & O_ACCMODE) != O_RDONLY,
            .execute = (open_flags & kOpenedForExec) != 0,
            .direct = (open_flags & O_DIRECT) != 0};
}

Intent intent_of(std::string_view system_call) {
    // The call's number, its six arguments and the stack pointer. All but the first are in hexadecimal.
    std::array<std::string_view, 8> words;
    for (std::string_view& word : words) {
        word = system_call.substr(0, system_call.find(' '));
        system_call.remove_prefix(std::min(word.size() + 1, system_call.size()));
    }
    // Only the numbers of a native 64-bit program mean what they do here, and only such a one has its stack
    // above 4 GiB. One of io_uring's workers has none, and shows the registers of the thread that started it.
    if (value_of(words[7]) <= UINT32_MAX) return {};

    switch (value_of(words[0])) {
        case SYS_openat: return intent_of_open(value_of(words[3]));
        case SYS_fcntl: return {.may_lock_description = value_of(words[2]) >= F_OFD_GETLK};
        case SYS_execve:
            return {false, true, mode_of(kOpenedForExec), {kSearch, kSearch | kRead}, false, false};
        case SYS_mkdirat:
        case SYS_mknodat:
        case SYS_symlinkat:
        case SYS_renameat2: return creates();
        case SYS_linkat: return creates(kRead | kWrite);  // for protected_hardlinks
#ifdef SYS_open
        case SYS_mkdir:
        case SYS_symlink:
        case SYS_rename:
        case SYS_renameat: return creates();
        case SYS_link: return creates(kRead | kWrite);
        case SYS_open: return intent_of_open(value_of(words[2]));
        case SYS_access: return inspects(value_of(words[2]) & nfs::rights::kAll);
        case SYS_chmod: return changes_mode(value_of(words[2]));
        case SYS_readlink: return inspects();
        case SYS_unlink:
        case SYS_rmdir: return inspects(0, kWrite);
        case SYS_stat:
        case SYS_lstat:
#endif
        case SYS_fstat:
        case SYS_newfstatat:
        case SYS_statx: return with(inspects(), &Intent::may_report);
        case SYS_faccessat:
        case SYS_faccessat2: return inspects(value_of(words[3]) & nfs::rights::kAll);
        case SYS_getxattr:
        case SYS_lgetxattr:
        case SYS_fgetxattr: return with(inspects(kRead), &Intent::reads_xattr);
        case SYS_unlinkat: return inspects(0, kWrite);
        case SYS_utimensat: return inspects(kWrite);
        case SYS_fchmod: return changes_mode(value_of(words[2]));
        case SYS_fchmodat: return changes_mode(value_of(words[3]));
        case SYS_readlinkat:
        case SYS_fchownat:
        case SYS_chdir: return inspects();
        default: return {};
    }
}

}  // namespace fuse
