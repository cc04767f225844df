#include "fuse/kernel/intent.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include <array>
#include <charconv>

namespace fuse {

namespace {

constexpr int kOpenedForExec = 0x20;  // the kernel's __FMODE_EXEC
constexpr Intent kInspects{false, false}, kCreates{true, false};

uint64_t value_of(std::string_view word) {
    const bool hexadecimal = word.starts_with("0x");
    uint64_t value = 0;
    std::from_chars(word.data() + (hexadecimal ? 2 : 0), word.data() + word.size(), value,
                    hexadecimal ? 16 : 10);
    return value;
}

Intent intent_of_open(uint64_t argument) {
    const auto flags = static_cast<int>(argument);
    if ((flags & (O_PATH | O_DIRECTORY)) != 0) return kInspects;
    return {(flags & O_CREAT) != 0, true, mode_of(flags & ~kOpenedForExec)};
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
        case SYS_execve: return {false, true, mode_of(kOpenedForExec)};
        case SYS_mkdirat:
        case SYS_mknodat:
        case SYS_linkat:
        case SYS_symlinkat:
        case SYS_renameat2: return kCreates;
#ifdef SYS_open
        case SYS_mkdir:
        case SYS_link:
        case SYS_symlink:
        case SYS_rename:
        case SYS_renameat: return kCreates;
        case SYS_open: return intent_of_open(value_of(words[2]));
        case SYS_stat:
        case SYS_lstat:
        case SYS_access:
        case SYS_readlink:
        case SYS_unlink:
        case SYS_rmdir:
#endif
        case SYS_fstat:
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
        case SYS_chdir: return kInspects;
        default: return {};
    }
}

}  // namespace fuse
