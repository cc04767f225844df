// The kernel's caches must follow the daemon's, although it ignores some replies and leaves some calls
// unfinished.

#include <sys/file.h>
#include <sys/sendfile.h>

#include <random>

#include "tests/mounted/race.h"

namespace mounted {
namespace {

using namespace std::chrono_literals;

using KernelCaches = Mounted;

TEST_F(KernelCaches, AnOpenGetsTheSizeWhileOthersReadTheFile) {
    const Path theirs = twin() / "f";
    write_file(disk / "f", "x");
    std::minstd_rand random(1);
    const auto rewrite_and_read = [&](size_t round) {
        const std::array<size_t, 5> sizes{1, 100, 5000, 6000, 70'000};
        const std::string data = pattern(sizes[random() % sizes.size()], round);
        write_file(theirs, data);
        const File file(ours / "f", O_RDONLY);
        EXPECT_BYTES(file.read(MiB, 0), data);
        EXPECT_EQ(file.status().st_size, data.size());
    };
    const auto read = [&](size_t) { std::ignore = read_file(ours / "f"); };
    const auto reopen = [&](size_t) { EXPECT_OK(try_open(ours / "f", O_RDONLY)); };
    race({2s, 40}, {{"checker", rewrite_and_read}, {"reader", read}, {"opener", reopen}});
}

TEST_F(KernelCaches, ALockShowsTheSizeToAnAppender) {
    write_file(disk / "f", "ours");
    const File log(ours / "f", O_WRONLY | O_APPEND);
    EXPECT_EQ(log.status().st_size, 4);
    append_file(other / "f", "theirs");
    ASSERT_OK(flock(log.fd(), LOCK_EX));
    EXPECT_EQ(lseek(log.fd(), 0, SEEK_END), 10);
    EXPECT_EQ(log.status().st_size, 10);
}

// read(2) on such a descriptor passes the page cache by, but these calls do not.
TEST_F(KernelCaches, AnAppenderNeitherGetsNorRevivesOldPages) {
    write_file(disk / "f", pattern(MiB));
    EXPECT_BYTES(read_file(ours / "f"), pattern(MiB));
    const std::string data = pattern(2 * MiB, 1);
    write_file(other / "f", data);
    {
        const File log(ours / "f", O_RDWR | O_APPEND);
        const File copy(disk / "copy", O_RDWR | O_CREAT);
        EXPECT_EQ(sendfile(copy.fd(), log.fd(), nullptr, 100), 100);
        EXPECT_BYTES(copy.read_all(), data.substr(0, 100));
        EXPECT_EQ(posix_fadvise(log.fd(), MiB, MiB, POSIX_FADV_WILLNEED), 0);
    }
    EXPECT_BYTES(read_file(ours / "f"), data);
}

TEST_F(KernelCaches, AnOpenThatTheKernelRefusedKeepsNoFile) {
    make_directory(disk / "d");
    write_file(disk / "d/f", "data");
    const Path folder = mount("nodelegations") / "d";
    as_user({0}, [&] { EXPECT_ERRNO(try_open(folder / "f/inside", O_RDONLY), ENOTDIR); });
    ASSERT_OK(unlink((folder / "f").c_str()));
    EXPECT_OK(rmdir(folder.c_str()));
}

TEST_F(KernelCaches, TruncatingAnEmptyFileThatWasTakenForAbsentMovesItsTime) {
    EXPECT_ERRNO(try_stat(ours / "f"), ENOENT);
    write_file(other / "f", "");
    const timespec long_ago[] = {{1000, 0}, {1000, 0}};
    ASSERT_OK(utimensat(AT_FDCWD, (other / "f").c_str(), long_ago, 0));
    EXPECT_OK(try_open(ours / "f", O_WRONLY | O_CREAT | O_TRUNC));
    EXPECT_GT(status_of(disk / "f").st_mtime, 1000);
}

using KnfsdKernelCaches = Mounted;

TEST_F(KnfsdKernelCaches, AnAllocationClearsSetuid) {
    write_file(disk / "f", "program");
    ASSERT_OK(chmod((disk / "f").c_str(), 06777));
    as_user({1002}, [&] {
        const File file(ours / "f", O_WRONLY);
        ASSERT_OK(fallocate(file.fd(), 0, 0, 4096));
        struct statx status{};
        ASSERT_OK(statx(file.fd(), "", AT_EMPTY_PATH, STATX_MODE, &status));
        EXPECT_EQ(status.stx_mode, S_IFREG | 0777);
    });
}

}  // namespace
}  // namespace mounted
