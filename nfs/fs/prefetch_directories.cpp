#include <algorithm>

#include "nfs/fs/file_system.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr size_t kEntriesPerAccess = 128;  // what one lookup pays for
constexpr size_t kMissesBeforeListing = 3;
constexpr size_t kListedEntryBytes = 256;
constexpr size_t kSubdirectoriesAhead = 4;  // at each level of a walk
constexpr size_t kMaxUnopenedListings = 64;

}  // namespace

void Prefetcher::Confidence::lower(int amount) {
    score_ -= amount;
    if (score_ > -kMost) return;
    score_ = 0;
    paused_until_ = base::now() + 30s;
}

// Listing ten entries costs about as much as one lookup. A small directory is listed on a hunch, and so is
// one that a program has read the names of. Otherwise, the larger it is, the more a wrong guess loses, so the
// more of it must have been asked for: up to an eighth.
size_t Prefetcher::accesses_before_listing(Node& directory) {
    constexpr size_t kBytesPerEntry = 24;  // of a directory's size, on the common file systems
    const size_t entries = std::min(directory.stat.size / kBytesPerEntry, Names::kMaxNames / 2);
    const size_t caution = directory.directory().was_opened() ? 1 : std::clamp<size_t>(entries / 1024, 1, 32);
    return std::max(kMissesBeforeListing, entries * caution / 256);
}

void Prefetcher::note_hit(Node& directory) {
    Directory& state = directory.directory();
    if (state.listing || state.listing_cookie != 0) state.listing_credit += kEntriesPerAccess;
}

void Prefetcher::note_miss(Node& directory, const Caller& caller) {
    Directory& state = directory.directory();
    const base::Time now = base::now();
    // Misses further apart than this would find a listing's attributes expired.
    if (now - std::exchange(state.last_miss, now) > fs_.config.acregmin)
        state.listing_credit = state.listing_cookie = state.misses = 0;
    if (state.listing) return note_hit(directory);
    if (!fs_.config.prefetch || !fs_.config.readdir_plus || fs_.config.lookup_cache == LookupCache::none)
        return;

    if (++state.misses < accesses_before_listing(directory) && state.listing_cookie == 0) return;
    state.listing_credit += std::exchange(state.misses, 0) * kEntriesPerAccess;
    state.listing = true;
    fs_.tasks.spawn(list_for_attributes(directory.shared_from_this(), caller.credentials));
}

// Lists the directory for as long as accesses to it pay. Pages whose attributes are fresh cost nothing.
base::Task<> Prefetcher::list_for_attributes(NodePtr directory, Credentials credentials) {
    Directory& state = directory->directory();
    Listings::Request request{std::exchange(state.listing_cookie, 0), state.listing_verifier};
    if (request.cookie == 0) request.verifier = {};
    for (size_t listed = 0; state.listing_credit > 0 && listed < Names::kMaxNames / 2 && !fs_.stopping;) {
        const base::Time now = base::now();
        request.not_before = now - fs_.config.acregmin;
        request.max_bytes =
            std::clamp<size_t>(state.listing_credit * kListedEntryBytes, 16 << 10, Listings::kPageBytes);
        const base::Result<PagePtr> page = co_await fs_.listings.page(directory, credentials, request);
        if (!page) break;
        if ((*page)->as_of >= now) {
            ++fs_.stats.counters.prefetched_listings;
            state.listing_credit -= std::min(state.listing_credit, (*page)->entries.size());
        }
        if ((*page)->eof) break;
        listed += (*page)->entries.size();
        request.cookie = (*page)->entries.back().cookie;
        request.verifier = (*page)->verifier;
        state.changed.notify_all();
        co_await base::yield();  // those who waited pay for the next page
        if (state.listing_credit > 0) continue;
        state.listing_cookie = request.cookie;
        state.listing_verifier = request.verifier;
    }
    state.listing = false;
    state.listing_credit = 0;
    state.changed.notify_all();
}

void Prefetcher::note_opened(const NodePtr& directory, const Caller& caller) {
    Directory& state = directory->directory();
    const base::Time now = base::now();
    state.opened = now;
    if (std::exchange(state.listed_ahead, false)) {
        --unopened_listings_;
        directories_.raise();
    }
    // Opening a directory soon after its parent is how a walk looks.
    Node* parent = directory->parent();
    if (!fs_.config.prefetch || parent == nullptr || now - parent->directory().opened > 5s ||
        directories_.paused())
        return;
    parent->directory().opened = now;
    list_subdirectories(*parent, directory->name->text, caller.credentials);
    list_subdirectories(*directory, "", caller.credentials);
}

// Lists the first few subdirectories that follow the name `after`, or that come first.
void Prefetcher::list_subdirectories(Node& directory, std::string_view after,
                                     const Credentials& credentials) {
    constexpr size_t kMaxScanned = 2048;
    size_t scanned = 0;
    size_t wanted = kSubdirectoriesAhead;
    for (PagePtr page = Listings::cached(directory, 0); page && scanned < kMaxScanned;) {
        for (const Page::Entry& entry : page->entries) {
            if (entry.type != FileType::directory) continue;
            if (!after.empty()) {
                if (entry.name == after) after = {};
                continue;
            }
            if (wanted-- == 0 || unopened_listings_ >= kMaxUnopenedListings) return;
            const Name* name = Names::find(directory, entry.name);
            if (name == nullptr || !name->node || !name->node->is_directory()) continue;
            Directory& state = name->node->directory();
            if (!state.pages.empty() || state.listed_ahead || state.was_opened()) continue;
            state.listed_ahead = true;
            ++unopened_listings_;
            ++fs_.stats.counters.prefetched_listings;
            listed_ahead_.push_back({name->node, nullptr, base::now()});
            fs_.tasks.spawn(
                fs_.listings.page(name->node, credentials, {.max_bytes = Listings::kFirstPageBytes}));
        }
        scanned += page->entries.size();
        page = page->eof ? nullptr : Listings::cached(directory, page->entries.back().cookie);
    }
}

}  // namespace nfs
