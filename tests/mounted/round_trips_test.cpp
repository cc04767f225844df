// Small files: the calls that each pattern costs, and that saving them hides no change.

#include "tests/mounted/fixture.h"

#define EXPECT_ROUND_TRIPS(cost, count) \
    EXPECT_EQ(round_trips(cost), count) << testing::PrintToString((cost).calls)
#define EXPECT_AT_MOST(cost, count) \
    EXPECT_LE(round_trips(cost), count) << testing::PrintToString((cost).calls)

namespace mounted {
namespace {

class SmallFiles : public Mounted {
protected:
    // Mounts afresh. Long timeouts keep a slow machine from adding calls.
    void start(const std::string& options = "rw") {
        client = &mount("actimeo=600," + options);
        ours = client->path();
        EXPECT_OK(access(ours.c_str(), R_OK | W_OK | X_OK));
    }

    Stats cost(const std::function<void()>& work) { return cost_of(*client, work); }

    static std::string contents(size_t number) { return pattern(8 * KiB, number); }

    void populate(size_t count) {
        for (size_t i = 0; i < count; ++i) write_file(disk / std::to_string(i), contents(i));
    }

    void read_one(size_t number) { EXPECT_BYTES(read_file(ours / std::to_string(number)), contents(number)); }

    // Reads `count` of `total` files in a fixed, scattered order.
    void read_shuffled(size_t count, size_t total) {
        for (size_t i = 0; i < count; ++i) read_one(i * 37 % total);
    }

