#include "fuse/cli/views.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace fuse {

namespace {

using Buckets = std::map<uint64_t, uint64_t>;  // counts, by the microseconds at which each bucket ends

// A daemon that was started before an upgrade may lack a field.
uint64_t number(const Json& object, const char* name) {
    return object.value(name, uint64_t{0});
}

double real(const Json& object, const char* name) {
    return static_cast<double>(number(object, name));
}

std::string text(const Json& object, const char* name) {
    return object.value(name, "");
}

std::string option_list(const Json& snapshot) {
    return fmt::to_string(fmt::join(snapshot.at("options").get<std::vector<std::string>>(), ","));
}

std::string size_text(double bytes) {
    static constexpr std::array kUnits{"B", "KiB", "MiB", "GiB", "TiB", "PiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < kUnits.size(); bytes /= 1024) ++unit;
    return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string time_text(double micros) {
    if (micros < 1e3) return fmt::format("{:.0f} us", micros);
    return micros < 1e6 ? fmt::format("{:.1f} ms", micros / 1e3) : fmt::format("{:.1f} s", micros / 1e6);
}

std::string share_text(double part, double whole) {
    return whole == 0 ? "-" : fmt::format("{:.0f}%", 100 * part / whole);
}

// The end of the bucket that holds the given share of the calls.
std::string percentile(const Buckets& buckets, uint64_t percent) {
    uint64_t all = 0, seen = 0;
    for (const auto& [end, count] : buckets) all += count;
    for (const auto& [end, count] : buckets) {
        seen += count;
        if (seen > 0 && seen * 100 >= all * percent) return time_text(static_cast<double>(end));
    }
    return "-";
}

void subtract(Json& later, const Json& earlier) {
    for (const auto& [name, value] : earlier.items()) {
        if (value.is_number()) later[name] = number(later, name.c_str()) - value.get<uint64_t>();
    }
}

std::string heading(const Json& snapshot) {
    return fmt::format("{} on {}: {}", text(snapshot, "source"), text(snapshot, "mountpoint"),
                       text(snapshot, "state"));
}

std::string activity(const Json& snapshot, double seconds) {
    const Json& counters = snapshot.at("counters");
    const auto flow = [&](const char* name) {
        return fmt::format("{} ({}/s)", size_text(real(counters, name)),
                           size_text(real(counters, name) / seconds));
    };
    const auto hits = [&](const char* hit, const char* miss) {
        return share_text(real(counters, hit), real(counters, hit) + real(counters, miss));
    };
    std::string out = fmt::format(
        "  read        {}, from the server {}\n  written     {}, to the server {}\n", flow("bytes_read"),
        flow("server_bytes_read"), flow("bytes_written"), flow("server_bytes_written"));
    out += fmt::format("  cache hits  attributes {}, names {}, opens {}\n",
                       hits("attribute_hits", "attribute_misses"), hits("lookup_hits", "lookup_misses"),
                       hits("open_hits", "open_misses"));
    out +=
        fmt::format("  prefetch    read-ahead {} ({} used), {} files ({} used), {} listings\n",
                    size_text(real(counters, "read_ahead_bytes")),
                    share_text(real(counters, "read_ahead_bytes_used"), real(counters, "read_ahead_bytes")),
                    number(counters, "prefetched_files"),
                    share_text(real(counters, "prefetched_files_used"), real(counters, "prefetched_files")),
                    number(counters, "prefetched_listings"));
    out += fmt::format("  waits       {} for credits, {} for slots\n", number(counters, "credit_waits"),
                       number(counters, "slot_waits"));
    out += fmt::format("  faults      {} reconnects, {} state recoveries, {} locks lost\n\n",
                       number(counters, "reconnects"), number(counters, "state_recoveries"),
                       number(counters, "locks_lost"));

    constexpr std::string_view kRow = "  {:<20} {:>10} {:>10} {:>7} {:>9} {:>9} {:>9} {:>9}\n";
    out += fmt::format(kRow, "operation", "calls", "calls/s", "errors", "mean", "p50", "p90", "p99");
    for (const auto& [name, stats] : snapshot.at("calls").items()) {
        const double calls = real(stats, "calls");
        if (calls == 0) continue;
        const auto buckets = stats.at("latency").get<Buckets>();
        out += fmt::format(kRow, name, number(stats, "calls"), fmt::format("{:.1f}", calls / seconds),
                           number(stats, "errors"), time_text(real(stats, "total") / 1e3 / calls),
                           percentile(buckets, 50), percentile(buckets, 90), percentile(buckets, 99));
    }
    return out;
}

// Escapes each of `special` in the way that `format` gives, from the character and its code.
std::string escape(std::string_view raw, std::string_view special, std::string_view format) {
    std::string out;
    for (const char c : raw) {
        const bool plain = special.find(c) == std::string_view::npos;
        out += plain ? std::string(1, c) : fmt::format(fmt::runtime(format), c, int{c});
    }
    return out;
}

class Metrics {
public:
    explicit Metrics(const Json& snapshot)
        : labels_(fmt::format(R"(export="{}",mountpoint="{}")", label(text(snapshot, "source")),
                              label(text(snapshot, "mountpoint")))) {}

    void family(std::string_view name, std::string_view type, std::string_view help) {
        name_ = fmt::format("rdma_fuse_{}{}", name, type == "counter" ? "_total" : "");
        out_ += fmt::format("# HELP {0} {1}.\n# TYPE {0} {2}\n", name_, help, type);
    }
    template <class T>
    void sample(T value, std::string_view labels = "", std::string_view suffix = "") {
        out_ += fmt::format("{}{}{{{}{}}} {}\n", name_, suffix, labels_, labels, value);
    }
    [[nodiscard]] const std::string& str() const { return out_; }

private:
    static std::string label(std::string_view raw) { return escape(raw, "\\\"", "\\{0}"); }
    std::string labels_, name_, out_;
};

std::string operation_label(const std::string& name) {
    return fmt::format(R"(,operation="{}")", name);
}

// The bounds are the same in every scrape: powers of four, from 16 us to about a minute.
void add_latency(Metrics& metrics, const std::string& operation, const Json& stats) {
    const auto buckets = stats.at("latency").get<Buckets>();
    const std::string label = operation_label(operation);
    auto next = buckets.begin();
    uint64_t seen = 0;
    for (uint64_t bound = 16; bound <= 1 << 26; bound *= 4) {
        for (; next != buckets.end() && next->first <= bound; ++next) seen += next->second;
        metrics.sample(seen, fmt::format(R"({},le="{}")", label, static_cast<double>(bound) / 1e6),
                       "_bucket");
    }
    for (; next != buckets.end(); ++next) seen += next->second;
    metrics.sample(seen, label + R"(,le="+Inf")", "_bucket");
    metrics.sample(real(stats, "total") / 1e9, label, "_sum");
    metrics.sample(seen, label, "_count");
}

std::string zeros(size_t count) {
    return fmt::to_string(fmt::join(std::vector<int>(count), " "));
}

}  // namespace

std::string status_view(const Json& snapshot) {
    std::string out = heading(snapshot) + "\n";
    out += fmt::format("  daemon   pid {}, version {}, up {} s\n", number(snapshot, "pid"),
                       text(snapshot, "version"), number(snapshot, "age"));
    out += fmt::format("  options  {}\n", option_list(snapshot));
    out += fmt::format("  session  NFS 4.{}, {} slots, lease {} s\n", number(snapshot, "minor_version"),
                       number(snapshot, "slots"), number(snapshot, "lease"));
    out += fmt::format("  files    {} known, {} open, {} delegated\n", number(snapshot, "nodes"),
                       number(snapshot, "opens"), number(snapshot, "delegations"));
    out +=
        fmt::format("  buffers  {} in use, {} allocated, limit {}; {} unwritten\n\n",
                    size_text(real(snapshot, "buffer_in_use")), size_text(real(snapshot, "buffer_allocated")),
                    size_text(real(snapshot, "buffer_capacity")), size_text(real(snapshot, "dirty_bytes")));
    constexpr std::string_view kRow = "  {:<10} {:<15} {:<21} {:<8} {:>4} {:>7} {:>10} {:>10}\n";
    out += fmt::format(kRow, "state", "local", "remote", "device", "node", "credits", "calls", "reconnects");
    for (const Json& connection : snapshot.at("connections")) {
        const std::string device = text(connection, "device"), error = text(connection, "last_error");
        const int node = connection.at("numa_node");
        out += fmt::format(kRow, text(connection, "state"), text(connection, "local"),
                           text(connection, "remote"), device.empty() ? "-" : device,
                           node < 0 ? "-" : std::to_string(node), number(connection, "credits"),
                           number(connection, "calls"), number(connection, "reconnects"));
        if (!error.empty()) out += fmt::format("    last error: {}\n", error);
    }
    return out;
}

std::string stats_view(const Json& snapshot) {
    return fmt::format("{}; in the {} s since it was mounted:\n{}", heading(snapshot),
                       number(snapshot, "age"), activity(snapshot, std::max(1.0, real(snapshot, "age"))));
}

std::string interval_view(const Json& before, const Json& after, double seconds) {
    Json change = after;
    subtract(change.at("counters"), before.at("counters"));
    for (const auto& [name, earlier] : before.at("calls").items()) {
        Json& stats = change.at("calls").at(name);
        subtract(stats, earlier);
        auto buckets = stats.at("latency").get<Buckets>();
        for (const auto& [end, count] : earlier.at("latency").get<Buckets>()) buckets[end] -= count;
        stats["latency"] = buckets;
    }
    return fmt::format("{}; in the last {:.1f} s:\n{}", heading(after), seconds, activity(change, seconds));
}

std::string prometheus_view(const Json& snapshot) {
    Metrics metrics(snapshot);
    metrics.family("up", "gauge", "Whether the server is answering");
    metrics.sample(text(snapshot, "state") == "ready" ? 1 : 0);
    const Json& connections = snapshot.at("connections");
    metrics.family("connections", "gauge", "Connections that are up");
    metrics.sample(std::count_if(connections.begin(), connections.end(), [](const Json& connection) {
        return text(connection, "state") == "connected";
    }));
    for (const GaugeField& gauge : gauge_fields()) {
        metrics.family(gauge.name, "gauge", gauge.help);
        metrics.sample(number(snapshot, gauge.name));
    }
    for (const CounterField& counter : counter_fields()) {
        metrics.family(counter.name, "counter", counter.help);
        metrics.sample(number(snapshot.at("counters"), counter.name));
    }

    const Json& calls = snapshot.at("calls");
    const auto per_operation = [&](const char* name, const char* field, const char* help, double unit = 1) {
        metrics.family(name, "counter", help);
        for (const auto& [operation, stats] : calls.items())
            metrics.sample(real(stats, field) / unit, operation_label(operation));
    };
    per_operation("calls", "calls", "COMPOUNDs, by their main operation");
    per_operation("call_transmissions", "transmissions", "Times that calls were sent");
    per_operation("call_timeouts", "timeouts", "Calls that timed out");
    per_operation("call_errors", "errors", "Calls that failed");
    per_operation("call_sent_bytes", "bytes_sent", "Bytes in calls");
    per_operation("call_received_bytes", "bytes_received", "Bytes in replies");
    per_operation("call_queued_seconds", "queued", "Time spent waiting to send", 1e9);
    per_operation("call_round_trip_seconds", "round_trip", "Time on the wire and at the server", 1e9);
    metrics.family("call_duration_seconds", "histogram", "Time from the start of a call to its end");
    for (const auto& [operation, stats] : calls.items()) add_latency(metrics, operation, stats);
    return metrics.str();
}

// nfs-utils takes only the type nfs4, and wants every column. Those that have no meaning here are zero.
std::string mountstats_view(const Json& snapshot) {
    const auto word = [&](const char* name) { return escape(text(snapshot, name), " ", "\\{1:03o}"); };
    const Json& counters = snapshot.at("counters");
    const auto count = [&](const char* name) { return number(counters, name); };

    Json calls = snapshot.at("calls");
    for (const char* expected : {"READ", "WRITE"}) calls.emplace(expected, Json::object());
    std::string operations;
    uint64_t sent = 0, answered = 0;
    for (const auto& [name, stats] : calls.items()) {
        sent += number(stats, "transmissions");
        answered += number(stats, "calls");
        operations += fmt::format("\t{:>12}:", name);
        for (const char* field : {"calls", "transmissions", "timeouts", "bytes_sent", "bytes_received"})
            operations += fmt::format(" {}", number(stats, field));
        for (const char* field : {"queued", "round_trip", "total"})
            operations += fmt::format(" {}", number(stats, field) / 1'000'000);
        operations += fmt::format(" {}\n", number(stats, "errors"));
    }

    std::string out = fmt::format("device {} mounted on {} with fstype nfs4 statvers=1.1\n", word("source"),
                                  word("mountpoint"));
    out += fmt::format("\topts:\t{}\n\tage:\t{}\n\tcaps:\tcaps=0x0\n\tsec:\tflavor=1,pseudoflavor=1\n",
                       option_list(snapshot), number(snapshot, "age"));
    out += fmt::format("\tevents:\t{} 0 0 0 {} {} {}\n", count("attribute_misses"),
                       count("open_hits") + count("open_misses"),
                       count("lookup_hits") + count("lookup_misses"), zeros(21));
    out +=
        fmt::format("\tbytes:\t{} {} {} {} {} {} 0 0\n", count("bytes_read") - count("direct_bytes_read"),
                    count("bytes_written") - count("direct_bytes_written"), count("direct_bytes_read"),
                    count("direct_bytes_written"), count("server_bytes_read"), count("server_bytes_written"));
    const std::string protocol = text(snapshot, "protocol");
    out += fmt::format("\tRPC iostats version: 1.1  p/v: 100003/4 (nfs)\n\txprt:\t{} 0 0 {} 0 0 {} {} {}\n",
                       protocol, snapshot.at("connections").size() + count("reconnects"), sent, answered,
                       zeros(protocol == "rdma" ? 20 : 6));
    return out + "\tper-op statistics\n" + operations + "\n";
}

}  // namespace fuse
