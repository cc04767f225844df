// Chores that check names, link counts and permissions.

#include "tests/mounted/crowd/chore.h"

namespace mounted::crowd {
namespace {

// Each member publishes by renaming a new file over its old one. A reader gets one whole edition, and none
// older than was out before its open.
class Editions : public Chore {
public:
    explicit Editions(Path disk) : disk_(std::move(disk)) {
        for (size_t each = 0; each < kMembers; ++each) make_file(disk_ / name(each), edition(0));
    }

    void step(Member& member) override {
        if (!member.one_in(3)) return read(member);
        Versions& own = (*versions_)[member.number];
        const Path draft = member.folder / numbered("draft", member.number);
        write_file(draft, edition(++own.begun));
        rename(draft, member.folder / name(member.number));
        ++own.finished;
    }

    void check_disk() const override {
        for (size_t each = 0; each < kMembers; ++each) {
            EXPECT_BYTES(read_file(disk_ / name(each)), edition((*versions_)[each].finished));
        }
    }

private:
    static Path name(size_t member) { return numbered("edition", member); }

    static std::string edition(uint64_t version) {
        return std::to_string(version) + " " + pattern(version / 2 * 7919 % 20'000, version);
    }

    void read(Member& member) const {
        const size_t author = member.below(kMembers);
        const Versions& versions = (*versions_)[author];
        const uint64_t oldest = versions.finished;
        const File file(member.folder / name(author), O_RDONLY);
        std::string text;
        const std::string result = outcome_of([&] { text = file.read_all(); });
        // Only its own mount keeps an open file that has lost its name.
        if (result == "ESTALE" && author % kMounts != member.mount() && versions.begun > oldest) return;
        ASSERT_EQ(result, "0");
        const uint64_t version = std::strtoull(text.c_str(), nullptr, 10);
        EXPECT_GE(version, oldest);
        EXPECT_BYTES(text, edition(version));
    }

    Path disk_;
    Shared<std::array<Versions, kMembers>> versions_;
};

// Each member gives its own file a second name, moves that and removes it, while others open the first.
class Aliases : public Chore {
public:
    explicit Aliases(Path disk) : disk_(std::move(disk)) {
        for (size_t each = 0; each < kMembers; ++each) make_file(disk_ / name(each), name(each).native());
    }

    void step(Member& member) override {
        const Path theirs = name(member.below(kMembers));
        const File held(member.folder / theirs, O_RDONLY);
        if (member.one_in(2)) come_and_go(member);
        EXPECT_EQ(held.read_all(), theirs);
    }

    void check_disk() const override {
        for (size_t each = 0; each < kMembers; ++each) {
            EXPECT_EQ(status_of(disk_ / name(each)).st_nlink, 1);
            EXPECT_EQ(read_file(disk_ / name(each)), name(each));
        }
    }

private:
    static Path name(size_t member) { return numbered("linked", member); }

    static void come_and_go(Member& member) {
        const Path file = member.folder / name(member.number);
        const Path room = member.folder / numbered("room", member.number);
        Path alias = member.folder / numbered("alias", member.number);
        make_directory(room);
        create_hard_link(file, alias);
        if (member.one_in(2)) {
            rename(alias, room / "moved");
            EXPECT_ERRNO(try_stat(alias), ENOENT);
            alias = room / "moved";
        }
        for (const Path& path : {file, alias}) EXPECT_EQ(status_of(path).st_nlink, 2) << path;
        ASSERT_OK(unlink(alias.c_str()));
        EXPECT_EQ(status_of(file).st_nlink, 1);
        EXPECT_OK(rmdir(room.c_str()));
    }

    Path disk_;
};

// Of those who try to make one name, one succeeds, and nobody else until that one has removed it.
class Claim : public Chore {
public:
    explicit Claim(Path disk) : disk_(std::move(disk)) {}

    void step(Member& member) override {
        const Path path = member.folder / "claim";
        const size_t kind = member.below(3);
        const int made = kind == 0   ? mkdir(path.c_str(), 0755)
                         : kind == 1 ? symlink("target", path.c_str())
                                     : try_open(path, O_WRONLY | O_CREAT | O_EXCL);
        if (made < 0) {
            EXPECT_ERRNO(made, EEXIST) << "kind " << kind;
            return;
        }
        EXPECT_FALSE(taken_->exchange(true)) << "two members have made it";
        EXPECT_EQ(status_of(disk_ / "claim").st_uid, member.user());
        usleep(member.below(2000));
        *taken_ = false;
        EXPECT_OK(kind == 0 ? rmdir(path.c_str()) : unlink(path.c_str())) << "kind " << kind;
    }

    void check_disk() const override { EXPECT_ERRNO(try_stat(disk_ / "claim"), ENOENT); }

private:
    Path disk_;
    Shared<std::atomic<bool>> taken_;
};

// Each member shows and hides a file of its own. An open goes by the mode that it was left with.
class Diaries : public Chore {
public:
    explicit Diaries(Path disk) : disk_(std::move(disk)) {
        for (size_t each = 0; each < kMembers; ++each) {
            make_file(disk_ / name(each), "dear diary", Member::user_of(each), mode(0));
        }
    }

    void step(Member& member) override {
        if (!member.one_in(3)) return peek(member);
        Versions& own = (*versions_)[member.number];
        await_clock_tick(disk_ / name(member.number));
        EXPECT_OK(chmod((member.folder / name(member.number)).c_str(), mode(++own.begun)));
        ++own.finished;
    }

    void check_disk() const override {
        for (size_t each = 0; each < kMembers; ++each) {
            EXPECT_EQ(status_of(disk_ / name(each)).st_mode, S_IFREG | mode((*versions_)[each].finished));
        }
    }

private:
    static Path name(size_t member) { return numbered("diary", member); }
    static mode_t mode(uint64_t version) { return version % 2 ? 0644 : 0600; }

    void peek(Member& member) const {
        const size_t author = member.below(kMembers);
        const Path path = member.folder / name(author);
        const Versions& versions = (*versions_)[author];
        const uint64_t before = versions.finished;
        const std::string result = outcome(try_open(path, O_RDONLY));
        if (member.user() == 0 || member.user() == Member::user_of(author)) {
            EXPECT_EQ(result, "0") << path;
            return;
        }
        if (versions.begun == before) {
            EXPECT_EQ(result, mode(before) & S_IROTH ? "0" : "EACCES") << path;
        }
        EXPECT_ERRNO(try_open(path, O_WRONLY), EACCES) << path;
    }

    Path disk_;
    Shared<std::array<Versions, kMembers>> versions_;
};

}  // namespace

void add_name_chores(Chores& chores, const Path& disk) {
    chores["editions"] = std::make_unique<Editions>(disk);
    chores["aliases"] = std::make_unique<Aliases>(disk);
    chores["claim"] = std::make_unique<Claim>(disk);
    chores["diaries"] = std::make_unique<Diaries>(disk);
}

}  // namespace mounted::crowd
