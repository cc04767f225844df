// Getting state back after a server restart, an expired lease or a revocation (RFC 8881, sections 8.4, 8.5).

#include <algorithm>

#include "base/log.h"
#include "nfs/state/client.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr size_t kParallelReclaims = 16;
// The most recently used ones. Every call waits for recovery, and the next open can get another.
constexpr size_t kMaxReclaimedDelegations = 256;

template <class T>
std::vector<std::shared_ptr<T>> good_ones(AutoList<T>& list) {
    std::vector<std::shared_ptr<T>> found;
    for (T& state : list) {
        if (state.health == State::Health::good) found.push_back(state.shared_from_this());
    }
    return found;
}

}  // namespace

// Makes the COMPOUND's stateids usable. An open can be had again at any time; a lock cannot.
base::Task<base::Result<>> Client::repair(const Compound& compound) {
    for (const Compound::Use& use : compound.uses()) {
        if (use.lost()) co_return base::fail(EIO, "a lock on the file was lost");
    }
    for (const Compound::Use& use : compound.uses()) {
        if (use.state->health == State::Health::good || use.state->kind != State::Kind::open) continue;
        const auto open = std::static_pointer_cast<Open>(use.state);
        base::Result<> confirmed = co_await confirm(open, open->share_access, open->caller);
        if (!confirmed) co_return confirmed;
    }
    co_return base::Result<>{};
}

void Client::invalidate(State& state, const Stateid& refused) {
    if (state.health != State::Health::good || state.id.other != refused.other) return;  // replaced meanwhile
    if (state.kind == State::Kind::lock) return lose(static_cast<Lock&>(state));

    auto& open = static_cast<Open&>(state);
    const std::shared_ptr<Delegation> delegation = std::exchange(open.borrowed, nullptr);
    if (delegation) forget_delegation(delegation);
    open.health = State::Health::missing;
    releaser_.add({Op::free_stateid, {}, open.id, open.caller, open.epoch});
    for (const std::shared_ptr<Lock>& lock : good_ones(locks_)) {
        if (lock->open.get() == &open) lose(*lock);
    }
}

void Client::lose(Lock& lock) {
    if (std::exchange(lock.health, State::Health::lost) == State::Health::lost) return;
    ++monitor_.counters.locks_lost;
    base::log::error("a lock held by uid {} on {} was lost; I/O under it fails until it is released",
                     lock.open->caller.identity.uid(), config_.server);
    releaser_.add({Op::free_stateid, {}, lock.id, lock.open->caller, lock.epoch});
    observer_.lock_lost(lock.open->file);
}

base::Task<Answer> Client::call_to_recover(Compound& compound, const Caller& caller) {
    while (true) {
        Answer response = co_await session_.call(compound, caller, Session::Purpose::recovery);
        if (!response || response->status == Status::ok) co_return response;
        if (response->status != Status::delay) co_return fail(response->status);
        co_await base::sleep(50ms);
    }
}

// If the session ends meanwhile, the state is left as it is for the next recovery.
base::Task<> Client::reclaim(std::shared_ptr<Open> open) {
    OpenArguments arguments = open_arguments(*open, false);
    arguments.claim = OpenArguments::Claim::previous;
    Compound compound("OPEN");
    Opening opening{open, compound.putfh(open->file).open(arguments)};
    const Answer response = co_await call_to_recover(compound, open->caller);
    if (response) {
        adopt(opening, *response);
        give_back(opening.delegation);
    } else if (response.error().code != kInDoubt) {
        open->health = State::Health::missing;
    }
}

base::Task<> Client::reclaim(std::shared_ptr<Lock> lock) {
    // The earlier server may have executed a request that got no answer, and granted another what that gave
    // up.
    if (lock->asked && lock->ranges.is_yielded_by(*lock->asked)) lock->ranges.set(*lock->asked);
    if (lock->ranges.empty()) {
        lock->health = State::Health::missing;
        co_return;
    }
    if (lock->open->health != State::Health::good) co_return lose(*lock);
    uint64_t epoch = 0;
    const std::vector<LockRange> ranges = lock->ranges.list();
    for (const LockRange& range : ranges) {
        Compound compound("LOCK");
        compound.putfh(lock->open->file);
        const Asked<Stateid> locked = epoch == 0
                                          ? compound.first_lock(range, lock->open, lock->owner, false, true)
                                          : compound.lock(range, lock, false, true);
        const Answer response = co_await call_to_recover(compound, lock->open->caller);
        if (!response && response.error().code == kInDoubt) co_return;
        if (!response) {
            // What was reclaimed so far would be held for ever, since nobody unlocks a lost lock.
            Compound release("LOCKU");
            release.putfh(lock->open->file).locku(LockRange{}, lock);
            if (epoch != 0) static_cast<void>(co_await call_to_recover(release, lock->open->caller));
            co_return lose(*lock);
        }
        lock->id = *response[locked];
        epoch = response->epoch;
    }
    lock->epoch = epoch;
}

