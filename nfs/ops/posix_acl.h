#pragma once

#include <span>

#include "nfs/proto/attributes.h"

namespace nfs {

// An NFSv4 ACL as the value of system.posix_acl_access. Where the two differ, this one denies more.
[[nodiscard]] std::string to_posix_acl(std::span<const Ace> acl, uint32_t mode);

}  // namespace nfs
