#pragma once

#include "fuse/daemon/mount_table.h"

namespace fuse {

struct UnmountFlags {
    bool force = false;
    bool lazy = false;
    bool read_only_if_busy = false;
};

// Takes a mount out of the tree. False if it is busy; any other refusal is a Failure.
bool detach(const std::string& mountpoint, UnmountFlags flags);

// Detaches mounts at a resolved path whose daemons have died. Returns the live one that remains, if any.
std::optional<MountEntry> clear_dead_mounts(const std::string& mountpoint);

}  // namespace fuse
