// Byte-range locks on the wire.

#include "nfs/state/client.h"

namespace nfs {

Lock::Lock(std::shared_ptr<Open> under) : open(std::move(under)), owner(++open->client.last_lock_owner_) {
    kind = Kind::lock;
    open->client.locks_.push_back(*this);
}

base::Task<base::Result<>> Client::lock(std::shared_ptr<Lock> lock, const Caller& caller, LockRange range,
                                        bool wait) {
    while (lock->asked) co_await monitor_.wait(lock->idle, caller, Reason::other_operation);
    if (lock->health == State::Health::lost) co_return base::fail(EIO, "the lock was lost");
    lock->asked = range;
    Compound compound("LOCK");
    compound.putfh(lock->open->file);
    const Asked<Stateid> locked = lock->ranges.empty()
                                      ? compound.first_lock(range, lock->open, lock->owner, wait, false)
                                      : compound.lock(range, lock, wait, false);
    const Caller opener{lock->open->caller.identity, caller.tag};
    Answer response = co_await call(compound, opener);
    // A grant that arrives after a new client id was unknown to recovery, so it is void.
    while (response && response->epoch != session_.epoch()) response = co_await call(compound, opener);
    lock->asked.reset();
    lock->idle.notify_all();
    if (!response) co_return base::fail(response);
    lock->ranges.set(range);
    lock->id = *response[locked];
    lock->epoch = response->epoch;
    lock->share_access = lock->open->share_access;
    if (lock->health == State::Health::missing) lock->health = State::Health::good;
    co_return base::Result<>{};
}

// A lock's stateid is good for what its open is, and its holder may have another descriptor that is good for
// more. If the server refuses that now, as after a chmod, the I/O goes under that descriptor's open.
base::Task<> Client::widen(Lock& lock, uint32_t share_access, const Caller& caller) {
    if ((lock.refused_access & share_access) != 0) co_return;
    const base::Result<> confirmed = co_await confirm(lock.open, share_access, caller);
    lock.share_access = lock.open->share_access;
    if (!confirmed && confirmed.error().status != 0) lock.refused_access |= share_access;
}

base::Task<base::Result<>> Client::unlock(std::shared_ptr<Lock> lock, const Caller& caller, LockRange range) {
    while (lock->asked) co_await monitor_.wait(lock->idle, caller, Reason::other_operation);
    if (!lock->ranges.overlaps(range)) co_return base::Result<>{};
    range.type = LockType::none;
    lock->asked = range;
    Compound compound("LOCKU");
    compound.putfh(lock->open->file).locku(range, lock);
    const Caller opener{lock->open->caller.identity, caller.tag};
    const Answer response = co_await call(compound, opener);
    lock->asked.reset();
    lock->idle.notify_all();
    const bool gone = lock->health != State::Health::good || failed_with(response, Status::stale);
    if (!response && !gone) co_return base::fail(response);

    lock->ranges.set(range);
    if (lock->ranges.empty() && lock->health == State::Health::good) {
        // The next LOCK starts afresh, under a name that cannot collide with the one being freed.
        releaser_.add({Op::free_stateid, {}, lock->id, lock->open->caller, lock->epoch});
        lock->health = State::Health::missing;
        lock->owner = ++last_lock_owner_;
    }
    co_return base::Result<>{};
}

}  // namespace nfs