    Mount* client = nullptr;
};

// What a lookup opens is believed only briefly, so a reader that loses the CPU pays again. Hence the best of
// three.
TEST_F(SmallFiles, AColdReadIsOneCall) {
    const Names folders{"a", "b", "c"};
    for (const auto& folder : folders) {
        make_directory(disk / folder);
        write_file(disk / folder / "f", contents(0));
    }
    start();
    uint64_t least = UINT64_MAX;
    for (const auto& folder : folders) {
        EXPECT_OK(try_stat(ours / folder));
        const Stats spent = cost([&] { EXPECT_BYTES(read_file(ours / folder / "f"), contents(0)); });
        least = std::min(least, round_trips(spent));
    }
    EXPECT_EQ(least, 1);
}

TEST_F(SmallFiles, AWarmReadWithoutADelegationIsOneCall) {
    populate(1);
    start("nodelegations");
    read_one(0);
    const Stats spent = cost([&] { read_one(0); });
    EXPECT_ROUND_TRIPS(spent, 1);
}

TEST_F(SmallFiles, ACreateIsALookupAnOpenAndOneWrite) {
    start();
    Stats spent = cost([&] { write_file(ours / "f", pattern(2 * KiB)); });
    EXPECT_ROUND_TRIPS(spent, 3);
    EXPECT_EQ(spent.calls["WRITE"], 1);
    EXPECT_EQ(spent.calls["COMMIT"], 0);
}

// The client takes each name to be absent, so it is the create itself that meets what is there.
TEST_F(SmallFiles, ACreateStillFindsWhatIsThere) {
    for (const char* folder : {"kept", "truncated", "taken", "folder", "link"}) make_directory(disk / folder);
    write_file(disk / "link/target", "old");
    start();
    const auto create_over = [&](const Path& folder, int flags,
                                 const std::function<void(const Path&)>& make) {
        const Path name = folder / "n";
        EXPECT_ERRNO(try_stat(ours / name), ENOENT);
        make(other / name);
        EXPECT_ERRNO(try_stat(ours / name), ENOENT) << "the client has noticed " << name;
        return try_open(ours / name, O_WRONLY | O_CREAT | flags);
    };
    const auto file = [](const Path& path) { write_file(path, "old"); };
    EXPECT_OK(create_over("kept", 0, file));
    EXPECT_OK(create_over("truncated", O_TRUNC, file));
    EXPECT_ERRNO(create_over("taken", O_EXCL, file), EEXIST);
    EXPECT_ERRNO(create_over("folder", 0, [](const Path& path) { make_directory(path); }), EISDIR);
    EXPECT_OK(create_over("link", O_TRUNC, [](const Path& path) { create_symlink("target", path); }));
    EXPECT_OK(try_open(ours / "folder/n/n", O_WRONLY | O_CREAT | O_EXCL));
    EXPECT_ERRNO(try_open(ours / "absent/n", O_WRONLY | O_CREAT), ENOENT);
    for (const char* name : {"kept/n", "taken/n"}) EXPECT_EQ(read_file(disk / name), "old") << name;
    for (const char* name : {"truncated/n", "link/target", "folder/n/n"})
        EXPECT_EQ(read_file(disk / name), "") << name;
}

TEST_F(SmallFiles, ACreateOpensAFileWhereNoMoreCanBeMade) {
    make_directory(disk / "d");
    write_file(disk / "d/old", "old");
    for (const char* path : {"d", "d/old"}) ASSERT_OK(chown((disk / path).c_str(), 1002, 1002));
    start();
    as_user({1002}, [&] {
        write_file(ours / "d/new", "");
        ASSERT_OK(chmod((ours / "d").c_str(), 0555));
        write_file(ours / "d/old", "rewritten");
        EXPECT_ERRNO(try_open(ours / "d/another", O_WRONLY | O_CREAT), EACCES);
    });
    EXPECT_EQ(read_file(disk / "d/old"), "rewritten");
}

TEST_F(SmallFiles, RemovingAKnownFileIsOneCall) {
    populate(1);
    start();
    EXPECT_OK(try_stat(ours / "0"));
    const Stats spent = cost([&] {
        EXPECT_OK(unlink((ours / "0").c_str()));
        EXPECT_OK(try_stat(ours));
    });
    EXPECT_ROUND_TRIPS(spent, 1);
}

TEST_F(SmallFiles, AListingWithAttributesIsOneCall) {
    populate(50);
    start();
    const auto long_listing = [&] {
        for (const auto& name : list(ours)) EXPECT_EQ(status_of(ours / name).st_size, 8 * KiB);
    };
    const Stats cold = cost(long_listing);
    EXPECT_ROUND_TRIPS(cold, 1);
    const Stats warm = cost(long_listing);
    EXPECT_ROUND_TRIPS(warm, 1);
}

TEST_F(SmallFiles, NamesAbsencesAndLinksAreCached) {
    populate(1);
    ASSERT_OK(symlink("0", (disk / "link").c_str()));
    start();
    const auto look = [&] {
        EXPECT_OK(try_stat(ours / "0"));
        EXPECT_ERRNO(try_stat(ours / "absent"), ENOENT);
        EXPECT_EQ(read_symlink(ours / "link"), "0");
    };
    look();
    const Stats spent = cost(look);
    EXPECT_ROUND_TRIPS(spent, 0);
}

TEST_F(SmallFiles, ManyMissesBecomeAListing) {
    populate(200);
    start();
    const Stats spent = cost([&] {
        for (int i = 0; i < 200; ++i) EXPECT_OK(try_stat(ours / std::to_string(i * 37 % 200)));
    });
    EXPECT_AT_MOST(spent, 40);
    EXPECT_GT(spent.counters.at("prefetched_listings"), 0);
}

TEST_F(SmallFiles, AWalkCostsAboutACallForEachDirectory) {
    for (int i = 0; i < 20; ++i) {
        const Path folder = disk / std::to_string(i / 5) / std::to_string(i);
        create_directories(folder);
        for (const char* name : {"a", "b", "c"}) write_file(folder / name, "data");
    }
    start();
    const Stats spent =
        cost([&] { EXPECT_EQ(run({"find", ours, "-type", "f", "-size", "4c", "-printf", "."}).size(), 60); });
    EXPECT_AT_MOST(spent, 2 * 25);
}

TEST_F(SmallFiles, FiveFilesOfALargeDirectoryStayCheap) {
    const int entries = server().knfsd ? 20'000 : 100'000;
    populate(5);
    for (int i = 5; i < entries; ++i) ASSERT_OK(mknod((disk / std::to_string(i)).c_str(), S_IFREG | 0644, 0));
    start();
    const Stats spent = cost([&] { read_shuffled(5, 5); });
    EXPECT_AT_MOST(spent, 25);
    EXPECT_LT(std::stoul(client->status("/nodes")), 2000);
}

TEST_F(SmallFiles, ASampleOfALargeDirectoryCostsOneCallEach) {
    populate(100);
    for (int i = 100; i < 20'000; ++i)
        ASSERT_OK(mknod((disk / std::to_string(i)).c_str(), S_IFREG | 0644, 0));
    start();
    Stats spent = cost([&] {
        read_shuffled(100, 100);
        for (int i = 100; i < 200; ++i) EXPECT_OK(try_stat(ours / std::to_string(i)));
    });
    EXPECT_EQ(spent.calls["READDIR"], 0);
    EXPECT_EQ(spent.counters.at("prefetched_files"), 0);
}

// Only the first entries of a long listing come with attributes.
TEST_F(SmallFiles, StatAfterALongListingIsPrefetched) {
    for (int i = 0; i < 10'000; ++i) ASSERT_OK(mknod((disk / std::to_string(i)).c_str(), S_IFREG | 0644, 0));
    start();
    const Names names = list(ours);
    Stats spent = cost([&] {
        for (const auto& name : names) ASSERT_OK(try_stat(ours / name));
    });
    EXPECT_LE(spent.calls["LOOKUP"], 200);
}

TEST_F(SmallFiles, NoprefetchFetchesOnlyWhatIsAskedFor) {
    populate(100);
    start("noprefetch");
    Stats spent = cost([&] { read_shuffled(40, 100); });
    EXPECT_EQ(spent.calls["READDIR"], 0);
    EXPECT_EQ(spent.counters.at("prefetched_files"), 0);
    EXPECT_EQ(spent.counters.at("server_bytes_read"), 40 * 8 * KiB);
    EXPECT_AT_MOST(spent, 2 * 40);
}

TEST_F(SmallFiles, AChangeToAPrefetchedFileIsSeen) {
    populate(40);
    start();
    read_shuffled(20, 40);
    if (server().knfsd) {
        EXPECT_TRUE(eventually([&] { return client->stats().counters.at("prefetched_files") >= 20; }));
    }
    for (size_t i = 20; i < 40; i += 2) {
        const std::string name = std::to_string(i * 37 % 40);
        await_clock_tick(disk / name);
        write_file(other / (i % 4 ? name : "new"), contents(100 + i));
        if (i % 4 == 0) rename(other / "new", other / name);
        EXPECT_BYTES(read_file(ours / name), contents(100 + i)) << name;
    }
}

using KnfsdSmallFiles = SmallFiles;  // Ganesha grants no delegations

TEST_F(KnfsdSmallFiles, ADelegationMakesReadsFree) {
    populate(1);
    start();
    read_one(0);
    EXPECT_EQ(client->stats().counters.at("delegations_granted"), 1);
    const Stats spent = cost([&] {
        for (int i = 0; i < 10; ++i) {
            read_one(0);
            EXPECT_OK(try_stat(ours / "0"));
        }
    });
    EXPECT_ROUND_TRIPS(spent, 0);
}

TEST_F(KnfsdSmallFiles, ReadingThroughADirectoryIsPrefetched) {
    populate(200);
    start();
    const Stats spent = cost([&] { read_shuffled(200, 200); });
    EXPECT_GE(spent.counters.at("prefetched_files_used"), 100);
    EXPECT_AT_MOST(spent, 220);
}

TEST_F(KnfsdSmallFiles, PrefetchedDataIsNotShownToAnotherUser) {
    populate(40);
    for (int i = 1; i < 40; ++i) ASSERT_OK(chmod((disk / std::to_string(i)).c_str(), 0600));
    start("permissions=server");
    read_shuffled(20, 40);
    // Some files have been fetched that nobody has opened.
    ASSERT_TRUE(eventually([&] { return std::stoul(client->status("/delegations")) > 20; }));
    as_user({1002}, [&] {
        read_one(0);
        for (int i = 1; i < 40; ++i) EXPECT_ERRNO(try_open(ours / std::to_string(i), O_RDONLY), EACCES) << i;
    });
}

// The server would revoke an unreturned delegation after the 90 s lease.
TEST_F(KnfsdSmallFiles, ARecallIsAnsweredPromptly) {
    populate(2);
    start("noprefetch");
    read_one(0);
    const File held(ours / "1", O_RDONLY);
    const auto began = std::chrono::steady_clock::now();
    const Stats spent = cost([&] {
        for (const char* name : {"0", "1"}) write_file(other / name, "changed");
    });
    EXPECT_LT(std::chrono::steady_clock::now() - began, std::chrono::seconds(10));
    EXPECT_EQ(spent.counters.at("delegations_recalled"), 2);
    EXPECT_EQ(read_file(ours / "0"), "changed");
    EXPECT_EQ(read_file(ours / "1"), "changed");
    EXPECT_EQ(held.read_all(), "changed");
}

// knfsd sends CB_RECALL_ANY when its machine is short of memory, which dropping the slab caches imitates.
TEST_F(KnfsdSmallFiles, DelegationsGoBackWhenTheServerNeedsMemory) {
    populate(10);
    start("noprefetch");
    read_shuffled(10, 10);
    EXPECT_EQ(client->status("/delegations"), "10");
    EXPECT_TRUE(eventually([&] {
        write_file("/proc/sys/vm/drop_caches", "2");
        return client->status("/delegations") == "0";
    }));
    read_shuffled(10, 10);
}

TEST_F(KnfsdSmallFiles, ADelegatedFileThatIsRenamedAwayIsGone) {
    populate(1);
    start();
    read_one(0);
    rename(other / "0", other / "moved");
    write_file(other / "0", "successor");
    EXPECT_EQ(read_file(ours / "0"), "successor");
}

TEST_F(KnfsdSmallFiles, AnotherClientSeesAFileThatWeKeepOpen) {
    start();
    const File file(ours / "f", O_RDWR | O_CREAT);
    file.write("synced");
    ASSERT_OK(fsync(file.fd()));
    EXPECT_EQ(status_of(other / "f").st_size, 6);
    EXPECT_EQ(read_file(other / "f"), "synced");
    file.write(" twice");
    ASSERT_OK(fsync(file.fd()));
    EXPECT_EQ(read_file(other / "f"), "synced twice");
}

TEST_F(KnfsdSmallFiles, NodelegationsTakesNone) {
    populate(1);
    start("nodelegations");
    read_one(0);
    EXPECT_EQ(client->stats().counters.at("delegations_granted"), 0);
}

}  // namespace
}  // namespace mounted
