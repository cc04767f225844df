#pragma once

#include "base/descriptor.h"
#include "fuse/kernel/server.h"

// In root's mounts, FUSE's root is an outer directory that holds only the export, and that inner directory is
// what goes on the mount point. There are two gains. The kernel never caches the ACL of FUSE's root, so each
// path through it would cost a request. And mount -a passes over a line whose file system is mounted whole,
// even if its daemon has died.

namespace fuse {

// Answers the one path walk that leads through the outer directory. It comes after the other handlers.
void add_outer_handlers(fuse_lowlevel_ops& operations);

// A mount of the outer directory, in a mount namespace that only one thread has.
class OuterMount {
public:
    explicit OuterMount(Server& server) : server_(server) {}

    // Gives the session its connection to the kernel.
    base::Task<base::Result<>> mount();
    // Once INIT is answered: trades this mount for one of the inner directory, which is in no tree yet.
    base::Task<base::Result<base::Descriptor>> take_inner();

private:
    Server& server_;
    base::Workers thread_{1};
};

}  // namespace fuse
