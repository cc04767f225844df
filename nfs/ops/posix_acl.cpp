#include "nfs/ops/posix_acl.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <algorithm>
#include <set>

namespace nfs {

namespace {

// The rwx bits that the ACL gives for certain to someone of whom only this is known: that they are the
// user, or are in the group, or (`who` is everyone) match no other entry.
uint16_t permitted(std::span<const Ace> acl, Ace::Who who, std::optional<uint32_t> id) {
    uint32_t allowed = 0;
    uint32_t decided = 0;
    for (const Ace& ace : acl) {
        const bool matches = ace.who == Ace::Who::everyone || (ace.who == who && ace.id == id);
        const bool of_group = ace.who == Ace::Who::group || ace.who == Ace::Who::owning_group;
        const bool unmapped = ace.who >= Ace::Who::user && !ace.id;
        const bool may_match = unmapped || (of_group && who != Ace::Who::everyone);
        if (!matches && (ace.allow || !may_match)) continue;
        if (ace.allow) allowed |= ace.mask & ~decided;
        decided |= ace.mask;
    }
    return ((allowed & Ace::kRead) != 0 ? ACL_READ : 0) | ((allowed & Ace::kWrite) != 0 ? ACL_WRITE : 0) |
           ((allowed & Ace::kExecute) != 0 ? ACL_EXECUTE : 0);
}

}  // namespace

std::string to_posix_acl(std::span<const Ace> acl, uint32_t mode) {
    const posix_acl_xattr_header header{htole32(POSIX_ACL_XATTR_VERSION)};
    std::string value(reinterpret_cast<const char*>(&header), sizeof header);
    uint16_t mask = (mode >> 3) & 7;
    const auto add = [&](uint16_t tag, uint16_t bits, uint32_t id = ACL_UNDEFINED_ID) {
        const posix_acl_xattr_entry entry{htole16(tag), htole16(bits), htole32(id)};
        value.append(reinterpret_cast<const char*>(&entry), sizeof entry);
        if (tag != ACL_USER_OBJ) mask |= bits;
    };
    const auto add_named = [&](uint16_t tag, Ace::Who who) {
        std::set<uint32_t> ids;
        for (const Ace& ace : acl) {
            if (ace.who == who && ace.id && *ace.id != UINT32_MAX) ids.insert(*ace.id);
        }
        for (const uint32_t id : ids) add(tag, permitted(acl, who, id), id);
    };
    add(ACL_USER_OBJ, (mode >> 6) & 7);
    add_named(ACL_USER, Ace::Who::user);
    add(ACL_GROUP_OBJ, permitted(acl, Ace::Who::owning_group, std::nullopt));
    add_named(ACL_GROUP, Ace::Who::group);
    add(ACL_MASK, mask);
    add(ACL_OTHER, permitted(acl, Ace::Who::everyone, std::nullopt));
    return value;
}

}  // namespace nfs
