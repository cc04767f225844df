#pragma once

#include <map>
#include <optional>
#include <string>

#include "tests/mounted/support/files.h"
#include "tests/mounted/support/process.h"

namespace mounted {

// The program under test: $RDMA_FUSE, or else the one in this build.
[[nodiscard]] std::string program();

// The figures of `rdma-fuse stats`.
struct Stats {
    std::map<std::string, uint64_t> counters;
    std::map<std::string, uint64_t> calls;  // by operation; those never sent are absent

    // What has happened since an earlier reading.
    [[nodiscard]] Stats operator-(const Stats& earlier) const;
};

struct MountOptions {
    std::string source;          // server:/path
    std::string options;         // for -o
    bool kernel_client = false;  // the kernel's NFS client instead of rdma-fuse
    std::optional<uid_t> user;   // mounts as this ordinary user, whose group has the same number
};

// A mount on a new folder. The daemon runs in the foreground as a child, so that a crash or a
// sanitizer's report is noticed.
class Mount {
public:
    // Returns once the mount is usable, or throws with what the daemon said.
    explicit Mount(const MountOptions& options);
    Mount(const Mount&) = delete;
    // Kills a daemon that is still running.
    ~Mount();

    // Throws unless the mount is idle and the daemon then exits with 0.
    void unmount();

    [[nodiscard]] const Path& path() const { return path_; }
    [[nodiscard]] Path operator/(const Path& name) const { return path_ / name; }
    // Null for the kernel client.
    [[nodiscard]] Process* daemon() { return daemon_ ? &*daemon_ : nullptr; }
    [[nodiscard]] Stats stats() const;
    // A value from `rdma-fuse status --json` as text, by JSON pointer: "/connections/0/state".
    [[nodiscard]] std::string status(const std::string& pointer) const;

private:
    Path path_;
    std::optional<Process> daemon_;
};

}  // namespace mounted
