#include "fuse/daemon/remote_daemon.h"

#include "base/text.h"
#include "fuse/options/failure.h"
#include "fuse/options/values.h"

namespace fuse {

using base::printable;

std::optional<RemoteDaemon> RemoteDaemon::find(const MountEntry& mount, std::chrono::milliseconds limit) {
    // The daemon of an earlier mount with the same device number may still be saying goodbye.
    for (ControlClient& client : ControlClient::find(control_key(mount.device), mount.owner)) {
        RemoteDaemon daemon(std::move(client), mount);
        if (daemon.ask(kReportRequest, limit) && daemon.attached()) return daemon;
    }
    return std::nullopt;
}

RemoteDaemon RemoteDaemon::require(const MountEntry& mount) {
    if (geteuid() != 0 && geteuid() != mount.owner)
        throw Failure(Exit::usage, "only root and the owner of {} (uid {}) may ask its daemon",
                      printable(mount.mountpoint), mount.owner);
    if (auto daemon = find(mount)) return std::move(*daemon);
    throw Failure(Exit::failure, "the daemon of {} does not answer; if it has died, mount again",
                  printable(mount.mountpoint));
}

bool RemoteDaemon::ask(std::string_view request, std::chrono::milliseconds limit) {
    client_.send(request);
    return listen(limit);
}

bool RemoteDaemon::await_end(std::chrono::milliseconds limit) {
    if (!ending_) listen(limit);
    return ending_.has_value();
}

bool RemoteDaemon::listen(std::chrono::milliseconds limit) {
    const auto packet = client_.receive(limit);
    if (!packet) return false;
    if (packet->empty() || packet->starts_with(kFarewell)) {
        ending_ = packet->empty() ? "the daemon died" : printable(packet->substr(kFarewell.size()));
        return false;
    }
    snapshot_ = Json::parse(*packet);
    // A remount changes these behind the daemon's back.
    const auto flags = split(flags_, ',');
    std::vector<std::string> options(flags.begin(), flags.end());
    for (const Json& option : snapshot_.at("options")) options.push_back(option);
    snapshot_["options"] = options;
    return true;
}

}  // namespace fuse
