#pragma once

#include "base/result.h"
#include "nfs/types.h"

// The values of system.posix_acl_access and system.posix_acl_default.

namespace fuse {

constexpr std::string_view kAccessAcl = "system.posix_acl_access", kDefaultAcl = "system.posix_acl_default";

[[nodiscard]] std::string encode_acl(const nfs::PosixAcl& acl);
// Unset for a value without entries, which asks for removal.
[[nodiscard]] base::Result<std::optional<nfs::PosixAcl>> decode_acl(std::string_view value);

}  // namespace fuse
