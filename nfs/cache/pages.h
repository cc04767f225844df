#pragma once

#include "nfs/cache/chores.h"
#include "nfs/cache/events.h"
#include "nfs/cache/node.h"

namespace nfs {

// One READDIR's worth of a directory. Attributes that came with it are in the name cache. Whoever fetches it
// fills it in, and it does not change once it has arrived.
struct Page {
    uint64_t start = 0;  // the cookie that it follows
    bool with_attributes = false;
    std::vector<Listed> entries;
    Verifier verifier{};
    base::Time sent;
    bool eof = false;
    bool arrived = false;  // or failed
    base::Condition arrival;
};
using PagePtr = std::shared_ptr<Page>;

// The cache of listings. A directory's pages go when it changes.
class Pages final : NodeListener {
public:
    static constexpr size_t kMaxEntries = 200'000;

    Pages(Events& events, Chores& chores);

    // The page that follows a cookie, which may still be on its way.
    [[nodiscard]] PagePtr find(const Node& directory, uint64_t cookie) const;
    // The same, if it has arrived.
    [[nodiscard]] PagePtr arrived(const Node& directory, uint64_t cookie) const;
    // Holds a page, in place of any other at its cookie. Call it again when the page has arrived.
    void keep(const Node& directory, const PagePtr& page);
    void drop(const Node& directory, const Page& page);

private:
    struct Slot : AutoUnlink {
        const Node* directory = nullptr;
        PagePtr page;
        size_t charge = 0;  // entries
    };

    void drop_all(const Node& directory);
    bool sweep(base::Time now);
    void data_changed(const Node& node, uint64_t /*first*/, uint64_t /*end*/) override { drop_all(node); }
    void node_gone(const Node& node) override { drop_all(node); }

    Chores& chores_;
    std::unordered_map<const Node*, std::unordered_map<uint64_t, Slot>> slots_;
    AutoList<Slot> by_age_;
    size_t entries_ = 0;
};

}  // namespace nfs
