// File contents while two mounts of rdma-fuse, or several processes on one, work at the same time.

#include <sys/file.h>
#include <sys/xattr.h>

#include <cmath>
#include <random>

#include "tests/mounted/race.h"

namespace mounted {
namespace {

using namespace std::chrono_literals;

// NFS cannot tell a client that the change attribute moved for its own change alone.
class OwnChangeRace : public Mounted {
protected:
    static constexpr size_t kTheirBytes = 5000;
    static constexpr off_t kOurByte = 3 * kTheirBytes;

    // Repeats `change` on a cached file for as long as the other mount takes to rewrite it.
    void expect_their_data_after(const std::function<void(const Path& file, size_t count)>& change) {
        const Path file = ours / "f";
        const Path theirs = twin() / "f";
        write_file(disk / "f", pattern(kOurByte + 1));
        EXPECT_BYTES(read_file(file), pattern(kOurByte + 1));
        size_t count = 0;
        const auto step = [&](size_t round) {
            const std::string data = pattern(kTheirBytes, round + 1);
            auto rewrite = std::async(std::launch::async, [&] {
                File rewritten(theirs, O_WRONLY);
                rewritten.write(data);
                rewritten.close();
            });
            do change(file, ++count);
            while (rewrite.wait_for(0s) != std::future_status::ready);
            rewrite.get();
            EXPECT_BYTES(read_file(file).substr(0, kTheirBytes), data);
        };
        race({1s, 80}, {{"reader", step}});
    }
};

TEST_F(OwnChangeRace, ChmodHidesNoWrite) {
    expect_their_data_after(
        [](const Path& file, size_t count) { EXPECT_OK(chmod(file.c_str(), count % 2 ? 0664 : 0644)); });
}

TEST_F(OwnChangeRace, UtimesHidesNoWrite) {
    expect_their_data_after([](const Path& file, size_t) {
        const timespec times[] = {{1000, 0}, {1000, 0}};
        EXPECT_OK(utimensat(AT_FDCWD, file.c_str(), times, 0));
    });
}

TEST_F(OwnChangeRace, LinkHidesNoWrite) {
    expect_their_data_after([](const Path& file, size_t count) {
        EXPECT_OK(link(file.c_str(), (file.string() + std::to_string(count)).c_str()));
    });
}

TEST_F(OwnChangeRace, WritingOtherBytesHidesNoWrite) {
    std::optional<File> held;
    expect_their_data_after([&](const Path& file, size_t) {
        if (!held) held.emplace(file, O_WRONLY | O_SYNC);
        held->write("x", kOurByte);
    });
}

using KnfsdOwnChangeRace = OwnChangeRace;  // Ganesha has no xattrs

TEST_F(KnfsdOwnChangeRace, SetxattrHidesNoWrite) {
    expect_their_data_after([](const Path& file, size_t count) {
        EXPECT_OK(setxattr(file.c_str(), "user.count", &count, sizeof count, 0));
    });
}

// The other mount shortens a file that this one has written and still has open.
class Shortened : public Mounted {
protected:
    // `check` gets the open file after one more write, and the contents that this leaves.
    void after_each(const std::function<void(const Path& name, File& file, const std::string& now)>& check) {
        const Path theirs = twin();
        for (const size_t size : {0, 5000}) {
            const Path name = std::to_string(size);
            SCOPED_TRACE("cut to " + name.string());
            File file(ours / name, O_RDWR | O_CREAT);
            file.write(pattern(MiB));
            ASSERT_OK(fsync(file.fd()));
            await_clock_tick(disk / name);
            ASSERT_OK(truncate((theirs / name).c_str(), size));
            file.write("a", 0);
            check(name, file, pattern(size).replace(0, 1, "a"));
        }
    }
};

TEST_F(Shortened, AppendsLandAtTheNewEnd) {
    after_each([&](const Path& name, File& file, const std::string& now) {
        file.close();
        File log(ours / name, O_WRONLY | O_APPEND);
        log.write("b");
        log.write("c");
        log.close();
        EXPECT_BYTES(read_file(disk / name), now + "bc");
        EXPECT_BYTES(read_file(ours / name), now + "bc");
    });
}

TEST_F(Shortened, ReadsStopAtTheNewEnd) {
    after_each([&](const Path& name, File& file, const std::string& now) {
        file.close();
        const File again(ours / name, O_RDWR);
        again.write("a", 0);
        EXPECT_BYTES(File(ours / name, O_RDONLY | O_DIRECT).read_all(), now);
        EXPECT_BYTES(again.read_all(), now);
        EXPECT_EQ(lseek(again.fd(), 0, SEEK_END), now.size());
    });
}

// As with `tail -f`. Nobody writes a NUL, so one that is read is a hole.
class Following : public Mounted {
protected:
    static constexpr size_t kLongestLog = 192 * MiB;

