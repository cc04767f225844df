#pragma once

#include <list>

#include "nfs/fs/listings.h"

namespace nfs {

// Guesses which directories and small files will be wanted next, and fetches them with the credentials
// of the user whose pattern it follows. Guesses are paid for by real accesses, so waste stays in
// proportion to the work, and they stop for a while when too many go unused.
class Prefetcher {
public:
    explicit Prefetcher(FileSystem& fs) : fs_(fs) {}

    // prefetch_directories.cpp
    // A name in the directory was, or was not, answered from the cache.
    static void note_hit(Node& directory);
    void note_miss(Node& directory, const Caller& caller);
    void note_opened(const NodePtr& directory, const Caller& caller);

    // prefetch_files.cpp
    void note_read(Node& node, const Caller& caller);
    void note_recalled(Node& node);
    // Drops guesses from before a time. True if any are left.
    bool sweep(base::Time fetched_before);

private:
    // How well guesses of one kind have been doing.
    class Confidence {
    public:
        void raise() { score_ = std::min(score_ + 1, kMost); }
        void lower(int amount);
        [[nodiscard]] bool paused() const { return base::now() < paused_until_; }
        [[nodiscard]] bool high() const { return score_ >= 4; }

    private:
        static constexpr int kMost = 64;
        int score_ = 0;
        base::Time paused_until_;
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
        NodePtr node;
        Credentials credentials;
        base::Time made;
    };

    [[nodiscard]] static size_t accesses_before_listing(Node& directory);
    base::Task<> list_for_attributes(NodePtr directory, Credentials credentials);
    void list_subdirectories(Node& directory, std::string_view after, const Credentials& credentials);

    std::shared_ptr<Plan> plan_for(Node& directory, uint32_t uid);
    base::Task<> load(std::shared_ptr<Plan> plan, NodePtr directory, Credentials credentials,
                      std::string text);
    void follow(Plan& plan, Node& directory, std::string_view text, const Credentials& credentials);
    [[nodiscard]] bool guess(Node& directory, std::string_view text, const Credentials& credentials);
    void pump();
    base::Task<> fetch(Guess guess);

    FileSystem& fs_;
    Confidence directories_;
    std::deque<Guess> listed_ahead_;
    size_t unopened_listings_ = 0;

    Confidence files_;
    std::list<std::shared_ptr<Plan>> plans_;  // most recently used first
    std::deque<Guess> queued_;
    std::deque<Guess> fetched_;  // oldest first; some have been used since
    size_t held_ = 0;
    unsigned on_wire_ = 0;
    size_t bytes_on_wire_ = 0;
};

}  // namespace nfs
