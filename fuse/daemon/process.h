#pragma once

#include <functional>
#include <string>

#include "base/descriptor.h"
#include "base/loop.h"
#include "fuse/options/failure.h"

// The daemon's place in the system.

namespace fuse {

// Forks, so it comes before any thread or verbs object. The parent stays behind in the constructor
// and exits as the child does, or with 0 at release(). Until then the child dies with it.
class Background {
public:
    Background();
    // Leaves the terminal and the session. Later calls do nothing.
    void release();

private:
    base::Descriptor parent_;
};

// Takes the whole memlock allowance, which an ordinary user may do.
void raise_memlock_limit();
// Where permitted, keeps the OOM killer away, and keeps allocations from waiting for this very mount.
void shield_from_memory_pressure();

[[nodiscard]] bool started_by_mount_unit();
// Under systemd, moves root's daemon out of a login session into a scope of its own. At shutdown that
// stops after the users of remote file systems, and before the network. With `from_services`, it also
// leaves a service, such as autofs, whose restart would kill it.
void move_to_own_scope(const std::string& description, bool from_services);

// Calls a function on the loop for each SIGTERM and SIGINT. It comes before any thread.
class StopSignals {
public:
    explicit StopSignals(std::function<void()> action);

private:
    void drain();
    std::function<void()> action_;
    base::Descriptor signals_;
    base::Watch watch_;
};

}  // namespace fuse
