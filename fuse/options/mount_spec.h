#pragma once

#include <string>
#include <vector>

namespace fuse {

// What root's mounts attach, and the mount table gives as their root (see kernel/outer_directory.h).
constexpr std::string_view kInnerDirectory = "/rdma-fuse";

// What the kernel is asked to mount.
struct MountSpec {
    std::string source;               // server:/path, as df shows it
    std::string mountpoint;           // absolute
    unsigned long flags = 0;          // MS_RDONLY and its kin
    std::vector<std::string> labels;  // for SELinux: context=...
    bool by_root = false;             // others mount through fusermount3
    bool shared = false;              // admits every user (allow_other)
    bool kernel_permissions = true;   // the kernel checks mode and ACL first (default_permissions)
    bool local_flock = false;         // local_lock= of nfs(5)
    bool local_posix_locks = false;
    unsigned copy_threads = 0;  // for bulk copies through /dev/fuse; 0 leaves them to the loop

    // The options that are not flags.
    [[nodiscard]] std::vector<std::string> fuse_options() const {
        std::vector<std::string> options = labels;
        if (shared) options.emplace_back("allow_other");
        if (kernel_permissions) options.emplace_back("default_permissions");
        return options;
    }
};

}  // namespace fuse
