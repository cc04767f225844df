// Chores that check contents. No two mounts write the same bytes at the same time without a lock, since
// close-to-open promises nothing for that.

#include <sys/file.h>

#include "tests/mounted/crowd/chore.h"

namespace mounted::crowd {
namespace {

// A write lock of a random kind on a whole file. False if it is taken, and the member will not wait.
bool take_lock(Member& member, const File& file) {
    const bool wait = member.one_in(8);
    struct flock all = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    int result = 0;
    switch (member.below(3)) {
        case 0: result = fcntl(file.fd(), wait ? F_SETLKW : F_SETLK, &all); break;
        case 1: result = fcntl(file.fd(), wait ? F_OFD_SETLKW : F_OFD_SETLK, &all); break;
        default: result = flock(file.fd(), LOCK_EX | (wait ? 0 : LOCK_NB));
    }
    if (result < 0 && errno == EAGAIN && !wait) return false;
    return checked(result, "lock") == 0;
}

void with_mapping(const File& file, size_t size, const std::function<void(char*)>& use) {
    if (size == 0) return;
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.fd(), 0);
    checked(memory == MAP_FAILED ? -1 : 0, "mmap");
    use(static_cast<char*>(memory));
    munmap(memory, size);
}

// A file that one member at a time edits, and must find exactly as the last one left it. Meanwhile, others
// read it and change its attributes and links.
class Document : public Chore {
public:
    // Members take turns by a lock on the file, or else by a flag of their own, from open to close.
    Document(const Path& disk, Path name, bool by_lock)
        : disk_(disk / name), name_(std::move(name)), by_lock_(by_lock) {
        make_file(disk_, "", kOwner);
    }

    void step(Member& member) override {
        if (member.one_in(3) || !(by_lock_ ? edit_under_lock(member) : edit_in_turn(member))) meddle(member);
    }

    void check_disk() const override { EXPECT_BYTES(read_file(disk_), contents()); }

private:
    static constexpr uid_t kOwner = kUsers[1];
    static constexpr size_t kLongest = 192 * KiB;

    struct State {
        std::atomic<bool> taken;
        size_t size;
        std::array<char, kLongest> bytes;
    };

    [[nodiscard]] std::string_view contents() const { return {state_->bytes.data(), state_->size}; }

    bool edit_under_lock(Member& member) {
        File file(member.folder / name_, O_RDWR);
        if (!take_lock(member, file)) return false;
        EXPECT_FALSE(state_->taken.exchange(true)) << "two members hold the lock";
        edit(member, file);
        state_->taken = false;
        file.close();
        return true;
    }

    bool edit_in_turn(Member& member) {
        if (state_->taken.exchange(true)) return false;
        const bool anew = member.one_in(10);
        File file(member.folder / name_, O_RDWR | (anew ? O_TRUNC : 0));
        if (anew) resize(0);
        edit(member, file);
        file.close();
        state_->taken = false;
        return true;
    }

    void edit(Member& member, const File& file) {
        expect_contents(member, file);
        // A change in the same tick as the last one may leave the change attribute as it is.
        await_clock_tick(disk_);
        for (size_t edits = member.below(4); edits > 0; --edits) change(member, file);
        if (member.one_in(3)) expect_contents(member, file);
    }

    void expect_contents(Member& member, const File& file) const {
        ASSERT_EQ(file.status().st_size, state_->size);
        if (member.one_in(3)) {
            with_mapping(file, state_->size, [&](const char* bytes) {
                EXPECT_BYTES(std::string_view(bytes, state_->size), contents()) << "in a mapping";
            });
        } else {
            EXPECT_BYTES(file.read_all(), contents());
        }
    }

    void change(Member& member, const File& file) {
        const std::string data =
            pattern(1 + member.below(member.one_in(4) ? 48 * KiB : 3000), member.random());
        const size_t size = state_->size;
        size_t offset = member.below(std::min(size + 8 * KiB, kLongest - data.size()));
        const size_t kind = member.below(5);
        if (kind == 0) {
            checked(ftruncate(file.fd(), offset), "ftruncate");
            return resize(offset);
        }
        if (kind == 1 && size + data.size() <= kLongest) {
            checked(fcntl(file.fd(), F_SETFL, O_APPEND), "F_SETFL");
            file.write(data);
            checked(fcntl(file.fd(), F_SETFL, 0), "F_SETFL");
            offset = size;
        } else if (kind <= 3 && offset + data.size() <= size) {
            with_mapping(file, size, [&](char* bytes) { data.copy(bytes + offset, data.size()); });
        } else {
            file.write(data, offset);
        }
        resize(std::max(size, offset + data.size()));
        data.copy(&state_->bytes[offset], data.size());
    }

    void resize(size_t size) {
        if (size > state_->size) std::memset(&state_->bytes[state_->size], 0, size - state_->size);
        state_->size = size;
    }

    void meddle(Member& member) const {
        const Path path = member.folder / name_;
        const Path alias = path.string() + "-" + std::to_string(member.number);
        const int refusal = member.user() == 0 || member.user() == kOwner ? 0 : EPERM;
        switch (member.below(4)) {
            case 0: EXPECT_ERRNO(chmod(path.c_str(), member.one_in(2) ? 0666 : 0766), refusal); break;
            case 1: EXPECT_OK(utimensat(AT_FDCWD, path.c_str(), nullptr, 0)); break;
            case 2:
                ASSERT_OK(link(path.c_str(), alias.c_str()));
                EXPECT_OK(unlink(alias.c_str()));
                break;
            default: EXPECT_LE(read_file(path).size(), kLongest);
        }
    }

