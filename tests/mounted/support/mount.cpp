#include "tests/mounted/support/mount.h"

#include <sys/mount.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

namespace mounted {
namespace {

// Reads the mount table, which cannot hang or cost a call as a look at the folder could.
bool is_mounted(const Path& path) {
    return read_file("/proc/self/mounts").find(" " + path.string() + " ") != std::string::npos;
}

}  // namespace

std::string program() {
    const char* chosen = std::getenv("RDMA_FUSE");
    return chosen ? chosen : RDMA_FUSE_PROGRAM;
}

Stats Stats::operator-(const Stats& earlier) const {
    Stats change = *this;
    for (const auto& [name, count] : earlier.counters) change.counters[name] -= count;
    for (const auto& [name, count] : earlier.calls) change.calls[name] -= count;
    std::erase_if(change.calls, [](const auto& entry) { return entry.second == 0; });
    return change;
}

Mount::Mount(const MountOptions& options) {
    // Not a TempDir: nothing may ever remove files through a mount that is left over.
    std::string name = std::filesystem::temp_directory_path() / "mount-XXXXXX";
    checked(mkdtemp(name.data()) ? 0 : -1, "mkdtemp");
    path_ = name;

    Command command{options.source, path_, "-o", options.options.empty() ? "rw" : options.options};
    if (options.kernel_client) {
        command.insert(command.begin(), {"mount", "-t", "nfs"});
        run(command);
        return;
    }
    command.insert(command.begin(), program());
    command.emplace_back("-f");
    if (options.user) {
        const std::string id = std::to_string(*options.user);
        checked(chown(path_.c_str(), *options.user, *options.user), "chown");
        command.insert(command.begin(), {"setpriv", "--reuid", id, "--regid", id, "--clear-groups"});
    }
    daemon_.emplace(command);
    if (!eventually([&] { return !daemon_->running() || is_mounted(path_); }) || !daemon_->running()) {
        umount2(path_.c_str(), MNT_DETACH);
        rmdir(path_.c_str());
        throw std::runtime_error("cannot mount " + options.source + ":\n" + daemon_->output());
    }
    // Any request waits for the answer to INIT. Another user's mount refuses this one, which is as good.
    std::ignore = access(path_.c_str(), X_OK);
}

Mount::~Mount() {
    daemon_.reset();
    umount2(path_.c_str(), MNT_DETACH);
    rmdir(path_.c_str());
}

void Mount::unmount() {
    // The kernel holds the mount for a moment after the last close, until RELEASE is answered.
    const bool idle = eventually([&] { return umount2(path_.c_str(), 0) == 0 || errno != EBUSY; });
    if (!idle) throw std::runtime_error(path_.string() + " is still busy");
    if (!daemon_) return;
    if (const int status = daemon_->wait(); status != 0) {
        throw std::runtime_error("rdma-fuse exited with " + std::to_string(status) + ":\n" +
                                 daemon_->output());
    }
}

Stats Mount::stats() const {
    const auto json = nlohmann::json::parse(run({program(), "stats", path_, "--format=json"}));
    Stats stats;
    json.at("counters").get_to(stats.counters);
    for (const auto& [name, call] : json.at("calls").items()) {
        if (const uint64_t count = call.at("calls"); count > 0) stats.calls[name] = count;
    }
    return stats;
}

std::string Mount::status(const std::string& pointer) const {
    const auto json = nlohmann::json::parse(run({program(), "status", path_, "--json"}));
    const auto& value = json.at(nlohmann::json::json_pointer(pointer));
    return value.is_string() ? value.get<std::string>() : value.dump();
}

}  // namespace mounted
