// What one client sees of another's changes: close-to-open, and the caches of nfs(5).

#include <sys/mman.h>
#include <sys/sendfile.h>

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

// How this client came to know the file before the other changes it.
enum class Known { read, written, statted, listed, held_open };

class CloseToOpen : public Mounted {
protected:
    // Runs a change on a small and a large file for each kind of knowledge. `change` returns the new
    // contents.
    void after_each_change(
        const std::function<std::string(const Path& file, const std::string& old)>& change) {
        int number = 0;
        for (const size_t size : {size_t{100}, 300 * KiB}) {
            for (const Known known :
                 {Known::read, Known::written, Known::statted, Known::listed, Known::held_open}) {
                const Path folder = std::to_string(number++);
                const Path name = folder / "f";
                SCOPED_TRACE("size " + std::to_string(size) + ", known " +
                             std::to_string(static_cast<int>(known)));
                const std::string old = pattern(size, 1);
                make_directory(disk / folder);
                write_file((known == Known::written ? ours : disk) / name, old);
                const std::optional<File> held = learn(ours / name, known);
                await_clock_tick(disk / name);
                const std::string expected = change(other / name, old);

                const File file(ours / name, O_RDONLY);
                EXPECT_BYTES(file.read_all(), expected);
                EXPECT_EQ(file.status().st_size, expected.size());
            }
        }
    }