    Path disk_;
    Path name_;
    bool by_lock_;
    Shared<State> state_;
};

// Members append numbered lines, and none may be lost, torn, repeated or out of order.
class Log : public Chore {
public:
    // Without locks, each mount has a log of its own.
    Log(Path disk, std::string stem, bool locked)
        : disk_(std::move(disk)), stem_(std::move(stem)), locked_(locked) {
        for (size_t log = 0; log < logs(); ++log) make_file(disk_ / numbered(stem_, log), "");
    }

    void step(Member& member) override {
        if (member.one_in(3)) return follow(member);
        const size_t log = member.mount() % logs();
        File file(member.folder / numbered(stem_, log), (member.one_in(4) ? O_RDWR : O_WRONLY) | O_APPEND);
        if (locked_ && !take_lock(member, file)) return;
        size_t size = 0;
        for (size_t count = 1 + member.below(4); count > 0; --count) {
            const std::string text = line(member.number, state_->lines[member.number]++);
            file.write(text);
            size += text.size();
        }
        file.close();
        state_->closed_bytes[log] += size;
    }

    void check_disk() const override {
        std::array<size_t, kMembers> lines{};
        for (size_t log = 0; log < logs(); ++log) {
            const std::string all = read_file(disk_ / numbered(stem_, log));
            for (size_t at = 0; at < all.size();) {
                const size_t member = all[at] - 'a';
                ASSERT_LT(member, kMembers) << "at offset " << at;
                const std::string expected = line(member, lines[member]++);
                ASSERT_EQ(difference(all.substr(at, expected.size()), expected), "") << "at offset " << at;
                at += expected.size();
            }
        }
        EXPECT_EQ(lines, state_->lines);
    }

private:
    struct State {
        std::array<size_t, kMembers> lines;
        std::array<std::atomic<size_t>, kMounts> closed_bytes;
    };

    [[nodiscard]] size_t logs() const { return locked_ ? 1 : kMounts; }

    static std::string line(size_t member, size_t number) {
        const size_t length = number * 7919 % (number % 8 == 7 ? 40'000 : 500);
        return std::string(1 + length, static_cast<char>('a' + member)) + std::to_string(number) + "\n";
    }

    void follow(Member& member) const {
        const size_t log = member.below(logs());
        const size_t closed = state_->closed_bytes[log];
        const size_t from = closed - std::min(closed, 8 * KiB);
        const std::string tail = File(member.folder / numbered(stem_, log), O_RDONLY).read(256 * KiB, from);
        EXPECT_GE(from + tail.size(), closed) << "lines that were closed are missing";
        EXPECT_EQ(tail.find('\0'), std::string::npos) << "bytes after offset " << from;
    }

    Path disk_;
    std::string stem_;
    bool locked_;
    Shared<State> state_;
};

// Each member rewrites its own bytes of one file, without locks. Neighbours share pages.
class Slots : public Chore {
public:
    explicit Slots(const Path& disk) : disk_(disk / "slots") { make_file(disk_, expected()); }

    void step(Member& member) override {
        if (member.one_in(2)) return look(member);
        Versions& own = (*versions_)[member.number];
        File file(member.folder / "slots", O_WRONLY);
        await_clock_tick(disk_);
        file.write(slot(member.number, ++own.begun), member.number * kSize);
        file.close();
        ++own.finished;
    }

    void check_disk() const override { EXPECT_BYTES(read_file(disk_), expected()); }

private:
    static constexpr size_t kSize = 1500;

    static std::string slot(size_t member, uint64_t version) {
        return pattern(kSize, version * kMembers + member);
    }

    [[nodiscard]] std::string expected() const {
        std::string all;
        for (size_t each = 0; each < kMembers; ++each) all += slot(each, (*versions_)[each].finished);
        return all;
    }

    void look(const Member& member) const {
        std::array<uint64_t, kMembers> closed{};
        for (size_t each = 0; each < kMembers; ++each) closed[each] = (*versions_)[each].finished;
        const std::string all = read_file(member.folder / "slots");
        ASSERT_EQ(all.size(), kMembers * kSize);
        for (size_t each = 0; each < kMembers; ++each) {
            if ((*versions_)[each].begun != closed[each]) continue;
            EXPECT_BYTES(all.substr(each * kSize, kSize), slot(each, closed[each])) << "of member " << each;
        }
    }

    Path disk_;
    Shared<std::array<Versions, kMembers>> versions_;
};

}  // namespace

void add_data_chores(Chores& chores, const Path& disk) {
    chores["locked document"] = std::make_unique<Document>(disk, "locked", true);
    chores["document in turns"] = std::make_unique<Document>(disk, "in-turns", false);
    chores["locked log"] = std::make_unique<Log>(disk, "journal", true);
    chores["log of each mount"] = std::make_unique<Log>(disk, "log", false);
    chores["slots"] = std::make_unique<Slots>(disk);
}

}  // namespace mounted::crowd
