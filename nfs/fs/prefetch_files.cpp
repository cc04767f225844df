#include <algorithm>
#include <numeric>

#include "nfs/fs/file_system.h"

namespace nfs {

namespace {

constexpr uint64_t kMaxFileSize = 1 << 20;
constexpr size_t kReadsBeforeGuessing = 3;
constexpr size_t kShuffledShare = 64;  // of a directory's files, before the others are fetched

constexpr size_t kMaxFilesAhead = 64;  // ahead of a reader that goes in order
constexpr size_t kMaxSkip = 8;         // files that such a reader may leave out
constexpr size_t kMaxHeld = Client::kMaxDelegations / 2;
constexpr size_t kMaxQueued = 256;
constexpr size_t kMaxPlans = 64;
constexpr size_t kMaxPlanNames = 131072;  // of all plans together
constexpr unsigned kMaxOnWire = 16;
constexpr std::chrono::seconds kRecently{5};

// What one read pays for. In a large directory most guesses wait long for their use, or never have it.
size_t files_per_read(size_t files) {
    return std::clamp<size_t>(32768 / files, 4, 16);
}

}  // namespace

void Prefetcher::note_read(Node& node, const Caller& caller) {
    File& file = node.file();
    const bool hit = std::exchange(file.prefetch, File::Prefetch::no) == File::Prefetch::held;
    if (hit) {
        --held_;
        ++fs_.stats.counters.prefetched_files_used;
        files_.raise();
    }
    // Reading a file again says nothing about the others, unless it has cost a call again.
    const base::Time now = base::now();
    const base::Time before = std::exchange(file.last_opened, now);
    const bool again =
        !hit && before != base::Time{} && (fs_.nodes.delegated(node, now) || now - before < kRecently);
    if (again || !fs_.config.prefetch || !fs_.config.delegations || node.name == nullptr ||
        node.stat.size > kMaxFileSize || files_.paused()) {
        return;
    }
    Node& directory = *node.parent();
    const std::shared_ptr<Plan> plan = plan_for(directory, caller.credentials->uid);
    ++plan->reads;
    if (plan->loading || plan->reads < (files_.high() ? 1 : kReadsBeforeGuessing)) return;
    if (!plan->names.empty()) return follow(*plan, directory, node.name->text, caller.credentials);

    // A directory that the reader has not listed is listed only once enough of it has been read.
    const bool listed = directory.directory().was_opened();
    if (listed || plan->reads + kReadsBeforeGuessing >= 2 * accesses_before_listing(directory)) {
        fs_.tasks.spawn(
            load(plan, directory.shared_from_this(), caller.credentials, std::string(node.name->text)));
    }
}

std::shared_ptr<Prefetcher::Plan> Prefetcher::plan_for(Node& directory, uint32_t uid) {
    const auto found = std::find_if(plans_.begin(), plans_.end(), [&](const std::shared_ptr<Plan>& plan) {
        return plan->uid == uid && plan->directory.lock().get() == &directory;
    });
    if (found != plans_.end()) {
        plans_.splice(plans_.begin(), plans_, found);
    } else {
        if (plans_.size() == kMaxPlans) plans_.pop_back();
        plans_.push_front(std::make_shared<Plan>(Plan{directory.weak_from_this(), uid}));
    }
    plans_.front()->used = base::now();
    return plans_.front();
}

base::Task<> Prefetcher::load(std::shared_ptr<Plan> plan, NodePtr directory, Credentials credentials,
                              std::string text) {
    plan->loading = true;
    std::vector<std::string> names;
    Listings::Request request{.max_bytes = Listings::kFirstPageBytes};
    size_t fetched = 0;
    for (size_t seen = 0; seen < kMaxPlanNames && !fs_.stopping;) {
        const bool cached = Listings::cached(*directory, request.cookie) != nullptr;
        if (!cached && fetched > plan->reads * kShuffledShare * 2) {
            plan->loading = false;  // a later read tries again, and pays for more
            co_return;
        }
        const base::Result<PagePtr> page = co_await fs_.listings.page(directory, credentials, request);
        if (!page) co_return;  // and stays loading: this reader cannot list it
        for (const Page::Entry& entry : (*page)->entries) {
            if (entry.type == FileType::regular) names.push_back(entry.name);
        }
        if ((*page)->eof) break;
        seen += (*page)->entries.size();
        if (!cached) fetched += (*page)->entries.size();
        request = {(*page)->entries.back().cookie, (*page)->verifier, true, {}, Listings::kPageBytes};
    }
    if (names.empty()) co_return;
    plan->loading = false;
    plan->names = std::move(names);

    std::vector<uint32_t> identity(plan->names.size());
    std::iota(identity.begin(), identity.end(), 0);
    plan->listed = plan->sorted = {identity, identity};
    std::vector<uint32_t>& sorted = plan->sorted.entries;
    std::sort(sorted.begin(), sorted.end(),
              [&](uint32_t a, uint32_t b) { return plan->names[a] < plan->names[b]; });
    for (uint32_t rank = 0; rank < sorted.size(); ++rank) plan->sorted.rank[sorted[rank]] = rank;

    size_t total = 0;
    plans_.remove_if(
        [&](const auto& other) { return (total += other->names.size()) > kMaxPlanNames && other != plan; });
    follow(*plan, *directory, text, credentials);
}

void Prefetcher::follow(Plan& plan, Node& directory, std::string_view text, const Credentials& credentials) {
    const std::vector<uint32_t>& sorted = plan.sorted.entries;
    const auto found = std::partition_point(sorted.begin(), sorted.end(),
                                            [&](uint32_t at) { return plan.names[at] < text; });
    bool in_order = false;
    for (Order* order : {&plan.listed, &plan.sorted}) {
        if (found == sorted.end() || plan.names[*found] != text) break;
        const size_t rank = order->rank[*found];
        order->run = rank > order->last && rank <= order->last + kMaxSkip ? order->run + 1 : 0;
        order->last = rank;
        if (order->run < 2 || in_order) continue;
        in_order = true;
        const size_t until = std::min(plan.names.size(), rank + 1 + std::min(kMaxFilesAhead, order->run * 4));
        if (order->ahead <= rank || order->ahead > until) order->ahead = rank + 1;
        while (order->ahead < until &&
               guess(directory, plan.names[order->entries[order->ahead]], credentials)) {
            ++order->ahead;
        }
    }
    // What does not fit the budget would expire before a shuffled reader came to it.
    const bool shuffled =
        !in_order && plan.reads >= plan.names.size() / kShuffledShare && plan.names.size() <= 4 * kMaxHeld;
    const size_t paid = std::min(plan.names.size(), plan.reads * files_per_read(plan.names.size()));
    for (; shuffled && plan.swept < paid; ++plan.swept) {
        if (!guess(directory, plan.names[plan.swept], credentials)) break;
    }
    pump();
}

// Queues a file, unless there is no point. False if there is no room.
bool Prefetcher::guess(Node& directory, std::string_view text, const Credentials& credentials) {
    if (queued_.size() >= kMaxQueued || held_ >= kMaxHeld) return false;
    const Name* name = Names::find(directory, text);
    if (name == nullptr || !name->node) {
        note_miss(directory, {credentials});  // it was listed without attributes
        return true;
    }
    Node& node = *name->node;
    const base::Time now = base::now();
    if (!node.is_regular() || node.name != name || node.stat.size > kMaxFileSize ||
        fs_.nodes.delegated(node, now))
        return true;
    File& file = node.file();
    if (file.prefetch != File::Prefetch::no || !file.handles.empty() || now - file.last_opened < kRecently)
        return true;
    file.prefetch = File::Prefetch::queued;
    queued_.push_back({name->node, credentials, now});
    return true;
}

void Prefetcher::pump() {
    while (!queued_.empty() && on_wire_ < kMaxOnWire) {
        // A third of the budget stays with read-ahead.
        if (fs_.reader.room() < fs_.pool.capacity() / 8 + bytes_on_wire_) break;
        Guess next = std::move(queued_.front());
        queued_.pop_front();
        File& file = next.node->file();
        if (file.prefetch != File::Prefetch::queued) continue;  // the reader came first
        file.prefetch = File::Prefetch::no;
        if (!files_.paused() && !fs_.stopping) fs_.tasks.spawn(fetch(std::move(next)));
    }
}

base::Task<> Prefetcher::fetch(Guess guess) {
    File& file = guess.node->file();
    const uint64_t size = guess.node->stat.size;
    file.prefetch = File::Prefetch::fetching;
    ++on_wire_;
    bytes_on_wire_ += size;
    ++fs_.stats.counters.prefetched_files;
    const bool delegated = co_await fs_.opener.fetch_ahead(guess.node, guess.credentials);
    --on_wire_;
    bytes_on_wire_ -= size;
    // Without a delegation the open costs a call anyway, and the data could have come with that.
    if (!delegated) files_.lower(4);
    file.prefetch = File::Prefetch::held;
    file.changed.notify_all();
    ++held_;
    guess.made = base::now();
    fetched_.push_back(std::move(guess));
    while (!fetched_.empty() && fetched_.front().node->file().prefetch != File::Prefetch::held)
        fetched_.pop_front();
    fs_.schedule_sweep();
    co_await base::yield();  // a call that fails at once must not recurse
    pump();
}

void Prefetcher::note_recalled(Node& node) {
    if (node.file_if_any() != nullptr && node.file().prefetch == File::Prefetch::held) files_.lower(16);
}

bool Prefetcher::sweep(base::Time fetched_before) {
    for (; !fetched_.empty() && fetched_.front().made < fetched_before; fetched_.pop_front()) {
        File& file = fetched_.front().node->file();
        if (file.prefetch != File::Prefetch::held) continue;
        file.prefetch = File::Prefetch::no;
        --held_;
        Reader::drop(file);
        fs_.client.give_back(file.delegation);
        files_.lower(1);
    }
    for (; !queued_.empty() && queued_.front().made < fetched_before; queued_.pop_front()) {
        File& file = queued_.front().node->file();
        if (file.prefetch == File::Prefetch::queued) file.prefetch = File::Prefetch::no;
    }
    for (; !listed_ahead_.empty() && listed_ahead_.front().made < fetched_before; listed_ahead_.pop_front()) {
        if (!std::exchange(listed_ahead_.front().node->directory().listed_ahead, false)) continue;
        --unopened_listings_;
        directories_.lower(2);
    }
    while (!plans_.empty() && plans_.back()->used < fetched_before) plans_.pop_back();
    return !fetched_.empty() || !queued_.empty() || !listed_ahead_.empty() || !plans_.empty();
}

}  // namespace nfs
