#include "nfs/fs/locker.h"

#include "base/backoff.h"
#include "nfs/fs/file_system.h"

namespace nfs {

using namespace std::chrono_literals;

bool Locker::holds(const Node& node, LockOwner owner) {
    return node.file_if_any() != nullptr && node.file_if_any()->locks.contains(owner);
}

// Reads and writes do not say which process makes them, so a lock covers the handle that it was taken
// through, and the others that the same thread has opened.
std::shared_ptr<Lock> Locker::covering(const Handle& handle) {
    std::shared_ptr<Lock> found;
    for (const auto& [owner, held] : handle.node->file().locks) {
        const pid_t opener = handle.opener.thread;
        const bool covers =
            held.handle == &handle || (opener != 0 && (held.thread == opener || held.process == opener));
        if (!covers || held.lock->ranges.empty()) continue;
        if (!found || held.lock->health == State::Health::lost) found = held.lock;
    }
    return found;
}

void Locker::tidy(File& file, LockOwner owner) {
    const auto found = file.locks.find(owner);
    if (found == file.locks.end()) return;
    const Lock& lock = *found->second.lock;
    if (lock.ranges.empty() && lock.users == 0) file.locks.erase(found);
}

base::Task<base::Result<Locker::Conflict>> Locker::test(Handle& handle, const Request& request) {
    File& file = handle.node->file();
    while (file.releasing > 0) co_await file.changed.wait();
    const auto own = file.locks.find(request.owner);
    Compound compound("LOCKT");
    compound.putfh(handle.node->handle);
    compound.lockt(request.range, own != file.locks.end() ? own->second.lock->owner : 0);
    const Answer response = co_await fs_.call(*handle.node, compound, handle.opener.credentials, nullptr, 2);
    if (!response) co_return base::fail(response);
    if (response->status == Status::ok) co_return Conflict{};
    if (response->status != Status::denied) co_return fail(response->status);

    Conflict conflict{response->conflict};
    for (const auto& [owner, held] : file.locks) {
        if (owner != request.owner && held.lock->ranges.overlaps(conflict.range))
            conflict.process = held.process;
    }
    co_return conflict;
}

base::Task<base::Result<>> Locker::try_lock(Handle& handle, const Request& request) {
    File& file = handle.node->file();
    // close(2) returns before its release has come here, let alone reached the server.
    while (file.releasing > 0) co_await file.changed.wait();
    HeldLock& held = file.locks[request.owner];
    if (!held.lock) held = {std::make_shared<Lock>(handle.open), &handle, request.thread, request.process};
    const std::shared_ptr<Lock> lock = held.lock;
    ++lock->users;

    // All of an owner's locks on a file go under one open, which may need more access for this one.
    const uint32_t access = request.range.type == LockType::write ? share::kWrite : share::kRead;
    base::Result<> outcome = co_await fs_.client.confirm(lock->open, access, handle.opener.credentials);
    if (outcome) {
        outcome = co_await fs_.client.lock(lock, request.range, request.interrupted != nullptr);
    } else if (outcome.error().code == EACCES || outcome.error().code == EROFS) {
        outcome = base::fail(EBADF);
    }
    --lock->users;
    tidy(file, request.owner);
    co_return outcome;
}

base::Task<base::Result<>> Locker::lock(Handle& handle, const Request& request) {
    const NodePtr node = handle.node;
    File& file = node->file();
    co_await fs_.writer.flush(node);
    // flock(2) gives up the old lock first, or two readers that both upgrade would wait for ever.
    if (request.owner.whole_file && request.interrupted != nullptr && request.range.type == LockType::write &&
        holds(*node, request.owner)) {
        const base::Result<> upgraded = co_await try_lock(handle, request);
        if (!upgraded) co_await unlock(node, request.owner, request.range);
    }
    // CB_NOTIFY_LOCK is only a hint, so a waiter also polls.
    for (base::Backoff backoff(20ms, 1s);;) {
        const base::Duration pause = backoff.next();
        const uint64_t wakes = file.lock_events;
        const base::Result<> outcome = co_await try_lock(handle, request);
        if (outcome) break;
        if (request.interrupted == nullptr || !failed_with(outcome, Status::denied)) co_return outcome;
        if (!*request.interrupted && wakes == file.lock_events) co_await file.changed.wait_for(pause);
        if (*request.interrupted) co_return base::fail(EINTR);
    }
    if (request.range.type == LockType::read) wake(*node);  // it may have replaced a write lock
    if (!fs_.nodes.delegated(*node, base::now())) {
        fs_.nodes.invalidate(*node);
        // The lock is held whatever comes of this, and without it the attributes stay expired.
        co_await fs_.nodes.refresh(*node, handle.opener.credentials);
    }
    co_return base::Result<>{};
}

base::Task<base::Result<>> Locker::unlock(NodePtr node, LockOwner owner, LockRange range) {
    if (!holds(*node, owner)) co_return base::Result<>{};
    File& file = node->file();
    const std::shared_ptr<Lock> lock = file.locks[owner].lock;
    ++lock->users;
    co_await fs_.writer.flush(node);
    const base::Result<> outcome = co_await fs_.client.unlock(lock, range);
    --lock->users;
    tidy(file, owner);
    wake(*node);
    co_return outcome;
}

base::Task<> Locker::release(Handle& handle) {
    File& file = handle.node->file();
    std::vector<LockOwner> owners;
    for (auto& [owner, held] : file.locks) {
        if (held.handle == &handle) owners.push_back(owner);
    }
    const LockRange everything;
    for (const LockOwner& owner : owners) {
        // On a soft mount this can time out, and nobody is left to try again.
        base::Result<> outcome = co_await unlock(handle.node, owner, everything);
        if (!outcome) fs_.tasks.spawn(keep_unlocking(file.locks.extract(owner).mapped().lock));
    }
}

base::Task<> Locker::keep_unlocking(std::shared_ptr<Lock> lock) {
    const LockRange everything;
    while (!fs_.client.session().aborted() && !fs_.stopping) {
        const base::Result<> outcome = co_await fs_.client.unlock(lock, everything);
        if (outcome || outcome.error().status != 0) break;
        co_await base::sleep(200ms);
    }
}

}  // namespace nfs
