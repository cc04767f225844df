#pragma once

#include <map>
#include <set>
#include <unordered_map>

#include "fuse/kernel/callers.h"
#include "nfs/references.h"

namespace fuse {

// Refusals that are put off by one step of a path.
//
// If a LOOKUP of a name that the kernel holds fails, the kernel drops the name for everyone: whoever works in
// that directory loses its path, and mounts beneath it are detached. So a caller whom the server refuses is
// given the directory, and is barred from it: what they ask of it next fails instead.
class Bars {
public:
    // For the thread's next request, or if `lasting`, for all of the user's.
    void add(const nfs::Node& node, pid_t thread, uid_t uid, bool lasting) {
        constexpr size_t kMaxThreads = 64;
        std::set<pid_t>& threads = bars_[&node][uid];
        threads.insert(lasting || thread == 0 || threads.size() >= kMaxThreads ? kAllThreads : thread);
    }

    // Whether a request is to fail. That uses up a bar that is not lasting.
    [[nodiscard]] bool stops(const nfs::Node& node, pid_t thread, uid_t uid) {
        if (!has(node, uid)) return false;
        std::set<pid_t>& threads = bars_[&node][uid];
        const bool stopped = threads.contains(kAllThreads) || threads.erase(thread) > 0;
        if (threads.empty()) lift(node, uid);
        return stopped;
    }

    [[nodiscard]] bool has(const nfs::Node& node, uid_t uid) const {
        const auto users = bars_.find(&node);
        return users != bars_.end() && users->second.contains(uid);
    }

    void lift(const nfs::Node& node, uid_t uid) {
        const auto users = bars_.find(&node);
        if (users != bars_.end() && users->second.erase(uid) > 0 && users->second.empty()) bars_.erase(users);
    }

    void forget(const nfs::Node& node) { bars_.erase(&node); }
    [[nodiscard]] bool empty() const { return bars_.empty(); }

private:
    static constexpr pid_t kAllThreads = -1;

    std::unordered_map<const nfs::Node*, std::map<uid_t, std::set<pid_t>>> bars_;
};

}  // namespace fuse
