#pragma once

#include <span>

#include "nfs/state/session.h"

namespace nfs {

// AUTH_SYS carries 16 groups. For a user with more, this moves those that matter to the front.
[[nodiscard]] Credentials prefer_groups(const Credentials& credentials, std::span<const uint32_t> wanted);

// An NFSv4 ACL as the value of system.posix_acl_access. Where the two differ, this one denies more.
[[nodiscard]] std::string to_posix_acl(std::span<const Ace> acl, uint32_t mode);

}  // namespace nfs
