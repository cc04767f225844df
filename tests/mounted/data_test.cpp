// Reading and writing through one client.

#include <sys/mman.h>

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

using Data = Mounted;

TEST_F(Data, ARealTreeArrivesWhole) {
    run({"cp", "-r", "/usr/include/linux", ours / "linux"}, 4 * kPatience);
    EXPECT_EQ(tree_difference(disk / "linux", "/usr/include/linux"), "");
    EXPECT_EQ(tree_difference(mount() / "linux", disk / "linux"), "");
    run({"rm", "-r", ours / "linux"}, 4 * kPatience);
    EXPECT_EQ(list(disk), Names{});
}

// O_DIRECT puts each length on the wire as it is, in both directions.
TEST_F(Data, EveryLengthSurvivesDirectIo) {
    constexpr size_t kLongest = 8300;
    constexpr size_t kWorkers = 4;
    std::list<Process> workers;
    for (size_t worker = 0; worker < kWorkers; ++worker) {
        workers.emplace_back(checking([&] {
            const std::string name = std::to_string(worker);
            const std::string data = pattern(kLongest * (kLongest + 1) / 2 / kWorkers + kLongest, worker);
            File file(ours / name, O_RDWR | O_CREAT | O_DIRECT);
            size_t offset = 0;
            for (size_t length = 1 + worker; length <= kLongest; offset += length, length += kWorkers) {
                const auto piece = std::string_view(data).substr(offset, length);
                file.write(piece, offset);
                ASSERT_EQ(difference(file.read(length, offset), piece), "") << "length " << length;
            }
            file.close();
            EXPECT_BYTES(read_file(disk / name), std::string_view(data).substr(0, offset));
        }));
    }
    for (Process& worker : workers) EXPECT_EQ(worker.wait(4 * kPatience), 0) << worker.output();
}

// Through the caches: a sample of the small lengths, and all those near an inline threshold.
TEST_F(Data, FilesOfManyLengthsSurvive) {
    std::vector<size_t> lengths;
    for (size_t length = 0; length <= 8300; ++length) {
        const bool near_threshold = (length + 4) % 1024 <= 8;
        if (near_threshold || length % (server().knfsd ? 61 : 11) == 0) lengths.push_back(length);
    }
    for (const size_t around : {64 * KiB, MiB}) {
        for (const int by : {-4097, -4, -3, -2, -1, 0, 1, 2, 3, 4, 4097}) lengths.push_back(around + by);
    }
    for (const size_t length : lengths) write_file(ours / std::to_string(length), pattern(length, length));

    const Mount& fresh = mount();
    for (const size_t length : lengths) {
        const std::string name = std::to_string(length);
        const std::string data = pattern(length, length);
        ASSERT_EQ(difference(read_file(disk / name), data), "");
        ASSERT_EQ(difference(read_file(fresh / name), data), "");
    }
}

TEST_F(Data, DirectIoAroundTheLargestCall) {
    const File file(ours / "f", O_RDWR | O_CREAT | O_DIRECT);
    for (const size_t length : {MiB - 3, MiB - 1, MiB, MiB + 1, MiB + 3, 3 * MiB + 5}) {
        const std::string data = pattern(length, length);
        file.write(data, 1);
        EXPECT_BYTES(file.read(length + 100, 1), data);
        EXPECT_BYTES(read_file(disk / "f"), '\0' + data);
    }
}

