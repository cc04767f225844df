#pragma once

#include "nfs/cache/node.h"

// NFSv4 ACLs as POSIX ACLs, and back (after draft-ietf-nfsv4-acl-mapping). One NFSv4 ACL holds both of a
// directory's: the entries that apply to it, and those that are inherited.

namespace nfs {

// Where the two differ, these deny more.
[[nodiscard]] PosixAcl access_acl(std::span<const Ace> acl, uint32_t mode);
[[nodiscard]] std::optional<PosixAcl> default_acl(std::span<const Ace> acl);

// The node's ACL with one half replaced, or removed, and the other as it is.
[[nodiscard]] std::vector<Ace> with_posix_acl(std::span<const Ace> acl, const Stat& stat, AclKind kind,
                                              const std::optional<PosixAcl>& replacement);

// What this machine makes of the mode, the ACL and the ids, as its kernel would.
[[nodiscard]] uint32_t local_rights(const Node& node, const Identity& identity);

}  // namespace nfs
