#pragma once

#include <deque>
#include <functional>
#include <map>

#include "nfs/proto/types.h"
#include "tests/sim/random.h"
#include "tests/sim/timeline.h"

// The server's file system. It also remembers its past, which the checks compare the clients' answers with.

namespace sim {

using nfs::FileType;
using Ino = uint64_t;  // never reused; 0 stands for an absent name

// Each caller is one user on one machine.
struct Who {
    unsigned machine = 0;
    uint32_t uid = 0;

    auto operator<=>(const Who&) const = default;
};

constexpr uint32_t kMayRead = 4, kMayWrite = 2, kMaySearch = 1;
constexpr uint32_t kStaff = 50;  // a group whose members only the server knows

struct Inode {
    Ino number = 0;
    FileType type = FileType::none;
    Timeline<uint32_t> mode;
    uint32_t uid = 0, gid = 0;
    uint32_t links = 0;  // names, also for a directory
    uint64_t change = 0;
    nfs::Timestamp mtime, ctime;
    std::map<std::string, std::string, std::less<>> xattrs;

    std::string data;    // or a symbolic link's target
    std::string stable;  // what is left of `data` after a crash
    std::function<void()> on_data;

    struct Name {
        Timeline<Ino> target;
        uint64_t cookie = 0;
    };
    nfs::Status when_open = nfs::Status::ok;  // what a directory answers to taking a name from an open file
    std::map<std::string, Name, std::less<>> names;  // all that it has ever held

    [[nodiscard]] Ino find(std::string_view name) const;
    [[nodiscard]] bool has_entries() const;
    [[nodiscard]] bool is_directory() const { return type == FileType::directory; }
    // What a mode gives a user, as kMayRead and its kin.
    [[nodiscard]] uint32_t rights(uint32_t user, uint32_t under_mode, bool in_staff) const;
};

class Disk {
public:
    Disk();

    [[nodiscard]] Inode& root() { return inodes_.front(); }
    [[nodiscard]] Inode& at(Ino number) { return inodes_.at(number - 1); }
    [[nodiscard]] std::deque<Inode>& all() { return inodes_; }
    [[nodiscard]] Timeline<bool>& in_staff(uint32_t uid) { return staff_[uid]; }
    [[nodiscard]] bool allows(const Inode& inode, uint32_t uid, uint32_t wanted);

    // Changes to names and attributes are stable at once.
    Inode& make(Inode& directory, std::string_view name, FileType type, uint32_t mode, Who who = {});
    // Points a name at an inode, or with 0 removes it.
    void bind(Inode& directory, std::string_view name, Ino target, Who who);
    void touch(Inode& inode, bool contents, bool stable = true);
    void resize(Inode& file, uint64_t size);
    // A stable write makes only its own range stable.
    void write(Inode& file, uint64_t offset, std::string_view bytes, bool stable);
    [[nodiscard]] uint64_t stable_changes() const { return stable_changes_; }
    // Each file loses all of its unstable writes, or none.
    void crash(Random& random);

    struct Binding {
        base::Time time;
        Who who;
        Ino directory;
        std::string name;
        Ino target;
    };
    [[nodiscard]] const std::vector<Binding>& journal() const { return journal_; }

private:
    std::deque<Inode> inodes_;
    std::map<uint32_t, Timeline<bool>> staff_;
    std::vector<Binding> journal_;
    uint64_t stable_changes_ = 0;
    uint64_t counter_ = 100;  // for change attributes and cookies
};

}  // namespace sim
