#pragma once

#include "base/task.h"
#include "nfs/types.h"

namespace nfs {

class Node;
class Observer;

// How a change came about.
struct Origin {
    bool own = false;                   // this client made it; otherwise it has only just learnt of it
    const Observer* through = nullptr;  // Caller::through of the operation, if `own`
};

// A front end that caches what a Volume gave it. It hears of a change before the operation that made or
// found it returns. From inside these it may call only those of the Volume's functions that are const.
class Observer {
public:
    virtual ~Observer() = default;

    // Bytes [first, end) of a file, or a directory's listing, may differ from what was read. So may its size
    // and times.
    virtual void data_changed(const Node& node, uint64_t first, uint64_t end, Origin origin) = 0;
    virtual void attributes_changed(const Node& node, Origin origin) = 0;
    // A name may no longer lead to `before`, which is null if it was absent or unknown.
    virtual void name_changed(const Node& directory, std::string_view name, const Node* before,
                              Origin origin) = 0;
    // Any of a directory's names may have changed.
    virtual void names_changed(const Node& directory) = 0;
    // An answer about `witness` has shown that the server takes a user for its owner, and so for that of
    // others.
    virtual void ownership_changed(const Node& /*witness*/) {}

    // Returns once none of the node's outdated data can be read from this front end any more. A write or a
    // lock waits for this, except of the front end that it came through.
    virtual base::Task<> data_dropped(const Node& node) = 0;
};

}  // namespace nfs
