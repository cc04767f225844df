#pragma once

#include "fuse/options/failure.h"
#include "fuse/options/options.h"

namespace fuse {

struct Launch {
    bool foreground = false;
    bool verbose = false;
    bool by_mount_command = false;
};

// Mounts, and serves until the mount is gone. Unless in the foreground, the calling process exits as
// soon as the mount is usable, and a child returns from here. Throws a Failure if it cannot mount.
[[nodiscard]] Exit mount_and_serve(const Options& options, Launch launch);

}  // namespace fuse
