// When written data is on the server, in what order, and how a delayed failure is reported.

#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

// Sizes come from stat on the server's disk, which recalls no delegation and so prompts no write.
using Durability = Mounted;

TEST_F(Durability, CloseAndFsyncWaitForTheData) {
    File file(ours / "f", O_WRONLY | O_CREAT);
    file.write(pattern(3 * MiB));
    EXPECT_OK(fsync(file.fd()));
    EXPECT_EQ(status_of(disk / "f").st_blocks * 512, 3 * MiB);
    file.write(pattern(3 * MiB));
    file.close();
    EXPECT_EQ(status_of(disk / "f").st_blocks * 512, 6 * MiB);
}

TEST_F(Durability, IdleWritesLeaveUnasked) {
    const File file(ours / "f", O_WRONLY | O_CREAT);
    file.write("little");
    EXPECT_TRUE(eventually([&] { return status_of(disk / "f").st_size == 6; }, std::chrono::seconds(5)));
}

TEST_F(Durability, OverlappingWritesKeepTheirOrder) {
    File file(ours / "f", O_WRONLY | O_CREAT);
    std::string expected(3 * MiB, '\0');
    for (size_t round = 0; round < 24; ++round) {
        const size_t offset = round % 5 * 300'001;
        const std::string data = pattern(round % 3 == 0 ? 777 : MiB + 11, round);
        file.write(data, offset);
        expected.replace(offset, data.size(), data);
    }
    file.write("!", expected.size());
    file.close();
    EXPECT_BYTES(read_file(disk / "f"), expected + "!");
}

TEST_F(Durability, TruncationWaitsForEarlierWrites) {
    File file(ours / "f", O_WRONLY | O_CREAT);
    file.write(pattern(4 * MiB + 5));
    EXPECT_OK(ftruncate(file.fd(), 10));
    file.write("x", 20);
    file.close();
    EXPECT_BYTES(read_file(disk / "f"), pattern(10) + std::string(10, '\0') + "x");
}

TEST_F(Durability, SetTimesOutlastEarlierWrites) {
    File file(ours / "f", O_WRONLY | O_CREAT);
    file.write(pattern(2 * MiB + 5));
    const timespec times[] = {{1000, 0}, {2000, 0}};
    EXPECT_OK(futimens(file.fd(), times));
    file.close();
    EXPECT_EQ(status_of(disk / "f").st_mtime, 2000);
    EXPECT_EQ(status_of(ours / "f").st_mtime, 2000);
}

TEST_F(Durability, AFullDiskIsReportedByCloseOrFsync) {
    const std::string folder = folder_in("small");
    const Path on_disk = server().disk.string() + folder;
    const auto room = static_cast<off_t>(std::filesystem::space(on_disk).available);
    ASSERT_OK(fallocate(File(on_disk / "filler", O_WRONLY | O_CREAT).fd(), 0, 0, room));
    const Mount& small = mount_path(folder);
    const std::string data = pattern(4 * KiB);

    for (const auto finish : {close, fsync}) {
        const int fd = open((small / "f").c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644);
        ASSERT_OK(fd);
        // A client that has just met a full disk may report it sooner.
        const bool delayed = write(fd, "delayed", 7) == 7;
        EXPECT_ERRNO(delayed ? finish(fd) : -1, ENOSPC);
        if (!delayed || finish != close) close(fd);
    }
    for (const int flag : {O_SYNC, O_DIRECT}) {
        const File file(small / "f", O_WRONLY | flag);
        EXPECT_ERRNO(write(file.fd(), data.data(), 4 * KiB), ENOSPC);
    }

    // What the server refused must not linger in a cache, nor fail later writes.
    EXPECT_EQ(read_file(small / "f"), "");
    ASSERT_OK(truncate((small / "filler").c_str(), 0));
    write_file(small / "f", "fits");
    EXPECT_EQ(read_file(small / "f"), "fits");
    EXPECT_OK(truncate((small / "f").c_str(), 0));
}

// The export is ext4, where new data lies in delayed or unwritten extents until it has reached the disk.
class KnfsdDurability : public Mounted {
protected:
    static size_t unstable_extents(const Path& path) {
        constexpr unsigned kMost = 1024;
        std::vector<uint64_t> memory((sizeof(fiemap) + kMost * sizeof(fiemap_extent)) / sizeof(uint64_t));
        auto* map = reinterpret_cast<fiemap*>(memory.data());
        map->fm_length = FIEMAP_MAX_OFFSET;
        map->fm_extent_count = kMost;
        checked(ioctl(File(path, O_RDONLY).fd(), FS_IOC_FIEMAP, map), "FIEMAP");
        const fiemap_extent* first = map->fm_extents;
        return std::count_if(first, first + map->fm_mapped_extents, [](const fiemap_extent& extent) {
            return (extent.fe_flags & (FIEMAP_EXTENT_DELALLOC | FIEMAP_EXTENT_UNWRITTEN)) != 0;
        });
    }
};

TEST_F(KnfsdDurability, DataIsStableWhenPromised) {
    const std::string folder = folder_in("durable");
    const Path on_disk = server().disk.string() + folder;
    write_file(on_disk / "control", "written locally");
    ASSERT_GT(unstable_extents(on_disk / "control"), 0);

    const Mount& durable = mount_path(folder, "nodelegations");
    const std::tuple<const char*, int, void (*)(File&)> promises[] = {
        {"close", 0, [](File& file) { file.close(); }},
        {"fsync", 0, [](File& file) { EXPECT_OK(fsync(file.fd())); }},
        {"fdatasync", 0, [](File& file) { EXPECT_OK(fdatasync(file.fd())); }},
        {"O_SYNC", O_SYNC, [](File&) {}},
        {"O_DSYNC", O_DSYNC, [](File&) {}},
        {"O_DIRECT", O_DIRECT, [](File&) {}}};
    for (const size_t size : {size_t{100}, 2 * MiB + 1}) {
        for (const auto& [promise, flags, finish] : promises) {
            const std::string name = promise + std::to_string(size);
            File file(durable / name, O_WRONLY | O_CREAT | flags);
            file.write(pattern(size));
            finish(file);
            EXPECT_EQ(unstable_extents(on_disk / name), 0) << name;
            EXPECT_BYTES(read_file(on_disk / name), pattern(size)) << name;
        }
    }
}

}  // namespace
}  // namespace mounted
