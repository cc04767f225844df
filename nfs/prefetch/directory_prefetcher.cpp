#include "nfs/prefetch/directory_prefetcher.h"

#include <algorithm>

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr size_t kEntriesPerAccess = 128;   // what one lookup pays for
constexpr size_t kMissesBeforeListing = 3;  // at the least
constexpr size_t kListedEntryBytes = 256;
constexpr base::Duration kWalkPace =
    5s;  // opening a directory this soon after its parent is how a walk looks
constexpr size_t kSubdirectoriesAhead = 4;  // at each level of a walk
constexpr size_t kMaxUnopenedListings = 64;

// Listing ten entries costs about as much as one lookup. A small directory is listed on a hunch, and so is
// one that a program has read the names of: after one miss for each 256 entries. Otherwise, the larger it is,
// the more a wrong guess loses, so the more of it must have been asked for: about 350 of 10,000 entries, and
// an eighth from 32,768 on.
size_t accesses_before_listing(const Node& directory, bool was_opened) {
    constexpr size_t kBytesPerEntry = 24;  // of a directory's size, on the common file systems
    const size_t entries = std::min(directory.stat().size / kBytesPerEntry, Names::kMaxNames / 2);
    const size_t caution = was_opened ? 1 : std::clamp<size_t>(entries / 1024, 1, 32);
    return std::max(kMissesBeforeListing, entries * caution / 256);
}

}  // namespace

DirectoryPrefetcher::DirectoryPrefetcher(Uses uses) : use_(uses) {
    use_.events.add(*this);
    use_.chores.add([this](base::Time now) { return sweep(now); });
}

const DirectoryPrefetcher::Habits& DirectoryPrefetcher::habits_of(const Node& directory) const {
    static const Habits none;
    const auto found = habits_.find(&directory);
    return found == habits_.end() ? none : found->second;
}

void DirectoryPrefetcher::node_gone(const Node& node) {
    if (node.is_directory()) habits_.erase(&node);
}

bool DirectoryPrefetcher::attributes_wanted(const Node& directory) const {
    const base::Time last_miss = habits_of(directory).last_miss;
    return last_miss != base::Time{} && base::now() - last_miss < 60s;
}

// Reading must have gone twice as far as looking up would have to.
bool DirectoryPrefetcher::worth_listing(const Node& directory, size_t reads) const {
    return was_opened(directory) || reads >= 2 * accesses_before_listing(directory, false);
}

void DirectoryPrefetcher::note_hit(const Node& directory) {
    const auto found = habits_.find(&directory);
    if (found != habits_.end() && (found->second.listing || found->second.cookie != 0))
        found->second.credit += kEntriesPerAccess;
}

void DirectoryPrefetcher::note_miss(Node& directory, const Caller& caller) {
    const Config& config = use_.config;
    Habits& habits = habits_[&directory];
    const base::Time now = base::now();
    // A listing would not last if the misses are this far apart, or the directory changes between them.
    const base::Time before = std::exchange(habits.last_miss, now);
    if (now - before > config.acregmin || before < directory.invalidated())
        habits.credit = habits.cookie = habits.misses = 0;
    if (habits.listing) return note_hit(directory);
    if (!config.prefetch || !config.readdir_plus || config.lookup_cache == LookupCache::none) return;

    if (++habits.misses < accesses_before_listing(directory, was_opened(directory)) && habits.cookie == 0)
        return;
    habits.credit += std::exchange(habits.misses, 0) * kEntriesPerAccess;
    habits.listing = true;
    use_.chores.spawn(list_for_attributes(directory.shared_from_this(), caller));
}

base::Task<> DirectoryPrefetcher::await_page(NodeRef directory, const Caller& caller) {
    base::Condition& progress = habits_[directory.get()].progress;
    co_await use_.monitor.wait(progress, caller, Reason::server);
}

