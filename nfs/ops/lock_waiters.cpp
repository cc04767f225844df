#include "nfs/ops/lock_waiters.h"

#include <algorithm>

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr base::Duration kLongestPoll = 1s;           // CB_NOTIFY_LOCK is only a hint
constexpr base::Duration kOldestWaitersPoll = 250ms;  // of a server that sends none
constexpr base::Duration kBreak = kOldestWaitersPoll + 50ms;
constexpr base::Duration kTimeBetweenBreaks = 2s;

}  // namespace

LockWaiters::Waiter::Waiter(LockWaiters& all, const Node& node, const Lock& lock, const LockRange& range)
    : all_(all), node_(node), lock_(lock), range_(range), backoff_(20ms, kLongestPoll) {
    all_.files_[&node].waiters.push_back(this);
}

// One that has got its lock leaves the file's record to its release.
LockWaiters::Waiter::~Waiter() {
    File& file = all_.files_.at(&node_);
    file.waiters.remove(this);
    if (file.waiters.empty() && (lock_.ranges.empty() || !file.passed_round)) all_.files_.erase(&node_);
}

base::Task<> LockWaiters::Waiter::await_turn(const Caller& caller) {
    const File& file = all_.files_.at(&node_);
    if (!woken_) {
        base::Duration pause = backoff_.next();
        if (!all_.server_notifies_ && file.waiters.front() == this)
            pause = std::min(pause, kOldestWaitersPoll);
        const base::Time next_poll = base::now() + pause;
        co_await all_.monitor_.wait(changed_, caller, Reason::lock, next_poll);
    }
    // One that holds other bytes would keep those from everyone meanwhile.
    while (!interrupted_ && base::now() < file.break_ends && wants(file.left_alone) && lock_.ranges.empty())
        co_await all_.monitor_.wait(changed_, caller, Reason::lock, file.break_ends);
    woken_ = interrupted_;
}

void LockWaiters::Waiter::interrupt() {
    interrupted_ = true;
    wake();
}

void LockWaiters::Waiter::wake() {
    woken_ = true;
    changed_.notify_all();
}

void LockWaiters::note_released(const Node& node, const LockRange& range) {
    const auto found = files_.find(&node);
    if (found == files_.end()) return;
    File& file = found->second;
    if (file.waiters.empty()) {
        files_.erase(found);
        return;
    }
    if (server_notifies_) return;

    bool wanted = false;
    for (Waiter* waiter : file.waiters) {
        if (!waiter->wants(range)) continue;
        waiter->wake();
        wanted = true;
    }
    if (!wanted || range.type != LockType::none) return;
    const base::Time now = base::now();
    if (!file.passed_round) file.passed_round = now;
    if (now - *file.passed_round < kTimeBetweenBreaks) return;
    file.passed_round.reset();
    file.break_ends = now + kBreak;
    file.left_alone = range;
}

// The turn of an owner that no longer waits goes to all who do.
void LockWaiters::notify(const Node& node, uint64_t owner) {
    server_notifies_ = true;
    const auto found = files_.find(&node);
    if (found == files_.end()) return;
    const std::list<Waiter*>& waiters = found->second.waiters;
    const auto is_named = [owner](const Waiter* waiter) { return waiter->lock_.owner == owner; };
    const bool known = std::any_of(waiters.begin(), waiters.end(), is_named);
    for (Waiter* waiter : waiters) {
        if (!known || is_named(waiter)) waiter->wake();
    }
}

}  // namespace nfs
