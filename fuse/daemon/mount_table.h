#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

// The kernel's mount table and fstab. Nothing here sends a request to an rdma-fuse mount, so it all
// works while a server is down.

namespace fuse {

struct MountEntry {
    std::string source;
    std::string mountpoint;
    std::string root;   // the directory that is mounted
    std::string flags;  // such as rw,nosuid,nodev
    dev_t device = 0;
    uid_t owner = 0;
};

// An absolute path without symbolic links. What lies inside an rdma-fuse mount is taken as written.
[[nodiscard]] std::string resolve_path(const std::string& path);

// The rdma-fuse mount that is uppermost at a resolved path.
[[nodiscard]] std::optional<MountEntry> find_mount(const std::string& mountpoint);
// The same for a path as a user gives it. Throws a Failure if there is none.
[[nodiscard]] MountEntry require_mount(const std::string& path);
// The source of each mount at a resolved path, covered or not, that this client or the kernel's has made.
[[nodiscard]] std::vector<std::string> exports_at(const std::string& mountpoint);

// libmount's record of options, which only root can write. Without a row there, umount(8) sends the mount
// a statfs, takes its type for plain "fuse" and runs no helper. The row has _netdev, for systemd.
void add_to_utab(const MountEntry& mount);
void remove_from_utab(const std::string& mountpoint);

struct FstabEntry {
    std::string source;
    std::string mountpoint;
    std::string options;
    bool netdev = false;
    bool wanted = false;  // it names the export that was asked about
};

struct Fstab {
    std::vector<FstabEntry> entries;
    std::vector<int> bad_lines;
};

// The rdma-fuse lines, read as mount(8) reads them.
[[nodiscard]] Fstab read_fstab(const std::string& source);

}  // namespace fuse
