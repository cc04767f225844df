#pragma once

#include "nfs/proto/types.h"
#include "tests/sim/random.h"

namespace sim {

// What a seed decides once: the kind of server and network, and how often things go wrong. Odds of 0 mean
// never, and many seeds leave out each fault, since a run with all of them never gets far into any one.
struct Traits {
    explicit Traits(Random& dice) : random(dice) {}

    Random& random;

    // Files are read and written in whole cells, and nothing splits one.
    uint32_t cell = random.of({256, 256, 256, 4096});
    uint32_t max_io = cell * random.of({4, 4, 8, 256});
    uint32_t minor_version = random.of({1, 2, 2, 2});
    uint32_t slots = random.of({3, 8, 64});
    uint32_t max_operations = random.of({10, 16, 50, 50});
    bool atomic_change_info = !random.one_in(3);
    bool delegations = !random.one_in(4);
    bool keeps_removed_files = random.one_in(2);  // while they are open, as knfsd does
    bool notifies_lock_waiters = !random.one_in(4);
    bool mandatory_locks = random.one_in(3);  // a lock's holder must name it to read or write its bytes
    // Where ACLs are guarded, a user may read those of some objects only, and gets no other attribute by
    // asking for one. That can fail a READDIR too, or only its entry.
    bool guards_acls = random.one_in(3);
    bool fails_whole_listing = random.one_in(3);
    // If not NFS4_OK: each change to a directory reorders it and renumbers its cookies, and old ones get
    // this.
    nfs::Status old_cookies =
        random.of({nfs::Status::ok, nfs::Status::ok, nfs::Status::not_same, nfs::Status::bad_cookie});
    uint32_t short_io_odds = random.of({0, 0, 8});
    uint32_t busy_odds = random.of({0, 0, 0, 40});  // that an operation gets NFS4ERR_DELAY for no reason

    base::Duration latency = random.of({20us, 200us, 2000us});
    uint32_t straggler_odds = random.of({0, 5, 30});  // that a message takes far longer
    uint32_t pause_odds = random.of({0, 2, 8});       // that others run between two operations of a COMPOUND

    base::Duration disk_time = latency * random.of({0, 0, 4, 16});  // at most, to make a change stable

    // For each call.
    uint32_t cut_odds = random.of({0, 0, 300, 40});
    uint32_t restart_odds = random.of({0, 0, 600, 120});
    uint32_t recall_odds = random.of({0, 50});
    uint32_t loss_odds = random.one_in(10) ? 200 : 0;  // of the export

    [[nodiscard]] base::Duration delay() const {
        if (!random.one_in(straggler_odds)) return latency / 4 + random.up_to(latency);
        return random.up_to(latency * random.of({10, 10, 10, 30, 300}));
    }
};

}  // namespace sim
