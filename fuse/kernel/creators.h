#pragma once

#include "base/descriptor.h"
#include "nfs/fs/node.h"

namespace fuse {

// Saves a round trip for threads that create one file after another.
//
// The kernel looks a name up before it asks to create it, though the OPEN would tell as much. The lookup can
// be answered "absent" unasked only where a CREATE is sure to follow, and FUSE says neither that the name is
// the last in its path nor that the kernel will allow the creation. The thread's kernel stack shows the
// first, and its previous creation in the same directory shows the second.
class Creators {
public:
    void note_created(const nfs::Node& directory, const nfs::Caller& caller);
    // Whether to answer "absent" to a thread that waits in open(2) with O_CREAT and write access.
    [[nodiscard]] bool presume_absent(const nfs::Node& directory, std::string_view text,
                                      const nfs::Caller& caller);
    // Whether the CREATE that has just come follows such an answer.
    [[nodiscard]] bool take_presumption(pid_t thread);
    void forget(pid_t thread) { creators_.erase(thread); }

private:
    // The directory's node id, and all that the kernel's check of it depends on.
    using Place = std::tuple<uint64_t, uint32_t, uint32_t, uint32_t>;
    struct Creator {
        nfs::Credentials credentials;
        Place place;
        base::Descriptor stack;
        bool presumed = false;
    };
    static Place place_of(const nfs::Node& directory);

    std::unordered_map<pid_t, Creator> creators_;
};

}  // namespace fuse
