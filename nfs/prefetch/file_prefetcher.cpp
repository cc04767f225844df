#include "nfs/prefetch/file_prefetcher.h"

#include <algorithm>
#include <numeric>

namespace nfs {

namespace {

constexpr uint64_t kMaxFileSize = 1 << 20;  // larger files are left to read-ahead
constexpr size_t kReadsBeforeGuessing = 3;
constexpr size_t kShuffledShare = 64;  // of a directory's files, before the others are fetched in any order
constexpr size_t kMaxFilesAhead = 64;  // ahead of a reader that goes in order
constexpr size_t kMaxSkip = 8;         // files that such a reader may leave out
constexpr size_t kMaxQueued = 256;
constexpr size_t kMaxPlans = 64;
constexpr size_t kMaxPlanNames = 131072;  // of all plans together
constexpr unsigned kMaxOnWire = 16;       // files
constexpr std::chrono::seconds kRecently{5};

// What one read pays for: 16 files, down to 4 in a directory of 8,192. In a large one most guesses wait long
// for their use, or never have it.
size_t files_per_read(size_t files) {
    return std::clamp<size_t>(32768 / files, 4, 16);
}

}  // namespace

FilePrefetcher::FilePrefetcher(Uses uses) : use_(uses) {
    use_.events.add(*this);
    use_.chores.add([this](base::Time now) { return sweep(now); });
}

FilePrefetcher::Stage FilePrefetcher::stage_of(const Node& node) const {
    const auto found = histories_.find(&node);
    return found == histories_.end() ? Stage::none : found->second.stage;
}

base::Task<> FilePrefetcher::note_open(NodeRef node, const Caller& caller, OpenMode mode) {
    if (!node || !node->is_regular()) co_return;
    while (stage_of(*node) == Stage::fetching) co_await use_.monitor.wait(arrived_, caller, Reason::server);
    if (mode.only_reads() && !mode.direct) note_read(*node, caller);
}

void FilePrefetcher::note_read(Node& node, const Caller& caller) {
    History& history = histories_[&node];
    const bool hit = std::exchange(history.stage, Stage::none) == Stage::held;
    if (hit) {
        --held_;
        ++use_.monitor.counters.prefetched_files_used;
        confidence_.raise();
    }
    // Reading a file again says nothing about the others, unless it has cost a call again.
    const base::Time now = base::now();
    const base::Time before = std::exchange(history.last_opened, now);
    const bool again =
        !hit && before != base::Time{} && (use_.nodes.delegated(node, now) || now - before < kRecently);
    if (again || !use_.config.prefetch || !use_.config.delegations || node.name() == nullptr ||
        node.stat().size > kMaxFileSize || confidence_.paused()) {
        return;
    }
    Node& directory = *node.parent();
    const std::shared_ptr<Plan> plan = plan_for(directory, caller.identity.uid());
    ++plan->reads;
    if (plan->loading || plan->reads < (confidence_.high() ? 1 : kReadsBeforeGuessing)) return;
    if (!plan->names.empty()) return follow(*plan, directory, node.name()->text(), caller);

    if (use_.directories.worth_listing(directory, plan->reads + kReadsBeforeGuessing)) {
        use_.chores.spawn(load(plan, directory.shared_from_this(), caller, std::string(node.name()->text())));
    }
}

std::shared_ptr<FilePrefetcher::Plan> FilePrefetcher::plan_for(Node& directory, uint32_t uid) {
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

base::Task<> FilePrefetcher::load(std::shared_ptr<Plan> plan, NodeRef directory, Caller caller,
                                  std::string text) {
    plan->loading = true;
    std::vector<std::string> names;
    Listings::Request request;
    size_t fetched = 0;
    for (size_t seen = 0; seen < kMaxPlanNames && !use_.chores.stopping();) {
        const bool cached = use_.pages.arrived(*directory, request.cookie) != nullptr;
        if (!cached && fetched > plan->reads * kShuffledShare * 2) {
            plan->loading = false;  // a later read tries again, and pays for more
            co_return;
        }
        const base::Result<PagePtr> page = co_await use_.listings.page(directory, caller, request);
        if (!page) co_return;  // and stays loading: this reader cannot list it
        for (const Listed& entry : (*page)->entries) {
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
    follow(*plan, *directory, text, caller);
}

void FilePrefetcher::follow(Plan& plan, Node& directory, std::string_view text, const Caller& caller) {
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
        while (order->ahead < until && guess(directory, plan.names[order->entries[order->ahead]], caller)) {
            ++order->ahead;
        }
    }
    // What does not fit the budget would expire before a shuffled reader came to it.
    const bool shuffled =
        !in_order && plan.reads >= plan.names.size() / kShuffledShare && plan.names.size() <= 4 * max_held();
    const size_t paid = std::min(plan.names.size(), plan.reads * files_per_read(plan.names.size()));
    for (; shuffled && plan.swept < paid; ++plan.swept) {
        if (!guess(directory, plan.names[plan.swept], caller)) break;
    }
    pump();
}

// Queues a file, unless there is no point. False if there is no room.
bool FilePrefetcher::guess(Node& directory, std::string_view text, const Caller& caller) {
    if (queued_.size() >= kMaxQueued || held_ >= max_held()) return false;
    const Name* name = Names::find(directory, text);
    if (name == nullptr || !name->node()) {
        use_.directories.note_miss(directory, caller);  // it was listed without attributes
        return true;
    }
    Node& node = *name->node();
    const base::Time now = base::now();
    if (!node.is_regular() || node.name() != name || node.stat().size > kMaxFileSize ||
        use_.nodes.delegated(node, now))
        return true;
    History& history = histories_[&node];
    if (history.stage != Stage::none || use_.files.is_open(node) ||
        (history.last_opened != base::Time{} && now - history.last_opened < kRecently))
        return true;
    history.stage = Stage::queued;
    queued_.push_back({name->node(), caller, now});
    return true;
}

void FilePrefetcher::pump() {
    while (!queued_.empty() && on_wire_ < kMaxOnWire) {
        // A third of the budget stays with read-ahead.
        if (use_.blocks.room() < use_.pool.capacity() / 8 + bytes_on_wire_) break;
        Guess next = std::move(queued_.front());
        queued_.pop_front();
        History& history = histories_[next.node.get()];
        if (history.stage != Stage::queued) continue;  // the reader came first
        history.stage = Stage::none;
        if (!confidence_.paused() && !use_.chores.stopping()) use_.chores.spawn(fetch(std::move(next)));
    }
}

base::Task<> FilePrefetcher::fetch(Guess guess) {
    History& history = histories_[guess.node.get()];
    const uint64_t size = guess.node->stat().size;
    history.stage = Stage::fetching;
    ++on_wire_;
    bytes_on_wire_ += size;
    ++use_.monitor.counters.prefetched_files;
    const bool delegated = co_await use_.opener.fetch_ahead(guess.node, guess.caller);
    --on_wire_;
    bytes_on_wire_ -= size;
    // Without a delegation the open costs a call anyway, and the data could have come with that.
    if (!delegated) confidence_.lower(4);
    history.stage = Stage::held;
    arrived_.notify_all();
    ++held_;
    guess.made = base::now();
    fetched_.push_back(std::move(guess));
    while (!fetched_.empty() && stage_of(*fetched_.front().node) != Stage::held) fetched_.pop_front();
    use_.chores.schedule_sweep();
    co_await base::yield();  // a call that fails at once must not recurse
    pump();
}

void FilePrefetcher::note_recalled(const Node& node) {
    if (stage_of(node) == Stage::held) confidence_.lower(16);
}

bool FilePrefetcher::sweep(base::Time now) {
    const base::Time fetched_before = now - kKeepGuesses;
    for (; !fetched_.empty() && fetched_.front().made < fetched_before; fetched_.pop_front()) {
        const Node& node = *fetched_.front().node;
        History& history = histories_[&node];
        if (history.stage != Stage::held) continue;
        history.stage = Stage::none;
        --held_;
        use_.blocks.drop(node);
        use_.client.give_back(node.delegation());
        confidence_.lower(1);
    }
    for (; !queued_.empty() && queued_.front().made < fetched_before; queued_.pop_front()) {
        History& history = histories_[queued_.front().node.get()];
        if (history.stage == Stage::queued) history.stage = Stage::none;
    }
    while (!plans_.empty() && plans_.back()->used < fetched_before) plans_.pop_back();
    return !fetched_.empty() || !queued_.empty() || !plans_.empty();
}

}  // namespace nfs