    void SetUp() override {
        Mounted::SetUp();
        write_file(disk / "log", "");
    }

    void TearDown() override {
        std::ignore = truncate((disk / "log").c_str(), 0);
        Mounted::TearDown();
    }

    // Sizes are spread evenly over the orders of magnitude, from 100 bytes up. Each burst is followed by a
    // pause or an fsync, so that followers keep up.
    Racer writer(char letter, size_t largest, int flags = O_APPEND) {
        auto step = [=, this, file = std::shared_ptr<File>(), random = std::mt19937(letter),
                     data = std::string(largest, letter)](size_t) mutable {
            if (largest <= MiB || *written_ >= kLongestLog) usleep(1000);
            if (!file) file = std::make_shared<File>(ours / "log", O_WRONLY | flags);
            for (int count = 0; count < 6 && *written_ < kLongestLog; ++count) {
                const double share = std::uniform_real_distribution<>()(random);
                const double size = 100 * std::pow(static_cast<double>(largest) / 100, share);
                file->write(std::string_view(data).substr(0, static_cast<size_t>(size)));
                *written_ += static_cast<size_t>(size);
            }
            if (largest > MiB) checked(fsync(file->fd()), "fsync");
        };
        return {"writer", step};
    }

    // It reads on from where it has stopped, through one descriptor. It must be there in the moment when the
    // size grows, so it spins, except in the guest, where that would starve the writers.
    static Racer follower(const Path& folder, bool with_fstat) {
        auto step = [=, file = std::shared_ptr<File>(), seen = off_t{0}](size_t) mutable {
            if (!file) file = std::make_shared<File>(folder / "log", O_RDONLY);
            const bool idle = with_fstat && file->status().st_size == seen;
            const std::string data = idle ? "" : file->read(16 * KiB, seen);
            EXPECT_EQ(data.find('\0'), std::string::npos) << "bytes after offset " << seen;
            seen += static_cast<off_t>(data.size());
            if (data.empty() && server().knfsd) usleep(20);
        };
        return {"follower", step};
    }

    // It opens the log each time, and reads only where a write that was overtaken would be missing: at the
    // end that it saw last, and at the present one.
    static Racer sampler(const Path& folder, int flags) {
        auto step = [=, seen = off_t{0}](size_t) mutable {
            constexpr off_t kSample = 8 * KiB;
            const File file(folder / "log", O_RDONLY | flags);
            const off_t size = file.status().st_size;
            if (size == seen) return;
            for (const off_t at : {std::max<off_t>(size - kSample, 0), std::exchange(seen, size)}) {
                EXPECT_EQ(file.read(kSample, at).find('\0'), std::string::npos)
                    << "bytes after offset " << at;
            }
        };
        return {"sampler", step};
    }

    static Racer hole_finder(const Path& folder) {
        auto step = [=, file = std::shared_ptr<File>(), seen = off_t{0}](size_t) mutable {
            usleep(200);
            if (!file) file = std::make_shared<File>(folder / "log", O_RDONLY);
            const off_t size = file->status().st_size;
            if (size == seen) return;
            EXPECT_GE(lseek(file->fd(), std::exchange(seen, size), SEEK_HOLE), size);
        };
        return {"hole finder", step};
    }

