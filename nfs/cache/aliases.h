#pragma once

#include <map>

#include "nfs/cache/events.h"
#include "nfs/cache/node.h"

namespace nfs {

// Which owners the server takes this machine's users for, where that is not what their ids say: under
// all_squash, and where an owner's name does not map. Its answers show that, but only as a rule: before a
// user is given an owner's rights to a node, the server has to allow them on that node.
class Aliases {
public:
    explicit Aliases(const Events& events) : events_(events) {}

    [[nodiscard]] Ownership ownership(const Node& node, uint32_t uid) const;
    // The node must have all of its attributes. `allowed` is in bits of ACCESS.
    void note_access(const Node& node, uint32_t uid, uint32_t allowed);
    void note_created(const Node& node, uint32_t uid);

private:
    using Owner = std::tuple<Fsid, uint32_t, uint32_t>;  // with Stat's uid and unmapped_owner
    struct Users {
        std::map<uint32_t, bool> verdicts;  // the latest for each user
        std::optional<uint32_t> first;      // to be taken for the owner
        bool several = false;
    };

    // Of one user on one file system.
    struct Search {
        unsigned misses = 0;
        bool found = false;  // it is known whom the server takes them for
    };

    static Owner owner_of(const Node& node);
    void record(const Node& node, uint32_t uid, bool is_owner);

    const Events& events_;
    std::map<Owner, Users> owners_;
    std::map<std::pair<Fsid, uint32_t>, Search> searches_;
    size_t verdicts_ = 0;
};

}  // namespace nfs
