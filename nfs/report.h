#pragma once

#include <array>
#include <bit>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "xprt/connection.h"

// What a client tells about itself. Counters only grow.

namespace nfs {

// Latencies in microseconds, in four buckets for each power of two.
struct Histogram {
    static constexpr size_t kBuckets = 128;
    std::array<uint64_t, kBuckets> counts{};

    [[nodiscard]] static constexpr size_t bucket(uint64_t micros) {
        if (micros < 4) return micros;
        const size_t shift = std::bit_width(micros) - 3;
        return std::min(kBuckets - 1, shift * 4 + (micros >> shift));
    }
    // The least latency that falls in a bucket.
    [[nodiscard]] static constexpr uint64_t lower_bound(size_t bucket) {
        return bucket < 4 ? bucket : (4 + bucket % 4) << (bucket / 4 - 1);
    }
};

// COMPOUNDs, counted under their main operation.
struct CallStats {
    uint64_t calls = 0;
    uint64_t transmissions = 0;
    uint64_t timeouts = 0;
    uint64_t errors = 0;
    uint64_t bytes_sent = 0;
    uint64_t bytes_received = 0;
    std::chrono::nanoseconds queued{};      // waiting for a slot, a credit or a connection
    std::chrono::nanoseconds round_trip{};  // on the wire and at the server
    std::chrono::nanoseconds total{};
    Histogram latency;  // of `total`
};

struct Counters {
    uint64_t bytes_read = 0;  // asked of this client; a front end's cache answers the rest
    uint64_t bytes_written = 0;
    uint64_t direct_bytes_read = 0;  // the part of those that bypassed the caches
    uint64_t direct_bytes_written = 0;
    uint64_t server_bytes_read = 0;
    uint64_t server_bytes_written = 0;
    uint64_t bytes_resent = 0;  // written again because the server lost them

    uint64_t attribute_hits = 0;
    uint64_t attribute_misses = 0;
    uint64_t lookup_hits = 0;
    uint64_t lookup_misses = 0;
    uint64_t open_hits = 0;  // opens that cost no call
    uint64_t open_misses = 0;
    uint64_t read_ahead_bytes = 0;
    uint64_t read_ahead_bytes_used = 0;
    uint64_t prefetched_files = 0;
    uint64_t prefetched_files_used = 0;
    uint64_t prefetched_listings = 0;  // READDIRs that nobody had asked for

    uint64_t delegations_granted = 0;
    uint64_t delegations_recalled = 0;
    uint64_t slot_waits = 0;
    uint64_t credit_waits = 0;
    uint64_t reconnects = 0;
    uint64_t state_recoveries = 0;  // new client ids after the first
    uint64_t locks_lost = 0;
};

struct Stats {
    Counters counters;
    std::map<std::string_view, CallStats> calls;  // by operation name, such as "READ"
};

struct ConnectionReport {
    // "connected", "connecting", "idle" (closed until it is needed) or "refused" (the address is another
    // server's)
    std::string state;
    uint64_t reconnects = 0;
    uint64_t calls = 0;
    std::string last_error;
    xprt::ConnectionInfo info;  // of the latest connection
};

// What an operation is waiting for.
enum class Reason {
    server,      // a reply
    connection,  // any that leads to the server
    recovery,    // a new session, or the state that goes with it
    slot,
    delay,    // the server has said to try later: it is in its grace period, or recalling a delegation
    buffers,  // other operations' memory
    writes,   // earlier ones, to reach the server
    lock,
    other_operation,  // one of this client's on the same object
    front_end,        // to drop what it has cached
};

struct Wait {
    uint64_t tag = 0;  // Caller::tag
    Reason reason = Reason::server;
    base::Time since;
};

struct Report {
    std::string state;  // "ready", "recovering" or "unreachable"
    std::string path;   // of the export, without symbolic links
    uint32_t minor_version = 0;
    uint32_t rsize = 0;
    uint32_t wsize = 0;
    uint32_t slots = 0;
    std::chrono::seconds lease{};
    std::chrono::seconds age{};
    std::vector<ConnectionReport> connections;
    std::vector<Wait> waiting;  // oldest first

    uint64_t nodes = 0;
    uint64_t opens = 0;
    uint64_t delegations = 0;
    uint64_t dirty_bytes = 0;
    uint64_t buffer_capacity = 0;
    uint64_t buffer_allocated = 0;
    uint64_t buffer_in_use = 0;

    Stats stats;
};

}  // namespace nfs
