#include "fuse/kernel/acl_xattr.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <cstring>

namespace fuse {

std::string encode_acl(const nfs::PosixAcl& acl) {
    const posix_acl_xattr_header header{htole32(POSIX_ACL_XATTR_VERSION)};
    std::string value(reinterpret_cast<const char*>(&header), sizeof header);
    const auto add = [&value](uint16_t tag, uint16_t rights, uint32_t id = ACL_UNDEFINED_ID) {
        const posix_acl_xattr_entry entry{htole16(tag), htole16(rights), htole32(id)};
        value.append(reinterpret_cast<const char*>(&entry), sizeof entry);
    };
    add(ACL_USER_OBJ, acl.owner);
    for (const auto& [id, rights] : acl.users) add(ACL_USER, rights, id);
    add(ACL_GROUP_OBJ, acl.group);
    for (const auto& [id, rights] : acl.groups) add(ACL_GROUP, rights, id);
    if (acl.mask) add(ACL_MASK, *acl.mask);
    add(ACL_OTHER, acl.other);
    return value;
}

base::Result<std::optional<nfs::PosixAcl>> decode_acl(std::string_view value) {
    posix_acl_xattr_entry entry{};
    if (value.size() <= sizeof(posix_acl_xattr_header)) return std::nullopt;
    value.remove_prefix(sizeof(posix_acl_xattr_header));
    if (value.size() % sizeof entry != 0) return base::fail(EINVAL);
    nfs::PosixAcl acl;
    for (; !value.empty(); value.remove_prefix(sizeof entry)) {
        std::memcpy(&entry, value.data(), sizeof entry);
        const uint32_t rights = le16toh(entry.e_perm) & nfs::rights::kAll;
        switch (le16toh(entry.e_tag)) {
            case ACL_USER_OBJ: acl.owner = rights; break;
            case ACL_USER: acl.users[le32toh(entry.e_id)] = rights; break;
            case ACL_GROUP_OBJ: acl.group = rights; break;
            case ACL_GROUP: acl.groups[le32toh(entry.e_id)] = rights; break;
            case ACL_MASK: acl.mask = rights; break;
            case ACL_OTHER: acl.other = rights; break;
            default: return base::fail(EINVAL);
        }
    }
    return acl;
}

}  // namespace fuse