TEST_F(Data, PendingWritesShowInSizeAndReads) {
    const File writer(ours / "f", O_WRONLY | O_CREAT);
    writer.write("abc", 0);
    writer.write("xyz", 100'000);
    EXPECT_EQ(writer.status().st_size, 100'003);
    EXPECT_EQ(list(ours), Names{"f"});
    EXPECT_EQ(status_of(ours / "f").st_size, 100'003);
    const std::string expected = "abc" + std::string(99'997, '\0') + "xyz";
    EXPECT_BYTES(read_file(ours / "f"), expected);
    EXPECT_BYTES(File(ours / "f", O_RDONLY | O_DIRECT).read_all(), expected);
}

TEST_F(Data, APartialWriteKeepsItsNeighbours) {
    std::string data = pattern(3 * MiB);
    write_file(disk / "f", data);
    File file(ours / "f", O_RDWR);
    for (const size_t offset : {size_t{5}, 4 * KiB - 2, MiB - 1, 3 * MiB - 2}) {
        file.write("four", offset);
        data.replace(offset, 4, "four");
    }
    EXPECT_BYTES(file.read_all(), data);
    file.close();
    EXPECT_BYTES(read_file(disk / "f"), data);
}

TEST_F(Data, OffsetsBeyondFourGibibytes) {
    constexpr off_t kFar = (off_t{5} << 30) + 1;
    File file(ours / "f", O_RDWR | O_CREAT);
    file.write("far", kFar);
    file.close();
    EXPECT_EQ(File(disk / "f", O_RDONLY).read(9, kFar), "far");
    EXPECT_EQ(File(mount() / "f", O_RDONLY).read(9, kFar - 1), std::string("\0far", 4));
}

TEST_F(Data, TruncationShrinksAndExtendsWithZeros) {
    write_file(ours / "f", pattern(10'000));
    ASSERT_OK(truncate((ours / "f").c_str(), 5000));
    ASSERT_OK(truncate((ours / "f").c_str(), 9000));
    const std::string expected = pattern(5000) + std::string(4000, '\0');
    EXPECT_BYTES(read_file(ours / "f"), expected);
    EXPECT_BYTES(read_file(disk / "f"), expected);

    const File emptied(ours / "f", O_WRONLY | O_TRUNC);
    EXPECT_EQ(emptied.status().st_size, 0);
    EXPECT_EQ(status_of(disk / "f").st_size, 0);
}

TEST_F(Data, AppendsFollowEveryEarlierWrite) {
    File first(ours / "f", O_WRONLY | O_CREAT | O_APPEND);
    File second(ours / "f", O_WRONLY | O_APPEND);
    File plain(ours / "f", O_RDWR);
    first.write("a");
    second.write("b");
    plain.write("c", 2);
    first.write("d");
    EXPECT_EQ(plain.read_all(), "abcd");
    EXPECT_EQ(lseek(first.fd(), 0, SEEK_CUR), 4);
    for (File* file : {&first, &second, &plain}) file->close();
    EXPECT_EQ(read_file(disk / "f"), "abcd");
}

TEST_F(Data, ASharedMappingReachesTheServer) {
    std::string data = pattern(MiB + 100);
    write_file(disk / "f", data);
    File file(ours / "f", O_RDWR);
    auto* map =
        static_cast<char*>(mmap(nullptr, data.size(), PROT_READ | PROT_WRITE, MAP_SHARED, file.fd(), 0));
    ASSERT_NE(map, MAP_FAILED);
    EXPECT_BYTES(std::string_view(map, data.size()), data);

    map[7] = data[7] = 'a';
    file.write("b", 8);
    data[8] = 'b';
    EXPECT_EQ(map[8], 'b');
    EXPECT_OK(msync(map, data.size(), MS_SYNC));
    EXPECT_BYTES(read_file(disk / "f"), data);

    // The mapping outlives the descriptor.
    file.close();
    map[MiB + 99] = data[MiB + 99] = 'c';
    munmap(map, data.size());
    EXPECT_TRUE(eventually([&] { return read_file(disk / "f") == data; }));
}

TEST_F(Data, AppendingAndDirectDescriptorsCanBeMapped) {
    for (const int flag : {O_APPEND, O_DIRECT}) {
        const std::string name = std::to_string(flag);
        write_file(disk / name, "data");
        const File file(ours / name, O_RDWR | flag);
        auto* map = static_cast<char*>(mmap(nullptr, 4, PROT_WRITE, MAP_SHARED, file.fd(), 0));
        ASSERT_NE(map, MAP_FAILED) << name;
        map[0] = 'D';
        EXPECT_OK(msync(map, 4, MS_SYNC));
        munmap(map, 4);
        EXPECT_EQ(read_file(disk / name), "Data");
    }
}

TEST_F(Data, ProgramsRun) {
    write_file(ours / "echo", read_file("/bin/echo"), 0755);
    EXPECT_EQ(run({ours / "echo", "binary"}), "binary\n");
    write_file(ours / "script", "#!/bin/sh\necho script\n", 0755);
    EXPECT_EQ(run({ours / "script"}), "script\n");
    write_file(ours / "text", "#!/bin/sh\n", 0644);
    EXPECT_EQ(Process(Command{ours / "text"}).wait(), 127);
}

TEST_F(Data, GitClonesPacksAndChecks) {
    const std::string script = R"(
        git init -q origin; cp -r /usr/include/linux/can origin; cd origin; git add .
        git -c user.name=test -c user.email=test@localhost commit -qm first
        git clone -q . ../clone; cd ../clone; git gc -q; git fsck --strict; git diff --exit-code HEAD)";
    shell("cd " + ours.string() + script, 4 * kPatience);
    run({"git", "-C", disk / "clone", "fsck", "--strict"});
    EXPECT_EQ(tree_difference(disk / "clone/can", "/usr/include/linux/can"), "");
}

TEST_F(Data, FallocateExtendsAndPunches) {
    File file(ours / "f", O_RDWR | O_CREAT);
    std::string data = pattern(64 * KiB);
    file.write(data);
    EXPECT_OK(fallocate(file.fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1000, 20'000));
    data.replace(1000, 20'000, 20'000, '\0');
    EXPECT_OK(fallocate(file.fd(), 0, 0, MiB));
    data.resize(MiB);
    EXPECT_EQ(file.status().st_size, MiB);
    EXPECT_BYTES(file.read_all(), data);
    EXPECT_ERRNO(fallocate(file.fd(), FALLOC_FL_COLLAPSE_RANGE, 0, 4 * KiB), EOPNOTSUPP);
    EXPECT_ERRNO(fallocate(file.fd(), FALLOC_FL_KEEP_SIZE, 0, 2 * MiB), EOPNOTSUPP);
    file.close();
    EXPECT_BYTES(read_file(disk / "f"), data);
    EXPECT_GE(status_of(disk / "f").st_blocks * 512, MiB);
}

TEST_F(Data, SeekFindsHolesAndPendingData) {
    const File file(ours / "f", O_RDWR | O_CREAT);
    file.write(pattern(64 * KiB), 0);
    file.write(pattern(64 * KiB), 8 * MiB);
    EXPECT_EQ(lseek(file.fd(), 0, SEEK_HOLE), 64 * KiB);
    EXPECT_EQ(lseek(file.fd(), MiB, SEEK_DATA), 8 * MiB);
    EXPECT_EQ(lseek(file.fd(), 8 * MiB, SEEK_HOLE), 8 * MiB + 64 * KiB);
    EXPECT_ERRNO(lseek(file.fd(), 9 * MiB, SEEK_DATA), ENXIO);
}

// The source is still being written, and the target's old contents are cached.
void copy_over_cached_file(const Path& folder, const std::string& data) {
    const File source(folder / "source", O_RDWR | O_CREAT);
    File target(folder / "target", O_RDWR | O_CREAT);
    target.write("old contents");
    EXPECT_EQ(target.read_all(), "old contents");
    source.write(data);
    off_t from = 0;
    off_t to = 3;
    while (checked(copy_file_range(source.fd(), &from, target.fd(), &to, 16 * MiB, 0), "copy_file_range")) {
    }
    EXPECT_BYTES(target.read_all(), "old" + data);
    target.close();
}

TEST_F(Data, CopyFileRangeSeesPendingWrites) {
    const std::string data = pattern(5 * MiB + 1);
    copy_over_cached_file(ours, data);
    EXPECT_BYTES(read_file(disk / "target"), "old" + data);
}

using KnfsdData = Mounted;  // Ganesha has no COPY

TEST_F(KnfsdData, CopyFileRangeStaysOnTheServer) {
    const std::string data = pattern(9 * MiB);
    write_file(disk / "source", data);
    const Mount& fresh = mount();
    Stats cost = cost_of(fresh, [&] {
        const File source(fresh / "source", O_RDONLY);
        File target(fresh / "target", O_WRONLY | O_CREAT);
        while (checked(copy_file_range(source.fd(), nullptr, target.fd(), nullptr, 16 * MiB, 0), "copy")) {
        }
        target.close();
    });
    EXPECT_BYTES(read_file(disk / "target"), data);
    EXPECT_EQ(cost.counters.at("server_bytes_written"), 0);
    EXPECT_LE(cost.counters.at("server_bytes_read"), MiB);
}

}  // namespace
}  // namespace mounted