// Lists the directory for as long as accesses to it pay. Pages whose attributes are fresh cost nothing.
base::Task<> DirectoryPrefetcher::list_for_attributes(NodeRef directory, Caller caller) {
    Habits& habits = habits_[directory.get()];
    Listings::Request request{std::exchange(habits.cookie, 0), habits.verifier};
    if (request.cookie == 0) request.verifier = {};
    for (size_t listed = 0; habits.credit > 0 && listed < Names::kMaxNames / 2 && !use_.chores.stopping();) {
        const base::Time now = base::now();
        request.not_before = now - use_.config.acregmin;
        request.max_bytes =
            std::clamp<size_t>(habits.credit * kListedEntryBytes, 16 << 10, Listings::kPageBytes);
        const base::Result<PagePtr> page = co_await use_.listings.page(directory, caller, request);
        if (!page) break;
        if ((*page)->sent >= now) {
            ++use_.monitor.counters.prefetched_listings;
            habits.credit -= std::min(habits.credit, (*page)->entries.size());
        }
        if ((*page)->eof) break;
        listed += (*page)->entries.size();
        request.cookie = (*page)->entries.back().cookie;
        request.verifier = (*page)->verifier;
        habits.progress.notify_all();
        co_await base::yield();  // those who waited pay for the next page
        if (habits.credit > 0) continue;
        habits.cookie = request.cookie;
        habits.verifier = request.verifier;
    }
    habits.listing = false;
    habits.credit = 0;
    habits.progress.notify_all();
}

void DirectoryPrefetcher::note_opened(Node& directory, const Caller& caller) {
    Habits& habits = habits_[&directory];
    const base::Time now = base::now();
    habits.opened = now;
    if (std::exchange(habits.listed_ahead, false)) {
        --unopened_;
        confidence_.raise();
    }
    const Node* parent = directory.parent();
    if (!use_.config.prefetch || parent == nullptr || !was_opened(*parent) ||
        now - habits_of(*parent).opened > kWalkPace || confidence_.paused())
        return;
    habits_[parent].opened = now;
    list_subdirectories(*parent, directory.name()->text(), caller);
    list_subdirectories(directory, "", caller);
}

// Lists the first few subdirectories that follow the name `after`, or that come first.
void DirectoryPrefetcher::list_subdirectories(const Node& directory, std::string_view after,
                                              const Caller& caller) {
    constexpr size_t kMaxScanned = 2048;
    size_t scanned = 0;
    size_t wanted = kSubdirectoriesAhead;
    for (PagePtr page = use_.pages.arrived(directory, 0); page && scanned < kMaxScanned;) {
        for (const Listed& entry : page->entries) {
            if (entry.type != FileType::directory) continue;
            if (!after.empty()) {
                if (entry.name == after) after = {};
                continue;
            }
            if (wanted-- == 0 || unopened_ >= kMaxUnopenedListings) return;
            const NodeRef node = Names::node_of(directory, entry.name);
            if (!node || !node->is_directory() || use_.pages.find(*node, 0) || was_opened(*node) ||
                std::exchange(habits_[node.get()].listed_ahead, true))
                continue;
            ++unopened_;
            ++use_.monitor.counters.prefetched_listings;
            listed_ahead_.push_back({node, base::now()});
            use_.chores.spawn(use_.listings.page(node, caller, {}));
        }
        scanned += page->entries.size();
        page = page->eof ? nullptr : use_.pages.arrived(directory, page->entries.back().cookie);
    }
}

bool DirectoryPrefetcher::sweep(base::Time now) {
    for (; !listed_ahead_.empty() && listed_ahead_.front().made < now - kKeepGuesses;
         listed_ahead_.pop_front()) {
        if (!std::exchange(habits_[listed_ahead_.front().directory.get()].listed_ahead, false)) continue;
        --unopened_;
        confidence_.lower(2);
    }
    return !listed_ahead_.empty();
}

}  // namespace nfs
