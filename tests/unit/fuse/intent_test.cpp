#include "fuse/kernel/intent.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/syscall.h>

namespace fuse {
namespace {

constexpr uint64_t kNativeStack = 0x7ffc12345678, k32BitStack = 0xffd12340;

Intent shown(long number, int flags, uint64_t stack_pointer) {
    return intent_of(
        fmt::format("{} 0xffffff9c 0x55d0 {:#x} 0x0 0x0 0x0 {:#x} 0x401000\n", number, flags, stack_pointer));
}

TEST(Intent, ANativeCallRulesOutWhatItCannotDo) {
    EXPECT_EQ(shown(SYS_statx, 0, kNativeStack), (Intent{false, false}));
    EXPECT_EQ(shown(SYS_openat, O_PATH, kNativeStack), (Intent{false, false}));
    EXPECT_EQ(shown(SYS_openat, O_RDONLY | O_CLOEXEC, kNativeStack), (Intent{false, true, nfs::OpenMode{}}));
    EXPECT_EQ(shown(SYS_openat, O_WRONLY | O_CREAT, kNativeStack),
              (Intent{true, true, nfs::OpenMode{false, true}}));
    EXPECT_EQ(shown(SYS_mkdirat, 0, kNativeStack), (Intent{true, false}));
    EXPECT_EQ(shown(SYS_mount, 0, kNativeStack), Intent{});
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
