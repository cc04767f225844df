// Links, removals and opens while other processes, here and on a second mount, use the same files.

#include "tests/mounted/race.h"

namespace mounted {
namespace {

using namespace std::chrono_literals;

class HardLinks : public Mounted {
protected:
    static void expect_links(const Path& path, nlink_t count) {
        EXPECT_EQ(status_of(path).st_nlink, count) << path;
    }

    // Opens p/a, whose other name is q/b.
    File open_one_of_two_names() {
        for (const char* folder : {"p", "q"}) make_directory(ours / folder);
        write_file(ours / "p/a", "data");
        create_hard_link(ours / "p/a", ours / "q/b");
        return {ours / "p/a", O_RDONLY | O_DIRECT};
    }

    void expect_only(const Names& names) {
        EXPECT_TRUE(eventually([&] { return list(disk) == names; })) << testing::PrintToString(list(disk));
    }
};

TEST_F(HardLinks, TheCountFollowsEveryChange) {
    const auto step = [&](size_t round) {
        const Path first = ours / ("first" + std::to_string(round));
        const Path second = ours / ("second" + std::to_string(round));
        write_file(first, "data");
        create_hard_link(first, second);
        for (const Path& path : {first, second}) expect_links(path, 2);
        const auto [lost, kept] = round % 2 ? std::pair(first, second) : std::pair(second, first);
        if (round % 4 < 2) {
            ASSERT_OK(unlink(lost.c_str()));
        } else {
            write_file(ours / "new", "");
            rename(ours / "new", lost);
        }
        expect_links(kept, 1);
    };
    race({500ms, 100}, {{"linker", step}});
}

TEST_F(HardLinks, TheCountFollowsOneNameThatComesAndGoes) {
    write_file(ours / "x", "data");
    const auto step = [&](size_t) {
        create_hard_link(ours / "x", ours / "y");
        for (const char* name : {"x", "y"}) expect_links(ours / name, 2);
        ASSERT_OK(unlink((ours / "y").c_str()));
        expect_links(ours / "x", 1);
    };
    race({500ms, 100}, {{"linker", step}});
}

TEST_F(HardLinks, ComeAndGoWhileTheFileIsOpenedAndClosed) {
    write_file(ours / "f", "data");
    const auto linker = [&](size_t round) {
        ASSERT_OK(link((ours / "f").c_str(), (ours / "g").c_str()));
        if (round % 4 == 3) {
            write_file(ours / "new", "");
            rename(ours / "new", ours / "g");
        }
        ASSERT_OK(unlink((ours / "g").c_str()));
        expect_links(ours / "f", 1);
    };
    const auto opener = [&](size_t) { EXPECT_EQ(read_file(ours / "f"), "data"); };
    race({1s, 50}, {{"linker", linker}, {"opener", opener}});
    expect_only({"f"});
}

TEST_F(HardLinks, RemovingAnotherNameOfAnOpenFileLeavesNothing) {
    const File file = open_one_of_two_names();
    ASSERT_OK(unlink((ours / "q/b").c_str()));
    EXPECT_OK(rmdir((ours / "q").c_str()));
    EXPECT_EQ(file.status().st_nlink, 1);
    EXPECT_EQ(file.read_all(), "data");
}

TEST_F(HardLinks, ReplacingAnotherNameOfAnOpenFileLeavesNothing) {
    const File file = open_one_of_two_names();
    write_file(ours / "q/new", "");
    rename(ours / "q/new", ours / "q/b");
    EXPECT_EQ(list(disk / "q"), Names{"b"});
    EXPECT_EQ(file.status().st_nlink, 1);
    EXPECT_EQ(file.read_all(), "data");
}

TEST_F(HardLinks, AnOpenFileOutlivesAllOfItsNames) {
    File file = open_one_of_two_names();
    for (const char* name : {"q/b", "p/a"}) ASSERT_OK(unlink((ours / name).c_str()));
    EXPECT_EQ(file.read_all(), "data");
    file.close();
    for (const char* folder : {"p", "q"}) EXPECT_OK(rmdir((ours / folder).c_str())) << folder;
}

// The count that this mount remembers is too high.
TEST_F(HardLinks, AnOpenFileOutlivesItsLastNameAfterAnotherMountRemovedOne) {
    const File file = open_one_of_two_names();
    expect_links(ours / "p/a", 2);
    ASSERT_OK(unlink((twin() / "q/b").c_str()));
    ASSERT_OK(unlink((ours / "p/a").c_str()));
    EXPECT_EQ(file.read_all(), "data");
}

// The name is never absent, so every open must succeed.
class OpenRace : public Mounted {
protected:
    static constexpr uid_t kOrdinary = 1001;

    Racer opener(int flags, uid_t user) {
        const auto step = [=, this](size_t) { std::ignore = File(ours / "f", flags); };
        return {"opener with flags " + std::to_string(flags), step, {user}};
    }

    void while_replaced(std::vector<Racer> racers) {
        write_file(disk / "f", "");
        ASSERT_OK(chmod((disk / "f").c_str(), 0666));
        const auto step = [theirs = twin()](size_t round) {
            umask(0);
            write_file(theirs / "new", pattern(round % 7 * 100), 0666);
            rename(theirs / "new", theirs / "f");
        };
        racers.push_back({"replacer", step});
        race({1s, 40}, racers);
    }

    Racer grower() {
        write_file(disk / "f", "");
        checked(chmod((disk / "f").c_str(), 0666), "chmod");
        auto step = [theirs = twin(), file = std::shared_ptr<File>()](size_t) mutable {
            if (!file) file = std::make_shared<File>(theirs / "f", O_WRONLY | O_APPEND | O_SYNC);
            file->write("line\n");
        };
        return {"grower", step};
    }
};

TEST_F(OpenRace, AGrowingLogOpensAfterACreate) {
    const auto logger = [&](uid_t user) {
        const auto step = [=, this](size_t round) {
            write_file(ours / (std::to_string(user) + "-" + std::to_string(round)), "");
            const int access = round % 2 ? O_RDWR : O_WRONLY;
            EXPECT_OK(try_open(ours / "f", access | O_CREAT | O_APPEND));
        };
        return Racer{"logger", step, {user}};
    };
    race({1s, 30}, {grower(), logger(0), logger(kOrdinary)});
}

TEST_F(OpenRace, AGrowingLogOpensForSeveralAtOnce) {
    race({500ms, 30}, {grower(), opener(O_RDONLY, 0), opener(O_RDONLY, kOrdinary), opener(O_RDWR, 0)});
}

TEST_F(OpenRace, AReplacedFileOpensForReading) {
    while_replaced({opener(O_RDONLY, 0), opener(O_RDONLY, 0), opener(O_RDONLY, 0)});
}

TEST_F(OpenRace, AReplacedFileOpensForOrdinaryUsers) {
    while_replaced({opener(O_RDONLY, kOrdinary), opener(O_RDONLY, kOrdinary), opener(O_RDWR, kOrdinary + 1)});
}

TEST_F(OpenRace, AReplacedFileOpensForWriting) {
    while_replaced({opener(O_WRONLY, 0), opener(O_RDWR, 0), opener(O_WRONLY | O_CREAT | O_APPEND, 0)});
}

}  // namespace
}  // namespace mounted
