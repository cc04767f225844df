#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "nfs/proto/types.h"
#include "xprt/xdr.h"

// fattr4 (RFC 8881, section 5).

namespace nfs {

enum class Attr : uint32_t {
    supported_attrs = 0,
    type = 1,
    change = 3,
    size = 4,
    fsid = 8,
    lease_time = 10,
    rdattr_error = 11,
    acl = 12,
    filehandle = 19,
    fileid = 20,
    files_avail = 21,
    files_free = 22,
    files_total = 23,
    maxfilesize = 27,
    maxname = 29,
    maxread = 30,
    maxwrite = 31,
    mode = 33,
    numlinks = 35,
    owner = 36,
    owner_group = 37,
    rawdev = 41,
    space_avail = 42,
    space_free = 43,
    space_total = 44,
    space_used = 45,
    time_access = 47,
    time_access_set = 48,
    time_metadata = 52,
    time_modify = 53,
    time_modify_set = 54,
    mode_umask = 81,
    xattr_support = 82,
};

struct Bitmap {
    std::array<uint32_t, 3> words{};

    constexpr Bitmap() = default;
    constexpr Bitmap(std::initializer_list<Attr> attrs) {
        for (const Attr attr : attrs) set(attr);
    }
    constexpr void set(Attr attr) { words[static_cast<uint32_t>(attr) / 32] |= bit(attr); }
    constexpr void reset(Attr attr) { words[static_cast<uint32_t>(attr) / 32] &= ~bit(attr); }
    [[nodiscard]] constexpr bool has(Attr attr) const {
        return (words[static_cast<uint32_t>(attr) / 32] & bit(attr)) != 0;
    }
    constexpr Bitmap operator|(Bitmap other) const {
        for (size_t i = 0; i < words.size(); ++i) other.words[i] |= words[i];
        return other;
    }
    bool operator==(const Bitmap&) const = default;

    void encode(xprt::Encoder& xdr) const;
    static Bitmap decode(xprt::Decoder& xdr);  // drops attributes above 95

private:
    static constexpr uint32_t bit(Attr attr) { return 1U << (static_cast<uint32_t>(attr) % 32); }
};

// What a write or a change of names can alter. All have a fixed size.
constexpr Bitmap kVolatileAttrs{Attr::change,     Attr::size,        Attr::mode,          Attr::numlinks,
                                Attr::space_used, Attr::time_access, Attr::time_metadata, Attr::time_modify};
constexpr Bitmap kIdentityAttrs{Attr::type, Attr::fsid, Attr::fileid};
constexpr Bitmap kStatAttrs =
    kVolatileAttrs | kIdentityAttrs | Bitmap{Attr::owner, Attr::owner_group, Attr::rawdev};

// An access control entry (RFC 8881, section 6.2.1).
struct Ace {
    enum class Type : uint32_t { allow, deny, audit, alarm };
    enum class Who : uint8_t { owner, owning_group, everyone, user, group };
    static constexpr uint32_t kInherit = 0x03, kNoPropagate = 0x04, kInheritOnly = 0x08;  // flags
    static constexpr uint32_t kRead = 0x01, kWrite = 0x02, kAppend = 0x04, kExecute = 0x20,
                              kDeleteChild = 0x40;
    static constexpr uint32_t kOfAnyone = 0x120080;            // READ_ATTRIBUTES, READ_ACL and SYNCHRONIZE
    static constexpr uint32_t kOfOwner = kOfAnyone | 0x40100;  // and WRITE_ATTRIBUTES and WRITE_ACL

    Type type = Type::allow;
    Who who = Who::everyone;
    uint32_t flags = 0;  // but for IDENTIFIER_GROUP, which `who` has
    uint32_t mask = 0;
    std::optional<uint32_t> id;  // of a user or group; unset while `name` is not mapped
    std::string name;            // empty if it is the id, in decimal

    [[nodiscard]] bool is_named() const { return who >= Who::user; }
    [[nodiscard]] bool decides() const { return type <= Type::deny; }
    [[nodiscard]] bool applies() const { return decides() && (flags & kInheritOnly) == 0; }
    [[nodiscard]] bool is_passed_on() const { return decides() && (flags & kInherit) != 0; }
    // The mask in bits of nfs::rights, and back.
    [[nodiscard]] uint32_t rights() const;
    [[nodiscard]] static uint32_t mask_of(uint32_t bits, FileType type);
};

[[nodiscard]] std::string encode_acl(std::span<const Ace> acl);

struct Attributes {
    Bitmap present;
    Stat stat;
    FileHandle handle;
    std::string owner_name, group_name;  // only where they are not numbers
    std::vector<Ace> acl;                // empty if the mode says it all

    [[nodiscard]] bool has_names() const;
};

// Attributes of a file system or server.
struct FsInfo : Space {
    Bitmap supported;
    uint32_t lease_seconds = 90;
    uint32_t max_name = 255;
    uint64_t max_file_size = INT64_MAX;
    uint64_t max_read = UINT32_MAX, max_write = UINT32_MAX;
};

// Fails the decoder on an attribute that this client never asks for. `raw_acl` views the input.
void decode_attributes(xprt::Decoder& xdr, Attributes& attributes, FsInfo& info, std::string_view& raw_acl);

struct NewAttributes {
    std::optional<uint64_t> size;
    std::optional<std::string_view> acl;  // in XDR
    std::optional<uint32_t> mode;
    std::optional<uint32_t> umask;  // goes with `mode` (RFC 8275)
    std::optional<std::string> owner, group;
    std::optional<NewTime> atime, mtime;

    void encode(xprt::Encoder& xdr) const;
};

}  // namespace nfs