    void follow(std::chrono::milliseconds time, const std::vector<Racer>& racers) {
        race({time}, racers);
        if (HasFailure()) return;
        // The writers exit with the log open.
        const File log(disk / "log", O_RDONLY);
        EXPECT_TRUE(eventually([&] { return static_cast<size_t>(log.status().st_size) == *written_; }))
            << log.status().st_size << " of " << *written_ << " bytes";
        EXPECT_EQ(lseek(log.fd(), 0, SEEK_HOLE), *written_);
    }

private:
    Shared<std::atomic<size_t>> written_;
};

TEST_F(Following, AnotherMountReadsNoHole) {
    const Path theirs = twin();
    follow(2s, {writer('a', 4 * MiB), sampler(theirs, 0), sampler(theirs, O_DIRECT)});
}

TEST_F(Following, TheServerNeverHasAHole) {
    follow(1s, {writer('a', 4 * MiB), writer('b', 4 * MiB), hole_finder(disk)});
}

TEST_F(Following, TheWritersMountReadsNoHole) {
    follow(3s, {writer('a', KiB), writer('b', KiB), writer('c', 8 * KiB), follower(ours, true),
                follower(ours, false), sampler(ours, 0)});
}

TEST_F(Following, TheWritersMountReadsNoHoleBehindPlainWrites) {
    follow(2s, {writer('a', 8 * KiB, 0), follower(ours, true), follower(ours, false), sampler(ours, 0)});
}

// A byte beyond the size that the kernel believes would be SIGBUS.
TEST_F(Following, AllThatFstatShowsCanBeMapped) {
    const auto maps = [this](size_t) {
        const File file(ours / "log", O_RDONLY);
        for (int count = 0; count < 20; ++count) {
            const size_t size = file.status().st_size;
            if (size == 0) continue;
            void* map = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.fd(), 0);
            ASSERT_NE(map, MAP_FAILED);
            EXPECT_EQ(static_cast<const char*>(map)[size - 1], 'a');
            munmap(map, size);
        }
    };
    follow(2s, {writer('a', 16 * KiB), {"mapper", maps}, {"mapper", maps}});
}

TEST_F(Following, ALockShowsAllOfALogThatWasOnceLonger) {
    const File log(ours / "log", O_RDWR | O_APPEND);
    const File theirs(twin() / "log", O_RDWR | O_APPEND);
    const auto locked = [](const File& file, const std::function<void()>& work) {
        checked(flock(file.fd(), LOCK_EX), "flock");
        work();
        checked(flock(file.fd(), LOCK_UN), "flock");
    };
    for (size_t round = 0; round < 100 && !HasFailure(); ++round) {
        locked(log, [&] {
            log.write(std::string(5000, 'x'));
            std::ignore = log.read(9000, 0);
            checked(ftruncate(log.fd(), 0), "ftruncate");
            log.write("aaaa");
        });
        locked(theirs, [&] { theirs.write("BBBBBBBB"); });
        locked(log, [&] {
            log.write("cc");
            std::array<char, 100> text{};
            checked(pread(log.fd(), text.data(), text.size() - 1, 0), "pread");
            EXPECT_STREQ(text.data(), "aaaaBBBBBBBBcc");
        });
    }
}

// The kernel caches an append at the size that it remembers, which is where the other client's bytes are.
TEST_F(Following, AnAppendIsNeverReadInThePlaceOfAnotherClients) {
    const File log(ours / "log", O_RDWR | O_APPEND);
    const File theirs(twin() / "log", O_WRONLY | O_APPEND);
    const auto lock = [](const File& file, int how) { checked(flock(file.fd(), how), "flock"); };
    for (size_t round = 0; round < 60 && !HasFailure(); ++round) {
        const size_t size = round % 2 == 0 ? 100 : 9 * KiB;
        const off_t end = log.status().st_size;
        lock(theirs, LOCK_EX);
        theirs.write(std::string(size, 't'));
        lock(theirs, LOCK_UN);

        lock(log, LOCK_EX);
        if (end > 0) std::ignore = log.read(1, end - 1);
        log.write(std::string(size, 'o'));
        EXPECT_BYTES(log.read(size, end), std::string(size, 't')) << "in round " << round;
        lock(log, LOCK_UN);
        std::ignore = log.read(4 * size, end);
    }
}

}  // namespace
}  // namespace mounted
