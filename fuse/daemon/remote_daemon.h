#pragma once

#include <nlohmann/json.hpp>

#include "fuse/daemon/control.h"
#include "fuse/daemon/mount_table.h"
#include "fuse/daemon/snapshot.h"

namespace fuse {

// A connection to the daemon behind a mount, from another process.
class RemoteDaemon {
public:
    static constexpr std::chrono::milliseconds kAnswerTime{20'000};

    // Empty if the daemon is dead, or silent for `limit`.
    static std::optional<RemoteDaemon> find(const MountEntry& mount,
                                            std::chrono::milliseconds limit = kAnswerTime);
    // The same, or a Failure.
    static RemoteDaemon require(const MountEntry& mount);

    // True if a new snapshot came.
    bool ask(std::string_view request, std::chrono::milliseconds limit = kAnswerTime);
    // True if the daemon has ended within `limit`.
    bool await_end(std::chrono::milliseconds limit);

    [[nodiscard]] const Json& snapshot() const { return snapshot_; }
    [[nodiscard]] bool attached() const { return !ending_ && snapshot_.value("attached", false); }
    [[nodiscard]] std::string failure() const { return ending_.value_or(""); }

private:
    RemoteDaemon(ControlClient client, const MountEntry& mount)
        : client_(std::move(client)), flags_(mount.flags) {}
    bool listen(std::chrono::milliseconds limit);

    ControlClient client_;
    std::string flags_;
    Json snapshot_;
    std::optional<std::string> ending_;
};

}  // namespace fuse