// `delegation` is the earlier server's. The file may have been changed there while nothing was served.
base::Task<> Client::reclaim(std::shared_ptr<Delegation> delegation) {
    Opening opening{std::make_shared<Open>(*this, delegation->caller, share::kRead)};
    opening.open->file = delegation->file;
    OpenArguments arguments = open_arguments(*opening.open, true);
    arguments.claim = OpenArguments::Claim::previous;
    arguments.held = DelegationType::read;
    Compound compound("OPEN");
    opening.result = compound.putfh(delegation->file).open(arguments);
    const auto attributes = compound.getattr({Attr::change});
    const Answer response = co_await session_.call(compound, delegation->caller, Session::Purpose::recovery);
    if (!response || !response->done(opening.result)) co_return;
    adopt(opening, *response);
    const bool kept = opening.delegation && response->status == Status::ok &&
                      observer_.delegation_reclaimed(opening.delegation, response[attributes]->stat.change);
    if (!kept) give_back(opening.delegation);
}

base::Task<base::Result<>> Client::recover() {
    const uint64_t epoch = session_.epoch();
    if (recovered_epoch_ == epoch) {
        callbacks_missed();
        co_return base::Result<>{};
    }
    std::vector<std::shared_ptr<Delegation>> recent;
    for (auto next = usable_delegations_.rbegin();
         next != usable_delegations_.rend() && recent.size() < kMaxReclaimedDelegations; ++next) {
        recent.push_back(delegations_.at(next->id.other));
    }
    // Files that were open under a delegation are reclaimed as opens.
    for (Open& open : opens_) {
        if (open.epoch != epoch) open.borrowed = nullptr;
    }
    while (!delegations_.empty()) {
        const std::shared_ptr<Delegation> delegation = delegations_.begin()->second;
        forget_delegation(delegation);
    }

    base::TaskGroup reclaims;
    const auto opens = good_ones(opens_);
    for (const auto& open : opens) {
        if (open->epoch != epoch) reclaims.spawn(reclaim(open));
        co_await reclaims.join(kParallelReclaims);
    }
    co_await reclaims.join();
    const auto locks = good_ones(locks_);
    for (const auto& lock : locks) {
        const bool open_settled = lock->open->epoch == epoch || lock->open->health != State::Health::good;
        if (lock->epoch != epoch && open_settled) reclaims.spawn(reclaim(lock));
        co_await reclaims.join(kParallelReclaims);
    }
    co_await reclaims.join();

    for (const auto& delegation : recent) {
        reclaims.spawn(reclaim(delegation));
        co_await reclaims.join(kParallelReclaims);
    }
    co_await reclaims.join();

    const auto behind = [epoch](const auto& state) {
        return state->health == State::Health::good && state->epoch != epoch;
    };
    if (session_.epoch() != epoch || std::any_of(opens.begin(), opens.end(), behind) ||
        std::any_of(locks.begin(), locks.end(), behind)) {
        co_return base::fail(kInDoubt, "recovery was interrupted");
    }
    Compound compound("RECLAIM_COMPLETE");
    compound.reclaim_complete();
    const Answer response = co_await call_to_recover(compound, session_.machine());
    if (!response && !failed_with(response, Status::complete_already)) co_return base::fail(response);
    if (std::exchange(recovered_epoch_, epoch) != 0) observer_.server_restarted();
    co_return base::Result<>{};
}

void Client::state_revoked() {
    if (!std::exchange(testing_, true)) tasks_.spawn(test_state());
}

// Asks the server which stateids it has revoked, and frees them so that it lowers its flag.
base::Task<> Client::test_state() {
    constexpr size_t kPerCall = 128;
    // The flag may stay up for state that this client never heard of.
    const base::Duration rest = tested_ + 200ms - base::now();
    if (rest > 0ms) co_await base::sleep(rest);

    std::vector<Stateid> ids;
    std::vector<std::shared_ptr<State>> states;
    for (const auto& lock : good_ones(locks_)) states.push_back(lock);
    for (const auto& open : good_ones(opens_)) {
        if (!open->borrowed) states.push_back(open);
    }
    ids.reserve(states.size() + delegations_.size());
    for (const auto& state : states) ids.push_back(state->id);
    for (const auto& [other, delegation] : delegations_) ids.push_back(delegation->id);

    const uint64_t epoch = session_.epoch();
    for (size_t first = 0; first < ids.size(); first += kPerCall) {
        const auto some = std::span(ids).subspan(first, std::min(kPerCall, ids.size() - first));
        Compound compound("TEST_STATEID");
        const auto statuses = compound.test_stateid(some);
        const Answer response = co_await call(compound, session_.machine());
        if (!response || response->epoch != epoch || response[statuses]->size() != some.size()) {
            callbacks_missed();
            break;
        }
        for (size_t index = first; index < first + some.size(); ++index) {
            if ((*response[statuses])[index - first] == Status::ok) continue;
            if (index < states.size()) {
                invalidate(*states[index], ids[index]);
            } else if (const auto found = delegations_.find(ids[index].other); found != delegations_.end()) {
                const std::shared_ptr<Delegation> delegation = found->second;
                forget_delegation(delegation);
                releaser_.add({Op::free_stateid, {}, delegation->id, delegation->caller, epoch});
            }
        }
    }
    releaser_.flush();
    tested_ = base::now();
    testing_ = false;
}

}  // namespace nfs
