// Large files: what reaches the wire, and how much memory it takes.

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

using Bulk = Mounted;

TEST_F(Bulk, AFileIsFetchedOnceAndThenStaysCached) {
    const std::string data = pattern(8 * MiB);
    write_file(disk / "f", data);
    const Mount& fresh = mount("nodelegations");
    const auto read_it = [&] { EXPECT_BYTES(read_file(fresh / "f"), data); };
    Stats cost = cost_of(fresh, read_it);
    EXPECT_LE(cost.counters.at("server_bytes_read"), 9 * MiB);
    EXPECT_LE(cost.calls["READ"], 16);

    cost = cost_of(fresh, read_it);
    EXPECT_EQ(cost.calls["READ"], 0);
    EXPECT_EQ(cost.counters.at("bytes_read"), 0) << "the kernel's pages were dropped";
}

// It needs a change attribute that counts each write. Ganesha makes one from cached times.
using KnfsdBulk = Bulk;

TEST_F(KnfsdBulk, OurOwnWritesStayCached) {
    const std::string data = pattern(4 * MiB);
    const Mount& fresh = mount();
    write_file(fresh / "f", data);
    Stats cost = cost_of(fresh, [&] { EXPECT_BYTES(read_file(fresh / "f"), data); });
    EXPECT_EQ(cost.calls["READ"], 0);
}

TEST_F(Bulk, SmallWritesMerge) {
    const std::string data = pattern(4 * MiB);
    const Mount& fresh = mount();
    Stats cost = cost_of(fresh, [&] {
        File file(fresh / "f", O_WRONLY | O_CREAT);
        for (size_t at = 0; at < data.size(); at += 4000) file.write(std::string_view(data).substr(at, 4000));
        file.close();
    });
    EXPECT_BYTES(read_file(disk / "f"), data);
    // Four would do; on a slow machine the time limit on delayed writes sends a few more.
    EXPECT_LE(cost.calls["WRITE"], 32);
    EXPECT_EQ(cost.counters.at("server_bytes_written"), data.size());
}

TEST_F(Bulk, RandomReadsDoNotWasteTheLink) {
    write_file(disk / "f", "");
    ASSERT_OK(truncate((disk / "f").c_str(), 1024 * MiB));
    const Mount& fresh = mount();
    const Stats cost = cost_of(fresh, [&] {
        const File file(fresh / "f", O_RDONLY);
        for (size_t i = 1; i <= 100; ++i) EXPECT_EQ(file.read(4 * KiB, i * 389 % 1024 * MiB).size(), 4 * KiB);
    });
    EXPECT_LE(cost.counters.at("server_bytes_read"), 16 * MiB);
}

class BufferCap : public Mounted {
protected:
    static constexpr size_t kCap = 16 * MiB;

    // Runs `work` on a mount with few buffers.
    void expect_bounded(const std::function<void(const Path&)>& work) {
        Mount& capped = mount("buffers=16M");
        const size_t idle = capped.daemon()->status_field("VmHWM") * KiB;
        work(capped.path());
        EXPECT_LE(std::stoul(capped.status("/buffer_allocated")), kCap);
        // Only the guest runs a daemon without sanitizers, which hold on to freed memory.
        if (server().knfsd) {
            EXPECT_LE(capped.daemon()->status_field("VmHWM") * KiB, idle + 2 * kCap);
        }
    }

    static void drop_pages(const File& file) {
        EXPECT_EQ(posix_fadvise(file.fd(), 0, 0, POSIX_FADV_DONTNEED), 0);
    }
};

TEST_F(BufferCap, HoldsForAFileTenTimesItsSize) {
    expect_bounded([&](const Path& folder) {
        const std::string data = pattern(2 * MiB);
        const auto piece = [&](size_t number) { return std::string_view(data).substr(number * 8, MiB); };
        constexpr size_t kPieces = 10 * kCap / MiB;
        File writer(folder / "f", O_WRONLY | O_CREAT);
        for (size_t i = 0; i < kPieces; ++i) writer.write(piece(i));
        writer.close();
        for (const Path& view : {folder, disk}) {
            const File reader(view / "f", O_RDONLY);
            drop_pages(reader);
            for (size_t i = 0; i < kPieces; ++i) {
                ASSERT_EQ(difference(reader.read(MiB, i * MiB), piece(i)), "") << view << ", piece " << i;
            }
        }
    });
}

TEST_F(BufferCap, HoldsForAThousandStreams) {
    expect_bounded([&](const Path& folder) {
        constexpr size_t kStreams = 1000;
        constexpr size_t kPiece = 24 * KiB;
        const std::string data = pattern(3 * kPiece);
        const auto contents = [&](size_t stream) {
            return std::string_view(data).substr(stream * 8, 2 * kPiece);
        };
        std::vector<File> files;
        files.reserve(kStreams);
        for (size_t i = 0; i < kStreams; ++i)
            files.emplace_back(folder / std::to_string(i), O_RDWR | O_CREAT);
        for (const size_t at : {size_t{0}, kPiece}) {
            for (size_t i = 0; i < kStreams; ++i) files[i].write(contents(i).substr(at, kPiece));
        }
        for (const File& file : files) {
            ASSERT_OK(fsync(file.fd()));
            drop_pages(file);
        }
        for (const size_t at : {size_t{0}, kPiece}) {
            for (size_t i = 0; i < kStreams; ++i) {
                ASSERT_EQ(difference(files[i].read(kPiece, at), contents(i).substr(at, kPiece)), "") << i;
            }
        }
        for (size_t i = 0; i < kStreams; i += 50)
            EXPECT_BYTES(read_file(disk / std::to_string(i)), contents(i));
    });
}

}  // namespace
}  // namespace mounted
