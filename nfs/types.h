#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

// The values that pass between a front end and a Volume.

namespace nfs {

constexpr uint32_t kNobody = 65534;
constexpr uint64_t kToEndOfFile = UINT64_MAX;

enum class FileType : uint32_t { none, regular, directory, block, character, symlink, socket, fifo };

struct Timestamp {
    int64_t seconds = 0;
    uint32_t nanoseconds = 0;

    auto operator<=>(const Timestamp&) const = default;
    static void fields(auto& self, auto& xdr) { xdr(self.seconds, self.nanoseconds); }
};

struct Fsid {
    uint64_t major_id = 0;
    uint64_t minor_id = 0;

    auto operator<=>(const Fsid&) const = default;
    static void fields(auto& self, auto& xdr) { xdr(self.major_id, self.minor_id); }
};

struct Stat {
    FileType type = FileType::none;
    uint32_t mode = 0;
    uint32_t links = 1;
    uint32_t uid = kNobody;
    uint32_t gid = kNobody;
    uint32_t unmapped_owner = 0;  // tells apart the owners that are nobody because their names do not map
    uint32_t device_major = 0;
    uint32_t device_minor = 0;
    uint64_t change = 0;
    uint64_t size = 0;
    uint64_t space_used = 0;
    uint64_t fileid = 0;
    Fsid fsid;
    Timestamp atime, ctime, mtime;
};

struct Space {
    uint64_t files_avail = 0, files_free = 0, files_total = 0;
    uint64_t space_avail = 0, space_free = 0, space_total = 0;
};

// The bits of ACCESS.
namespace access {
constexpr uint32_t kRead = 0x01, kLookup = 0x02, kModify = 0x04, kExtend = 0x08, kDelete = 0x10;
constexpr uint32_t kExecute = 0x20, kAll = 0x3f;
}  // namespace access

// The three bits that a mode has for each class of user.
namespace rights {
constexpr uint32_t kRead = 4, kWrite = 2, kExecute = 1, kAll = 7;

constexpr uint32_t to_access(uint32_t bits, FileType type) {
    const uint32_t execute = type == FileType::directory ? access::kLookup : access::kExecute;
    return ((bits & kRead) != 0 ? access::kRead : 0) | ((bits & kExecute) != 0 ? execute : 0) |
           ((bits & kWrite) != 0 ? access::kModify | access::kExtend : 0);
}
// Any one way of writing counts, since the server judges each write.
constexpr uint32_t of_access(uint32_t allowed, FileType type) {
    uint32_t bits = 0;
    for (const uint32_t bit : {kRead, kWrite, kExecute})
        bits |= (allowed & to_access(bit, type)) != 0 ? bit : 0;
    return bits;
}
constexpr uint32_t of_root(const Stat& stat) {
    return stat.type == FileType::directory || (stat.mode & 0111) != 0 ? kAll : kRead | kWrite;
}
}  // namespace rights

// Whom the server takes for a node's owner, as far as a user is concerned.
enum class Ownership {
    by_id,    // for all that is known, only whoever has the owner's id
    others,   // someone else too, but not this user
    unknown,  // Volume::rights would tell
    sole,     // this user, and no other so far
    shared,   // this user among others
};

enum class AclKind { access, inherited };  // POSIX calls the second the default ACL

// Each value is in bits of `rights`.
struct PosixAcl {
    uint32_t owner = 0, group = 0, other = 0;
    std::optional<uint32_t> mask;  // unset if the mode can say it all
    std::map<uint32_t, uint32_t> users, groups;

    static PosixAcl of_mode(uint32_t mode) { return {(mode >> 6) & 7, (mode >> 3) & 7, mode & 7}; }
    bool operator==(const PosixAcl&) const = default;
};

struct NewTime {
    std::optional<Timestamp> value;  // unset: the server's clock
};

struct Changes {
    std::optional<uint64_t> size;
    std::optional<uint32_t> mode, uid, gid;
    std::optional<NewTime> atime, mtime;
    std::optional<std::string_view> acl;  // an NFSv4 ACL, in XDR

    [[nodiscard]] bool empty() const { return !size && !mode && !uid && !gid && !atime && !mtime && !acl; }
};

struct Permissions {
    uint32_t mode = 0;
    uint32_t umask = 0;
};

struct NewObject {
    FileType type = FileType::directory;
    std::string_view target;  // of a symbolic link
    uint32_t device_major = 0;
    uint32_t device_minor = 0;
};

struct OpenMode {
    bool read = true;
    bool write = false;
    bool execute = false;       // the right to execute it stands in for the right to read it
    bool direct = false;        // nothing is cached or fetched ahead
    bool data_at_hand = false;  // the front end has the file's data, so none need come with the open

    [[nodiscard]] bool only_reads() const { return read && !write; }
    bool operator==(const OpenMode&) const = default;
};

struct Creation {
    Permissions permissions;
    OpenMode mode;
    bool exclusive = false;
    bool truncate = false;
};

struct WriteMode {
    // The offset is the end of the file. The bytes reach the server after all that was written before them,
    // so that nobody who follows the file sees a hole.
    bool append = false;
    bool stable = false;  // on return
    bool direct = false;
};

// A name in a listing.
struct Listed {
    std::string name;
    uint64_t cookie = 0;  // where the listing goes on after it; above 2
    uint64_t inode_number = 0;
    FileType type = FileType::none;
};

enum class XattrMode : uint32_t { either, create, replace };

enum class LockType : uint32_t { none, read, write };

// Bytes [first, last], as fcntl(2) has them. `last` is kToEndOfFile for an open end.
struct LockRange {
    LockType type = LockType::none;
    uint64_t first = 0;
    uint64_t last = kToEndOfFile;

    [[nodiscard]] uint64_t length() const { return last == kToEndOfFile ? kToEndOfFile : last - first + 1; }
};

struct LockOwner {
    uint64_t id = 0;
    bool whole_file = false;  // flock(2), whose owners are apart from those of fcntl(2)

    auto operator<=>(const LockOwner&) const = default;
};

struct LockRequest {
    LockOwner owner;
    LockRange range;
    bool wait = false;
    std::chrono::milliseconds patience{};  // without `wait`: for how long a conflict is asked about again
};

struct LockConflict {
    LockRange range;     // of type none if there is no conflict
    uint32_t party = 0;  // if it is held through this Volume
};

}  // namespace nfs
