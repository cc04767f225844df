#include "fuse/kernel/creators.h"

#include <cstring>

#include "fuse/kernel/callers.h"

namespace fuse {

Creators::Place Creators::place_of(const nfs::Node& directory) {
    return {directory.kernel.id, directory.stat.mode, directory.stat.uid, directory.stat.gid};
}

void Creators::note_created(const nfs::Node& directory, const nfs::Caller& caller) {
    constexpr size_t kMaxCreators = 64;
    if (!directory.acl.empty()) return forget(caller.thread);
    if (creators_.size() >= kMaxCreators && !creators_.contains(caller.thread)) creators_.clear();
    Creator& creator = creators_[caller.thread];
    creator.credentials = caller.credentials;
    creator.place = place_of(directory);
}

bool Creators::presume_absent(const nfs::Node& directory, std::string_view text, const nfs::Caller& caller) {
    const auto found = creators_.find(caller.thread);
    if (found == creators_.end()) return false;
    Creator& creator = found->second;
    const nfs::Name* known = nfs::Names::find(directory, text);
    if (creator.credentials != caller.credentials || creator.place != place_of(directory) ||
        !directory.acl.empty() || (known != nullptr && known->node)) {
        return false;
    }
    if (!creator.stack) creator.stack = open_thread_file(caller.thread, "stack");
    std::array<char, 1024> frames{};
    if (pread(creator.stack.get(), frames.data(), frames.size() - 1, 0) <= 0) {
        forget(caller.thread);  // only root may read it; or the id is another thread's by now
        return false;
    }
    creator.presumed = std::strstr(frames.data(), " fuse_atomic_open+") != nullptr;
    return creator.presumed;
}

bool Creators::take_presumption(pid_t thread) {
    const auto found = creators_.find(thread);
    return found != creators_.end() && std::exchange(found->second.presumed, false);
}

}  // namespace fuse
