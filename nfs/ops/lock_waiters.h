#pragma once

#include <list>

#include "base/backoff.h"
#include "nfs/cache/node.h"

namespace nfs {

// Decides when those who wait for a lock ask for it again, so that this client does not keep it from others.
//
// A server that sends CB_NOTIFY_LOCK calls its waiters in turn, and ours wait for that. Any other server is
// polled. There a release wakes our waiters at once, which no other client could compete with, so from time
// to time they leave the lock alone for longer than another client takes to ask.
class LockWaiters {
public:
    class Waiter {
    public:
        Waiter(LockWaiters& all, const Node& node, const Lock& lock, const LockRange& range);
        ~Waiter();

        // Returns when it is time for the next LOCK, which for the first is usually at once.
        base::Task<> await_turn(const Caller& caller);
        // Ends all waiting.
        void interrupt();
        [[nodiscard]] bool interrupted() const { return interrupted_; }

    private:
        friend LockWaiters;
        void wake();
        [[nodiscard]] bool wants(const LockRange& range) const {
            return range_.first <= range.last && range.first <= range_.last;
        }

        LockWaiters& all_;
        const Node& node_;
        const Lock& lock_;
        const LockRange range_;
        base::Backoff backoff_;
        bool woken_ = true;
        bool interrupted_ = false;
        base::Condition changed_;
    };

    explicit LockWaiters(Monitor& monitor) : monitor_(monitor) {}

    // This client has given up a lock, or made it a read lock.
    void note_released(const Node& node, const LockRange& range);
    // The server says that the lock which a lock-owner waits for may have become free.
    void notify(const Node& node, uint64_t owner);

private:
    struct File {
        std::list<Waiter*> waiters;              // oldest first
        std::optional<base::Time> passed_round;  // since when each release has found one of them
        base::Time break_ends;
        LockRange left_alone;  // until then
    };

    Monitor& monitor_;
    std::unordered_map<const Node*, File> files_;
    bool server_notifies_ = false;
};

}  // namespace nfs
