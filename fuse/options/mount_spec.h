#pragma once

#include <string>
#include <vector>

namespace fuse {

// What the kernel is asked to mount.
struct MountSpec {
    std::string source;      // server:/path, as findmnt shows it
    std::string mountpoint;  // absolute
    // Generic flags in a form that libfuse accepts: ro, nosuid, nodev, noexec, noatime, context=...
    std::vector<std::string> kernel_options;
    bool shared = false;             // admits every user (allow_other)
    bool kernel_permissions = true;  // the kernel checks mode and ACL first (default_permissions)
    bool local_flock = false;        // local_lock= of nfs(5)
    bool local_posix_locks = false;
    unsigned copy_threads = 0;  // for bulk copies through /dev/fuse; 0 leaves them to the loop
};

}  // namespace fuse
