#include "fuse/kernel/intent.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace fuse {
namespace {

constexpr uint64_t kNativeStack = 0x7ffc12345678, k32BitStack = 0xffd12340;

Intent shown(long number, int flags, uint64_t stack_pointer) {
    return intent_of(
        fmt::format("{} 0xffffff9c 0x55d0 {:#x} 0x0 0x0 0x0 {:#x} 0x401000\n", number, flags, stack_pointer));
}

TEST(Intent, ANativeCallRulesOutWhatItCannotDo) {
    const auto course = [](long number, int flags) {
        const Intent intent = shown(number, flags, kNativeStack);
        return Intent{intent.may_create, intent.may_open, intent.mode};
    };
    EXPECT_EQ(course(SYS_statx, 0), (Intent{false, false}));
    EXPECT_EQ(course(SYS_openat, O_PATH), (Intent{false, false}));
    EXPECT_EQ(course(SYS_openat, O_RDONLY | O_CLOEXEC), (Intent{false, true, nfs::OpenMode{}}));
    EXPECT_EQ(course(SYS_openat, O_WRONLY | O_CREAT), (Intent{true, true, nfs::OpenMode{false, true}}));
    EXPECT_EQ(course(SYS_mkdirat, 0), (Intent{true, false}));
    EXPECT_EQ(shown(SYS_mount, 0, kNativeStack), Intent{});
}

TEST(Intent, ACallNeedsOnlyTheRightsThatTheKernelChecks) {
    using Needs = Intent::Needs;
    EXPECT_EQ(shown(SYS_statx, 0, kNativeStack).needs, (Needs{1, 0}));
    EXPECT_EQ(shown(SYS_faccessat2, W_OK, kNativeStack).needs, (Needs{3, 2}));
    EXPECT_EQ(shown(SYS_openat, O_RDONLY | O_TRUNC, kNativeStack).needs, (Needs{5, 6}));
    EXPECT_EQ(shown(SYS_openat, O_WRONLY | O_CREAT, kNativeStack).needs, (Needs{3, 2}));
    EXPECT_EQ(shown(SYS_openat, O_RDWR | O_TMPFILE, kNativeStack).needs.of_directories, 7U);
    EXPECT_TRUE(shown(SYS_openat, O_PATH, kNativeStack).may_keep);
    EXPECT_FALSE(shown(SYS_chdir, 0, kNativeStack).may_keep);
}

// On arm64, the numbers of getxattr and lgetxattr are those of creat and link for a 32-bit program.
TEST(Intent, NoNumberOfA32BitProgramIsBelieved) {
    for (long number = 0; number < 512; ++number)
        EXPECT_EQ(shown(number, 0, k32BitStack), Intent{}) << number;
}

TEST(Intent, AThreadWithoutACallOfItsOwnRulesNothingOut) {
    EXPECT_EQ(shown(SYS_openat, O_RDONLY, 0), Intent{});  // a worker of io_uring
    EXPECT_EQ(intent_of("-1 0x7ffc12345678 0x401000\n"), Intent{});
    EXPECT_EQ(intent_of(""), Intent{});
}

}  // namespace
}  // namespace fuse
