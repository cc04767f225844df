#pragma once

#include <memory>

#include "fuse/options/mount_spec.h"
#include "nfs/config.h"
#include "nfs/report.h"

namespace fuse {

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
