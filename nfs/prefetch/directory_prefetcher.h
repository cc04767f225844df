#pragma once

#include <deque>

#include "nfs/ops/listings.h"
#include "nfs/prefetch/confidence.h"

namespace nfs {

// Lists a directory, for its attributes, when enough lookups miss in it; and lists the directories that a
// walk will come to next. It does so as the user whose pattern it follows. Real accesses pay for the guesses,
// so waste stays in proportion to the work.
class DirectoryPrefetcher final : NodeListener {
public:
    struct Uses {
        const Config& config;
        Monitor& monitor;
        Chores& chores;
        Events& events;
        const Pages& pages;
        Listings& listings;
    };

    explicit DirectoryPrefetcher(Uses uses);

    // A name in the directory, or its attributes, did or did not come from the cache.
    void note_hit(const Node& directory);
    void note_miss(Node& directory, const Caller& caller);
    void note_opened(Node& directory, const Caller& caller);

    [[nodiscard]] bool is_listing(const Node& directory) const { return habits_of(directory).listing; }
    // Waits for the next page of that listing.
    base::Task<> await_page(NodeRef directory, const Caller& caller);
    // Whether lookups have missed there of late.
    [[nodiscard]] bool attributes_wanted(const Node& directory) const;
    // Whether to list it for the names of its files, after this many of them have been read.
    [[nodiscard]] bool worth_listing(const Node& directory, size_t reads) const;

private:
    // What has been noticed of one directory.
    struct Habits {
        base::Time opened;
        base::Time last_miss;
        unsigned misses = 0;
        size_t credit = 0;    // entries that may be listed on speculation
        uint64_t cookie = 0;  // where such a listing stopped for want of credit
        Verifier verifier{};
        bool listing = false;
        bool listed_ahead = false;  // and not opened yet
        base::Condition progress;
    };
    struct Guess {
        NodeRef directory;
        base::Time made;
    };

    [[nodiscard]] const Habits& habits_of(const Node& directory) const;
    [[nodiscard]] bool was_opened(const Node& directory) const {
        return habits_of(directory).opened != base::Time{};
    }
    base::Task<> list_for_attributes(NodeRef directory, Caller caller);
    void list_subdirectories(const Node& directory, std::string_view after, const Caller& caller);
    bool sweep(base::Time now);
    void node_gone(const Node& node) override;

    Uses use_;
    std::unordered_map<const Node*, Habits> habits_;
    Confidence confidence_;
    std::deque<Guess> listed_ahead_;
    size_t unopened_ = 0;
};

}  // namespace nfs
