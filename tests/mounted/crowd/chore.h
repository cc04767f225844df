#pragma once

#include <array>
#include <random>

#include "tests/mounted/race.h"

namespace mounted::crowd {

inline constexpr size_t kMounts = 2;
inline constexpr std::array<uid_t, 3> kUsers{0, 1001, 1002};
inline constexpr size_t kMembers = kMounts * kUsers.size();

// One process. Each user has one on each mount.
struct Member {
    size_t number;
    Path folder;
    std::mt19937_64 random;

    [[nodiscard]] static uid_t user_of(size_t member) { return kUsers[member / kMounts]; }
    [[nodiscard]] uid_t user() const { return user_of(number); }
    [[nodiscard]] size_t mount() const { return number % kMounts; }
    [[nodiscard]] size_t below(size_t limit) { return random() % limit; }
    [[nodiscard]] bool one_in(size_t count) { return below(count) == 0; }
};

// Files that all members use in one way, and what must hold for them in any order of events. A chore makes
// its files on the server's disk, and keeps what it knows of them in shared memory.
class Chore {
public:
    virtual ~Chore() = default;
    virtual void step(Member& member) = 0;
    // After every member has stopped.
    virtual void check_disk() const = 0;
};

using Chores = std::map<std::string, std::unique_ptr<Chore>>;

void add_data_chores(Chores& chores, const Path& disk);
void add_name_chores(Chores& chores, const Path& disk);

// Counts the changes that one member makes to something, so that others can tell what they may see of it.
struct Versions {
    std::atomic<uint64_t> begun;
    std::atomic<uint64_t> finished;
};

inline Path numbered(const std::string& stem, size_t number) {
    return stem + std::to_string(number);
}

inline void make_file(const Path& path, std::string_view data, uid_t owner = 0, mode_t mode = 0666) {
    write_file(path, data);
    checked(chown(path.c_str(), owner, owner), "chown");
    checked(chmod(path.c_str(), mode), "chmod");
}

}  // namespace mounted::crowd
