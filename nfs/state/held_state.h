#pragma once

#include <boost/intrusive/list.hpp>
#include <map>

#include "nfs/state/session.h"

// The state that this client holds on the server: opens, locks and delegations.

namespace nfs {

class Client;
struct Open;

struct Delegation : AutoUnlink {  // listed while it is usable, least recently used first
    Stateid id;
    FileHandle file;
    Caller caller;
    uint64_t epoch = 0;
    base::Time granted;  // since when this client has known of it
    base::Time used;
    bool usable = true;                          // false once it is on its way back, or gone
    std::vector<std::weak_ptr<Open>> borrowers;  // opens that the server has not been told of
};

// One OPEN. Each has an open-owner to itself, so it is never merged with another, and it is closed,
// in the background, when the last reference goes.
struct Open : State, AutoUnlink, std::enable_shared_from_this<Open> {
    Open(Client& owner_of_state, Caller opener, uint32_t access);
    ~Open();

    Client& client;
    Caller caller;
    uint64_t owner;
    FileHandle file;
    uint64_t epoch = 0;
    std::shared_ptr<Delegation> borrowed;  // if set, `id` is this delegation's
    bool busy = false;                     // an OPEN for it is on the wire
    bool unanswered = false;               // one was given up, and the server may yet execute it
    bool closing = false;                  // it is among those that Client::await_closes waits for
    base::Condition idle;
};

// The ranges that a lock-owner holds, merged and split as POSIX does.
class LockRanges {
public:
    // LockType::none unlocks.
    void set(const LockRange& range);
    [[nodiscard]] bool empty() const { return ranges_.empty(); }
    [[nodiscard]] bool overlaps(const LockRange& range) const;
    // Whether setting the range would only give something up, which no server refuses.
    [[nodiscard]] bool is_yielded_by(const LockRange& range) const;
    [[nodiscard]] std::vector<LockRange> list() const;

private:
    std::map<uint64_t, LockRange> ranges_;  // by first byte; disjoint
};

// One lock-owner's locks on one file. It has a stateid only while it holds a range. Once lost, it stays lost.
struct Lock : State, AutoUnlink, std::enable_shared_from_this<Lock> {
    explicit Lock(std::shared_ptr<Open> under);

    std::shared_ptr<Open> open;
    uint64_t owner;
    uint64_t epoch = 0;
    LockRanges ranges;
    std::optional<LockRange> asked;  // by the LOCK or LOCKU that is on the wire
    uint32_t refused_access = 0;     // that the server would not add to `open`
    unsigned users = 0;              // requests in progress
    base::Condition idle;
};

}  // namespace nfs