    // Caches a short file, which the other client then lengthens.
    std::string grow_behind_our_back() {
        write_file(disk / "f", "short");
        EXPECT_EQ(read_file(ours / "f"), "short");
        append_file(other / "f", pattern(20'000));
        return "short" + pattern(20'000);
    }

private:
    static std::optional<File> learn(const Path& path, Known known) {
        if (known == Known::listed) std::ignore = list(path.parent_path());
        if (known == Known::listed || known == Known::statted) {
            std::ignore = status_of(path);
            return std::nullopt;
        }
        File file(path, O_RDONLY);
        std::ignore = file.read_all();
        if (known == Known::held_open) return file;
        return std::nullopt;
    }
};

TEST_F(CloseToOpen, SeesARewriteOfTheSameSize) {
    after_each_change([](const Path& path, const std::string& old) {
        File file(path, O_WRONLY);
        file.write(pattern(old.size(), 2));
        file.close();
        return pattern(old.size(), 2);
    });
}

TEST_F(CloseToOpen, SeesAnAppend) {
    after_each_change([](const Path& path, const std::string& old) {
        append_file(path, "more");
        return old + "more";
    });
}

TEST_F(CloseToOpen, SeesATruncation) {
    after_each_change([](const Path& path, const std::string& old) {
        EXPECT_OK(truncate(path.c_str(), 10));
        return old.substr(0, 10);
    });
}

TEST_F(CloseToOpen, SeesAnotherFileRenamedOverIt) {
    after_each_change([](const Path& path, const std::string& old) {
        write_file(path.string() + ".new", pattern(old.size(), 2));
        EXPECT_OK(rename((path.string() + ".new").c_str(), path.c_str()));
        return pattern(old.size(), 2);
    });
}

TEST_F(CloseToOpen, SeesARewriteThatKeepsTheTimes) {
    write_file(disk / "f", "old");
    EXPECT_EQ(read_file(ours / "f"), "old");
    const struct stat before = status_of(disk / "f");
    await_clock_tick(disk / "f");
    write_file(other / "f", "new");
    const timespec times[] = {before.st_atim, before.st_mtim};
    ASSERT_OK(utimensat(AT_FDCWD, (other / "f").c_str(), times, 0));
    EXPECT_EQ(read_file(ours / "f"), "new");
}

TEST_F(CloseToOpen, SeesARemoval) {
    write_file(disk / "f", "old");
    EXPECT_EQ(read_file(ours / "f"), "old");
    ASSERT_OK(unlink((other / "f").c_str()));
    EXPECT_ERRNO(try_open(ours / "f", O_RDONLY), ENOENT);
}

// The next three use the size that the kernel holds without asking for it again.
TEST_F(CloseToOpen, AMappingSeesTheNewSize) {
    const std::string expected = grow_behind_our_back();
    Process reader(checking([&] {
        const File file(ours / "f", O_RDONLY);
        const void* map = mmap(nullptr, expected.size(), PROT_READ, MAP_SHARED, file.fd(), 0);
        ASSERT_NE(map, MAP_FAILED);
        EXPECT_BYTES(std::string_view(static_cast<const char*>(map), expected.size()), expected);
    }));
    EXPECT_EQ(reader.wait(), 0) << reader.output();
}

TEST_F(CloseToOpen, SendfileSeesTheNewSize) {
    const std::string expected = grow_behind_our_back();
    const File from(ours / "f", O_RDONLY);
    const File to(disk / "copy", O_RDWR | O_CREAT);
    while (checked(sendfile(to.fd(), from.fd(), nullptr, MiB), "sendfile") > 0) {
    }
    EXPECT_BYTES(to.read_all(), expected);
}

TEST_F(CloseToOpen, AnAppendSeesTheNewSize) {
    const std::string expected = grow_behind_our_back() + "ours";
    append_file(ours / "f", "ours");
    EXPECT_BYTES(read_file(disk / "f"), expected);
    EXPECT_BYTES(read_file(ours / "f"), expected);
}

TEST_F(CloseToOpen, TheOtherClientSeesOurWrites) {
    for (int round = 1; round <= 3; ++round) {
        await_clock_tick(disk / "f");
        write_file(ours / "f", pattern(5000, round));
        EXPECT_BYTES(read_file(other / "f"), pattern(5000, round));
    }
}

TEST_F(CloseToOpen, OpendirSeesNewAndRemovedNames) {
    write_file(disk / "old", "");
    EXPECT_EQ(list(ours), Names{"old"});
    await_clock_tick(disk);
    ASSERT_OK(rename((other / "old").c_str(), (other / "new").c_str()));
    EXPECT_EQ(list(ours), Names{"new"});
}

TEST_F(CloseToOpen, WritersOfDifferentBytesKeepEachOthers) {
    write_file(disk / "f", "....");
    File mine(ours / "f", O_RDWR);
    File theirs(other / "f", O_RDWR | O_DIRECT);
    EXPECT_EQ(mine.read_all(), "....");
    theirs.write("t", 3);
    theirs.close();
    await_clock_tick(disk / "f");
    mine.write("m", 0);
    mine.close();
    EXPECT_EQ(read_file(disk / "f"), "m..t");
    EXPECT_EQ(read_file(ours / "f"), "m..t");
}

// How this client came to its belief about the name "n".
enum class Belief { looked_up, listed, prefetched };

class StaleName : public Mounted {
protected:
    using Check = std::function<void(const Path& name, const Path& on_disk)>;

    // A mount of its own, whose beliefs last and whose counters show what it has prefetched.
    void SetUp() override {
        Mounted::SetUp();
        client_ = &mount("actimeo=600");
        ours = client_->path();
    }

    // The other client makes a file under a name that this one takes to be absent.
    void when_taken(const Check& check) { each_belief(false, check); }
    // The other client removes a file that this one takes to be present.
    void when_freed(const Check& check) { each_belief(true, check); }

private:
    void each_belief(bool present, const Check& check) {
        for (const Belief belief : {Belief::looked_up, Belief::listed, Belief::prefetched}) {
            const Path folder = std::to_string(++folders_);
            SCOPED_TRACE("belief " + std::to_string(static_cast<int>(belief)));
            make_directory(disk / folder);
            for (int i = 0; i < 12; ++i) write_file(disk / folder / std::to_string(i), "sibling");
            const Path name = folder / "n";
            if (present) write_file(disk / name, "gone");

            switch (belief) {
                case Belief::looked_up: EXPECT_ERRNO(try_stat(ours / name), present ? 0 : ENOENT); break;
                case Belief::listed: EXPECT_EQ(list(ours / folder), list(disk / folder)); break;
                case Belief::prefetched: provoke_prefetch(ours / folder);
            }
            if (present) {
                ASSERT_OK(unlink((other / name).c_str()));
            } else {
                write_file(other / name, "theirs");
            }
            check(ours / name, disk / name);
        }
    }

    void provoke_prefetch(const Path& folder) {
        const auto listings = [&] { return client_->stats().counters.at("prefetched_listings"); };
        EXPECT_OK(try_stat(folder));
        const uint64_t before = listings();
        for (int i = 0; i < 12; ++i) EXPECT_OK(try_stat(folder / std::to_string(i)));
        EXPECT_TRUE(eventually([&] { return listings() > before; })) << "the folder was not prefetched";
        for (int i = 0; i < 12; ++i) EXPECT_EQ(read_file(folder / std::to_string(i)), "sibling");
    }

    Mount* client_ = nullptr;
    int folders_ = 0;
};

TEST_F(StaleName, ExclusiveCreatesFindItTaken) {
    const std::function<int(const Path&)> creators[] = {
        [](const Path& name) { return try_open(name, O_WRONLY | O_CREAT | O_EXCL); },
        [](const Path& name) { return mkdir(name.c_str(), 0755); },
        [](const Path& name) { return symlink("target", name.c_str()); },
        [](const Path& name) { return link((name.parent_path() / "0").c_str(), name.c_str()); }};
    for (const auto& create : creators) {
        when_taken([&](const Path& name, const Path& on_disk) {
            EXPECT_ERRNO(create(name), EEXIST);
            EXPECT_EQ(read_file(on_disk), "theirs");
            EXPECT_EQ(read_file(name), "theirs");
        });
    }
}

TEST_F(StaleName, APlainCreateOpensTheirFile) {
    when_taken([](const Path& name, const Path& on_disk) {
        append_file(name, " and ours");
        EXPECT_EQ(read_file(on_disk), "theirs and ours");
    });
    when_taken([](const Path& name, const Path& on_disk) {
        write_file(name, "new");
        EXPECT_EQ(read_file(on_disk), "new");
    });
}

TEST_F(StaleName, CreatesFindItFree) {
    for (const int flags : {0, O_EXCL, O_TRUNC}) {
        when_freed([&](const Path& name, const Path& on_disk) {
            EXPECT_OK(try_open(name, O_WRONLY | O_CREAT | flags)) << "flags " << flags;
            EXPECT_OK(try_stat(on_disk)) << "flags " << flags;
        });
    }
}

TEST_F(StaleName, MkdirFindsItFree) {
    when_freed([](const Path& name, const Path& on_disk) {
        ASSERT_OK(mkdir(name.c_str(), 0755));
        EXPECT_TRUE(S_ISDIR(status_of(on_disk).st_mode));
    });
}

TEST_F(StaleName, AListingNeverProvesAbsence) {
    write_file(disk / "old", "");
    EXPECT_EQ(list(ours), Names{"old"});
    write_file(other / "new", "theirs");
    EXPECT_EQ(read_file(ours / "new"), "theirs");
}

TEST_F(StaleName, ADirectoryReplacedByAnother) {
    make_directory(ours / "d");
    EXPECT_EQ(list(ours / "d"), Names{});
    ASSERT_OK(rmdir((other / "d").c_str()));
    make_directory(other / "d");
    write_file(ours / "d/f", "ours");
    EXPECT_EQ(read_file(disk / "d/f"), "ours");
}

// Without delegations, whose recall would tell the client of each change.
class CacheOptions : public Mounted {
protected:
    Path mount_with(const std::string& options) {
        write_file(disk / "f", "old");
        Path folder = mount("nodelegations," + options).path();
        EXPECT_EQ(read_file(folder / "f"), "old");
        EXPECT_EQ(status_of(folder / "f").st_size, 3);
        EXPECT_ERRNO(try_stat(folder / "absent"), ENOENT);
        await_clock_tick(disk / "f");
        append_file(other / "f", "er");
        write_file(other / "absent", "");
        return folder;
    }
};

TEST_F(CacheOptions, ALongActimeoHoldsAttributesAndAbsence) {
    const Path folder = mount_with("actimeo=600");
    EXPECT_EQ(status_of(folder / "f").st_size, 3);
    EXPECT_ERRNO(try_stat(folder / "absent"), ENOENT);
    EXPECT_EQ(read_file(folder / "f"), "older");
}

TEST_F(CacheOptions, AShortActimeoExpires) {
    const Path folder = mount_with("actimeo=1");
    EXPECT_TRUE(eventually([&] { return status_of(folder / "f").st_size == 5; }, std::chrono::seconds(15)));
    EXPECT_TRUE(eventually([&] { return try_stat(folder / "absent") == 0; }, std::chrono::seconds(15)));

    const File held(folder / "f", O_RDONLY);
    EXPECT_EQ(held.read_all(), "older");
    write_file(other / "f", "newer");
    EXPECT_TRUE(eventually([&] { return held.read(5, 0) == "newer"; }, std::chrono::seconds(15)));
}

TEST_F(CacheOptions, NoacSeesAndShowsEverythingAtOnce) {
    const Path folder = mount_with("noac");
    EXPECT_EQ(status_of(folder / "f").st_size, 5);
    EXPECT_OK(try_stat(folder / "absent"));
    const File file(folder / "f", O_WRONLY);
    file.write("!", 5);
    EXPECT_EQ(status_of(disk / "f").st_size, 6);
}

// Each read is the first to learn of the growth, and the kernel has the old last page.
TEST_F(CacheOptions, NoacFollowsAFileThatStaysOpen) {
    const File held(mount_with("noac") / "f", O_RDONLY);
    EXPECT_EQ(held.read_all(), "older");
    for (off_t size = 5; size < 10; ++size) {
        append_file(other / "f", "!");
        char byte = 0;
        EXPECT_EQ(pread(held.fd(), &byte, 1, size), 1) << size;
        EXPECT_EQ(byte, '!') << size;
    }
}

TEST_F(CacheOptions, LookupcachePositiveForgetsAbsence) {
    EXPECT_OK(try_stat(mount_with("actimeo=600,lookupcache=positive") / "absent"));
}

TEST_F(CacheOptions, LookupcacheNoneForgetsPresenceToo) {
    const Path folder = mount_with("actimeo=600,lookupcache=none");
    EXPECT_OK(try_stat(folder / "absent"));
    ASSERT_OK(rename((other / "f").c_str(), (other / "g").c_str()));
    EXPECT_ERRNO(try_stat(folder / "f"), ENOENT);
}

TEST_F(CacheOptions, NoctoSavesTheCheckAtOpendir) {
    write_file(disk / "f", "");
    const Mount& relaxed = mount("nocto,actimeo=600");
    EXPECT_EQ(list(relaxed.path()), Names{"f"});
    const Stats cost = cost_of(relaxed, [&] { EXPECT_EQ(list(relaxed.path()), Names{"f"}); });
    EXPECT_EQ(round_trips(cost), 0) << testing::PrintToString(cost.calls);
}

}  // namespace
}  // namespace mounted
