#pragma once

#include <memory>
#include <string>
#include <vector>

#include "nfs/config.h"
#include "nfs/report.h"

namespace fuse {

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

// One mounted export, of type fuse.rdma-fuse. It lives on the current base::Loop.
class Mount {
public:
    Mount(MountSpec spec, nfs::Config config);
    ~Mount();

    // Reaches the export, mounts it and answers the kernel's INIT, so that the mount is usable. It makes
    // one attempt. A failure leaves nothing mounted, and has the codes of nfs::probe or of mounting.
    base::Task<base::Result<>> start();
    // Serves until the file system is unmounted, then writes out what is pending and says goodbye to
    // the server. Fails if data could not be written.
    base::Task<base::Result<>> run();
    // Writes out what is pending, then unmounts. A second call stops waiting for the server.
    void stop();

    // False once the kernel has let go of the file system. It asks the kernel.
    [[nodiscard]] bool attached() const;
    // Never waits for the server.
    [[nodiscard]] nfs::Report report() const;

private:
    struct Impl;
    std::unique_ptr<Impl> impl_;
};

}  // namespace fuse
