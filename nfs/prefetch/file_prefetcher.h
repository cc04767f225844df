#pragma once

#include <list>

#include "nfs/ops/opener.h"
#include "nfs/prefetch/directory_prefetcher.h"

namespace nfs {

// Fetches the small files that a reader will open next, each with a delegation, so that its open costs no
// call. It does so as that reader, and stops for a while when too many guesses go unused or are recalled.
class FilePrefetcher final : NodeListener {
public:
    struct Uses {
        const Config& config;
        const xprt::Pool& pool;
        Monitor& monitor;
        Chores& chores;
        Events& events;
        Client& client;
        const Nodes& nodes;
        const Pages& pages;
        Blocks& blocks;
        const OpenFiles& files;
        Opener& opener;
        Listings& listings;
        DirectoryPrefetcher& directories;
    };

    explicit FilePrefetcher(Uses uses);

    // The file is about to be opened. Waits for it if it is on its way.
    base::Task<> note_open(NodeRef node, const Caller& caller, OpenMode mode);
    void note_recalled(const Node& node);

private:
    enum class Stage : uint8_t { none, queued, fetching, held };
    struct History {
        Stage stage = Stage::none;
        base::Time last_opened;
    };
    // One order in which a reader may go through a directory.
    struct Order {
        std::vector<uint32_t> entries;  // indexes into Plan::names
        std::vector<uint32_t> rank;     // the inverse
        size_t last = 0;                // the rank that was read last
        size_t run = 0;                 // reads that came in this order
        size_t ahead = 0;               // fetched up to this rank
    };
    // One user's reading of one directory.
    struct Plan {
        std::weak_ptr<Node> directory;
        uint32_t uid = 0;
        size_t reads = 0;
        bool loading = false;
        std::vector<std::string> names;  // of regular files, as listed
        Order listed, sorted;
        size_t swept = 0;  // names up to here have been fetched in no particular order
        base::Time used;
    };
    struct Guess {
        NodeRef node;
        Caller caller;
        base::Time made;
    };

    [[nodiscard]] Stage stage_of(const Node& node) const;
    void note_read(Node& node, const Caller& caller);
    std::shared_ptr<Plan> plan_for(Node& directory, uint32_t uid);
    base::Task<> load(std::shared_ptr<Plan> plan, NodeRef directory, Caller caller, std::string text);
    void follow(Plan& plan, Node& directory, std::string_view text, const Caller& caller);
    [[nodiscard]] bool guess(Node& directory, std::string_view text, const Caller& caller);
    void pump();
    base::Task<> fetch(Guess guess);
    bool sweep(base::Time now);
    void node_gone(const Node& node) override { histories_.erase(&node); }
    [[nodiscard]] size_t max_held() const { return use_.config.max_delegations / 2; }

    Uses use_;
    std::unordered_map<const Node*, History> histories_;
    Confidence confidence_;
    std::list<std::shared_ptr<Plan>> plans_;  // most recently used first
    std::deque<Guess> queued_;
    std::deque<Guess> fetched_;  // oldest first; some have been used since
    size_t held_ = 0;
    unsigned on_wire_ = 0;
    size_t bytes_on_wire_ = 0;
    base::Condition arrived_;
};

}  // namespace nfs
