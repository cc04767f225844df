#include "fuse/daemon/snapshot.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace fuse {

namespace {

using base::printable;

#define COUNTER(name, help)               \
    CounterField {                        \
        #name, &nfs::Counters::name, help \
    }
constexpr std::array kCounters{
    COUNTER(bytes_read, "Bytes read by applications, apart from those in the page cache"),
    COUNTER(bytes_written, "Bytes written by applications"),
    COUNTER(direct_bytes_read, "Bytes read with O_DIRECT"),
    COUNTER(direct_bytes_written, "Bytes written with O_DIRECT"),
    COUNTER(server_bytes_read, "Bytes read from the server"),
    COUNTER(server_bytes_written, "Bytes written to the server"),
    COUNTER(bytes_resent, "Bytes written again because the server lost them"),
    COUNTER(attribute_hits, "Attributes answered from the cache"),
    COUNTER(attribute_misses, "Attributes fetched from the server"),
    COUNTER(lookup_hits, "Names answered from the cache"),
    COUNTER(lookup_misses, "Names looked up on the server"),
    COUNTER(open_hits, "Opens that cost no call"),
    COUNTER(open_misses, "Opens that went to the server"),
    COUNTER(read_ahead_bytes, "Bytes read ahead"),
    COUNTER(read_ahead_bytes_used, "Bytes read ahead and then asked for"),
    COUNTER(prefetched_files, "Files fetched ahead"),
    COUNTER(prefetched_files_used, "Files fetched ahead and then opened"),
    COUNTER(prefetched_listings, "Directory listings fetched ahead"),
    COUNTER(delegations_granted, "Delegations granted by the server"),
    COUNTER(delegations_recalled, "Delegations recalled by the server"),
    COUNTER(slot_waits, "Calls that waited for a session slot"),
    COUNTER(credit_waits, "Calls that waited for a credit"),
    COUNTER(reconnects, "Connections made again"),
    COUNTER(state_recoveries, "Times that the server had lost this client's state"),
    COUNTER(locks_lost, "Locks that could not be reclaimed"),
};
#undef COUNTER
static_assert(sizeof(nfs::Counters) == kCounters.size() * sizeof(uint64_t), "describe each counter above");

#define GAUGE(name, help)               \
    GaugeField {                        \
        #name, &nfs::Report::name, help \
    }
constexpr std::array kGauges{
    GAUGE(nodes, "Files and directories known"),
    GAUGE(opens, "Files open on the server"),
    GAUGE(delegations, "Delegations held"),
    GAUGE(dirty_bytes, "Bytes not yet on the server's stable storage"),
    GAUGE(buffer_capacity, "Bytes that buffers may take"),
    GAUGE(buffer_allocated, "Bytes of buffers allocated"),
    GAUGE(buffer_in_use, "Bytes of buffers in use"),
};
#undef GAUGE

Json describe(const nfs::ConnectionReport& connection) {
    const xprt::ConnectionInfo& info = connection.info;
    Json json;
    json["state"] = connection.state;
    json["reconnects"] = connection.reconnects;
    json["calls"] = connection.calls;
    json["last_error"] = printable(connection.last_error);
    json["local"] = printable(info.local);
    json["remote"] = printable(info.remote);
    json["device"] = printable(info.device);
    json["numa_node"] = info.numa_node;
    json["responder_resources"] = info.responder_resources;
    json["initiator_depth"] = info.initiator_depth;
    json["inline_send"] = info.inline_send;
    json["inline_receive"] = info.inline_receive;
    json["credits"] = info.credits;
    json["credit_waits"] = info.credit_waits;
    return json;
}

Json describe(const nfs::CallStats& stats) {
    Json json;
    json["calls"] = stats.calls;
    json["transmissions"] = stats.transmissions;
    json["timeouts"] = stats.timeouts;
    json["errors"] = stats.errors;
    json["bytes_sent"] = stats.bytes_sent;
    json["bytes_received"] = stats.bytes_received;
    json["queued"] = stats.queued.count();
    json["round_trip"] = stats.round_trip.count();
    json["total"] = stats.total.count();
    // Pairs of the microseconds at which a bucket ends, and its count. Empty buckets are left out.
    Json& latency = json["latency"] = Json::array();
    for (size_t i = 0; i < nfs::Histogram::kBuckets; ++i) {
        if (const uint64_t count = stats.latency.counts[i]; count > 0)
            latency.push_back(std::array{nfs::Histogram::lower_bound(i + 1), count});
    }
    return json;
}

// The options, with what the server or the memlock limit made of them.
std::vector<std::string> in_force(Options options, const nfs::Report& report) {
    options.config.minor_version = report.minor_version;
    options.config.rsize = report.rsize;
    options.config.wsize = report.wsize;
    options.config.nconnect = report.connections.size();
    options.config.buffer_bytes = report.buffer_capacity;
    return lasting_options(options);
}

}  // namespace

std::span<const CounterField> counter_fields() {
    return kCounters;
}

std::span<const GaugeField> gauge_fields() {
    return kGauges;
}

std::string take_snapshot(const Options& options, const nfs::Report& report, bool attached) {
    Json json;
    json["version"] = RDMA_FUSE_VERSION;
    json["pid"] = getpid();
    json["attached"] = attached;
    json["source"] = printable(options.spec.source);
    json["server"] = printable(options.config.server);
    json["path"] = printable(options.config.path);
    json["mountpoint"] = printable(options.spec.mountpoint);
    json["protocol"] = options.config.protocol == xprt::Protocol::rdma ? "rdma" : "tcp";
    json["options"] = in_force(options, report);
    json["requested_options"] = lasting_options(options);
    json["state"] = report.state;
    json["minor_version"] = report.minor_version;
    json["rsize"] = report.rsize;
    json["wsize"] = report.wsize;
    json["slots"] = report.slots;
    json["lease"] = report.lease.count();
    json["age"] = report.age.count();
    for (const GaugeField& gauge : kGauges) json[gauge.name] = report.*gauge.member;
    json["connections"] = Json::array();
    for (const auto& connection : report.connections) json["connections"].push_back(describe(connection));
    for (const CounterField& counter : kCounters)
        json["counters"][counter.name] = report.stats.counters.*counter.member;
    json["calls"] = Json::object();
    for (const auto& [name, stats] : report.stats.calls) json["calls"][std::string(name)] = describe(stats);
    return json.dump();
}

}  // namespace fuse
