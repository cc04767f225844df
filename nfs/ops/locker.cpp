#include "nfs/ops/locker.h"

#include "base/backoff.h"

namespace nfs {

using namespace std::chrono_literals;

// A program that has closed a file takes its locks to be gone, while they may still be on their way.
base::Task<> Locker::await_releases(const Node& node, const Caller& caller) {
    Turns::Turn turn(releases_, Turns::Kind::shared, &node);
    co_await turn.wait(caller);
}

Outcome<LockConflict> Locker::test(const FileAccess& file, const Caller& caller, const LockRequest& request) {
    Node& node = *file.node;
    co_await await_releases(node, caller);
    const std::shared_ptr<Lock> own = use_.locks.find(node, request.owner);
    Compound compound("LOCKT");
    const auto asked =
        compound.putfh(node.handle()).rest_may_fail().lockt(request.range, own ? own->owner : 0);
    const Answer response = co_await use_.calls.call(node, compound, caller);
    if (!response) co_return base::fail(response);
    const LockRange* conflict = response[asked];
    if (conflict == nullptr) co_return fail(response->status);
    if (conflict->type == LockType::none) co_return LockConflict{};
    co_return LockConflict{*conflict, use_.locks.holder(node, request.owner, *conflict)};
}

Outcome<> Locker::try_lock(const FileAccess& file, const Caller& caller, const LockRequest& request) {
    co_await await_releases(*file.node, caller);
    const std::shared_ptr<Lock> lock = use_.locks.obtain(file, request.owner, caller.party);
    ++lock->users;
    // All of an owner's locks on a file go under one open, which may need more access for this one.
    const uint32_t access = request.range.type == LockType::write ? share::kWrite : share::kRead;
    base::Result<> outcome = co_await use_.client.confirm(lock->open, access, caller);
    if (outcome) {
        outcome = co_await use_.client.lock(lock, caller, request.range, request.wait);
    } else if (outcome.error().code == EACCES || outcome.error().code == EROFS) {
        outcome = base::fail(EBADF);
    }
    --lock->users;
    use_.locks.tidy(*file.node, request.owner);
    co_return outcome;
}

Outcome<> Locker::await_lock(const FileAccess& file, const Caller& caller, const LockRequest& request,
                             const std::stop_token& interrupt) {
    // flock(2) gives up the old lock first, or two readers that both upgrade would wait for ever.
    if (request.owner.whole_file && request.range.type == LockType::write &&
        use_.locks.find(*file.node, request.owner)) {
        const base::Result<> upgraded = co_await try_lock(file, caller, request);
        if (upgraded) co_return upgraded;
        co_await unlock(*file.node, caller, request.owner, request.range);
    }
    const auto listed = waiters_.emplace(file.node.get(), Waiter{});
    Waiter& waiter = listed->second;
    base::Result<> outcome;
    {
        const std::stop_callback on_interrupt(interrupt, [&waiter] { waiter.wake.notify_all(); });
        // CB_NOTIFY_LOCK is only a hint, so a waiter also polls.
        for (base::Backoff backoff(20ms, 1s);;) {
            waiter.woken = false;
            outcome = co_await try_lock(file, caller, request);
            if (!failed_with(outcome, Status::denied)) break;
            const base::Time next_poll = base::now() + backoff.next();
            if (!interrupt.stop_requested() && !waiter.woken)
                co_await use_.monitor.wait(waiter.wake, caller, Reason::lock, next_poll);
            if (!interrupt.stop_requested()) continue;
            outcome = base::fail(EINTR);
            break;
        }
    }
    waiters_.erase(listed);
    co_return outcome;
}

Outcome<> Locker::lock(const FileAccess& file, const Caller& caller, const LockRequest& request,
                       const std::stop_token& interrupt) {
    Node& node = *file.node;
    co_await use_.writer.flush(node, caller);
    base::Result<> outcome;
    if (request.wait) {
        outcome = co_await await_lock(file, caller, request, interrupt);
    } else {
        outcome = co_await try_lock(file, caller, request);
    }
    if (!outcome) co_return outcome;
    if (request.range.type == LockType::read) wake(node);  // it may have replaced a write lock
    if (!use_.nodes.delegated(node, base::now())) {
        use_.nodes.invalidate(node);
        // The lock is held whatever comes of this, and without it the attributes stay expired.
        co_await use_.calls.refresh(node, caller);
    }
    co_await use_.events.data_dropped(node, caller);
    co_return outcome;
}

Outcome<> Locker::unlock(const Node& node, const Caller& caller, LockOwner owner, LockRange range) {
    const std::shared_ptr<Lock> lock = use_.locks.find(node, owner);
    if (!lock) co_return base::Result<>{};
    ++lock->users;
    co_await use_.writer.flush(node, caller);
    const base::Result<> outcome = co_await use_.client.unlock(lock, caller, range);
    --lock->users;
    use_.locks.tidy(node, owner);
    wake(node);
    co_return outcome;
}

base::Task<> Locker::release(const FileAccess& file) {
    const std::vector<LockOwner> owners = use_.locks.taken_through(file);
    if (owners.empty()) co_return;
    const Turns::Turn turn(releases_, Turns::Kind::exclusive, file.node.get());
    const LockRange everything;
    for (const LockOwner& owner : owners) {
        const base::Result<> outcome = co_await unlock(*file.node, file.opener, owner, everything);
        const std::shared_ptr<Lock> left = use_.locks.find(*file.node, owner);
        if (outcome || !left) continue;
        // On a soft mount that can time out, and nobody is left to try again.
        use_.locks.erase(*file.node, owner);
        use_.chores.spawn(keep_unlocking(left, file.opener));
    }
}

base::Task<> Locker::keep_unlocking(std::shared_ptr<Lock> lock, Caller caller) {
    const LockRange everything;
    while (!use_.client.session().aborted() && !use_.chores.stopping()) {
        const base::Result<> outcome = co_await use_.client.unlock(lock, caller, everything);
        if (outcome || outcome.error().status != 0) break;
        co_await base::sleep(200ms);
    }
}

void Locker::wake(const Node& node) {
    for (auto [next, end] = waiters_.equal_range(&node); next != end; ++next) {
        next->second.woken = true;
        next->second.wake.notify_all();
    }
}

}  // namespace nfs
