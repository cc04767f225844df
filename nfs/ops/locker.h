#pragma once

#include <stop_token>

#include "nfs/io/writer.h"
#include "nfs/ops/lock_waiters.h"
#include "nfs/ops/turns.h"

namespace nfs {

// POSIX, OFD and flock locks. The server decides every conflict, those within this client too.
class Locker {
public:
    struct Uses {
        Monitor& monitor;
        Chores& chores;
        Client& client;
        const Events& events;
        Nodes& nodes;
        Calls& calls;
        Writer& writer;
        LockTable& locks;
    };

    explicit Locker(Uses uses) : use_(uses), releases_(uses.monitor), waiters_(uses.monitor) {}

    Outcome<LockConflict> test(const FileAccess& file, const Caller& caller, const LockRequest& request);
    // Afterwards no cache holds anything from before the lock.
    Outcome<> lock(const FileAccess& file, const Caller& caller, const LockRequest& request,
                   const std::stop_token& interrupt);
    // Makes earlier writes stable first.
    Outcome<> unlock(const Node& node, const Caller& caller, LockOwner owner, LockRange range);
    // Drops the locks that end with the open file. Requests that come meanwhile wait for that.
    base::Task<> release(const FileAccess& file);
    // The server says that the lock which a lock-owner waits for may have become free.
    void notify(const Node& node, uint64_t owner) { waiters_.notify(node, owner); }

private:
    Outcome<LockConflict> try_test(const FileAccess& file, const Caller& caller, const LockRequest& request);
    Outcome<> try_lock(const FileAccess& file, const Caller& caller, const LockRequest& request);
    Outcome<> await_lock(const FileAccess& file, const Caller& caller, const LockRequest& request,
                         const std::stop_token& interrupt);
    Outcome<> poll(const Lock& lock, const FileAccess& file, const Caller& caller, LockRequest request,
                   const std::stop_token& interrupt);
    base::Task<> await_releases(const Node& node, const Caller& caller);
    base::Task<> keep_unlocking(std::shared_ptr<Lock> lock, Caller caller);

    Uses use_;
    Turns releases_;
    LockWaiters waiters_;
};

}  // namespace nfs
