#include "nfs/ops/locker.h"

#include "base/backoff.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

// Asks until `conflicts` is false of the answer, or `patience` has passed since the first one.
template <class T, class Ask, class Conflicts>
Outcome<T> patiently(Monitor& monitor, const Caller& caller, base::Duration patience, const Ask& ask,
                     const Conflicts& conflicts) {
    base::Result<T> answer = co_await ask();
    const base::Time deadline = base::now() + patience;
    for (base::Backoff backoff(2ms, 20ms); conflicts(answer) && base::now() < deadline;) {
        const base::Duration pause = std::min<base::Duration>(backoff.next(), deadline - base::now());
        co_await monitor.sleep(pause, caller, Reason::lock);
        answer = co_await ask();
    }
    co_return answer;
}

bool is_denied(const base::Result<>& outcome) {
    return failed_with(outcome, Status::denied);
}

}  // namespace

// A program that has closed a file takes its locks to be gone, while they may still be on their way.
base::Task<> Locker::await_releases(const Node& node, const Caller& caller) {
    Turns::Turn turn(releases_, Turns::Kind::shared, &node);
    co_await turn.wait(caller);
}

Outcome<LockConflict> Locker::test(const FileAccess& file, const Caller& caller, const LockRequest& request) {
    const auto ask = [&] { return try_test(file, caller, request); };
    const auto conflicts = [](const base::Result<LockConflict>& found) {
        return found && found->range.type != LockType::none;
    };
    co_return co_await patiently<LockConflict>(use_.monitor, caller, request.patience, ask, conflicts);
}

Outcome<LockConflict> Locker::try_test(const FileAccess& file, const Caller& caller,
                                       const LockRequest& request) {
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
        LockRequest at_once = request;
        at_once.wait = false;
        const base::Result<> upgraded = co_await try_lock(file, caller, at_once);
        if (upgraded) co_return upgraded;
        co_await unlock(*file.node, caller, request.owner, request.range);
    }
    // The server queues a waiter under its lock-owner, so that must stay the same from one LOCK to the next.
    const std::shared_ptr<Lock> lock = use_.locks.obtain(file, request.owner, caller.party);
    ++lock->users;
    const base::Result<> outcome = co_await poll(*lock, file, caller, request, interrupt);
    --lock->users;
    use_.locks.tidy(*file.node, request.owner);
    co_return outcome;
}

Outcome<> Locker::poll(const Lock& lock, const FileAccess& file, const Caller& caller, LockRequest request,
                       const std::stop_token& interrupt) {
    LockWaiters::Waiter waiter(waiters_, *file.node, lock, request.range);
    const std::stop_callback on_interrupt(interrupt, [&waiter] { waiter.interrupt(); });
    while (true) {
        co_await waiter.await_turn(caller);
        if (waiter.interrupted()) break;
        const base::Result<> outcome = co_await try_lock(file, caller, request);
        if (!is_denied(outcome)) co_return outcome;
    }
    // A LOCK that does not wait takes this one out of the server's queue (RFC 8881, section 9.6).
    request.wait = false;
    const base::Result<> outcome = co_await try_lock(file, caller, request);
    if (is_denied(outcome)) co_return base::fail(EINTR);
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
        const auto ask = [&] { return try_lock(file, caller, request); };
        outcome = co_await patiently<void>(use_.monitor, caller, request.patience, ask, is_denied);
    }
    if (!outcome) co_return outcome;
    if (request.range.type == LockType::read)
        waiters_.note_released(node, request.range);  // it may have replaced a write lock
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
    range.type = LockType::none;
    waiters_.note_released(node, range);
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

}  // namespace nfs
