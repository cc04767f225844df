#include "fuse/cli/views.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

namespace fuse {
namespace {

using namespace std::chrono_literals;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Views : public testing::Test {
protected:
    Views() {
        options.spec.mountpoint = "/mnt/a \"b\"\n\xff";
        report.state = "ready";
        report.minor_version = 1;
        report.rsize = report.wsize = 65536;
        report.age = 10s;
        report.connections = {
            {.state = "connected", .reconnects = 3, .info = {.device = "rxe0", .numa_node = 1}},
            {.state = "connecting", .last_error = "no route"}};
        report.stats.counters.bytes_read = 30 << 20;
        report.stats.counters.direct_bytes_read = 10 << 20;
        report.stats.counters.lookup_hits = 3;
        report.stats.counters.lookup_misses = 1;
        add_calls("READ", 90, 100us);
        add_calls("READ", 10, 5ms);
    }

    void add_calls(std::string_view operation, unsigned count, std::chrono::microseconds each) {
        nfs::CallStats& stats = report.stats.calls[operation];
        stats.calls += count;
        stats.transmissions += count;
        stats.total += each * count;
        stats.latency.counts[nfs::Histogram::bucket(each.count())] += count;
    }

    [[nodiscard]] Json snapshot() const { return Json::parse(take_snapshot(options, report, true)); }

    Options options = parse_options("server:/my data", "");
    nfs::Report report;
};

TEST_F(Views, JsonHasTheNamesOfTheReport) {
    const Json json = snapshot();
    EXPECT_EQ(json["counters"]["bytes_read"], 30 << 20);
    EXPECT_EQ(json["calls"]["READ"]["calls"], 100);
    EXPECT_EQ(json["calls"]["READ"]["total"], 59'000'000);
    EXPECT_EQ(json["calls"]["READ"]["latency"].dump(), "[[112,90],[5120,10]]");
    EXPECT_EQ(json["connections"][0]["numa_node"], 1);
    EXPECT_EQ(json["mountpoint"], "/mnt/a \"b\"\\x0a\\xff");
}

TEST_F(Views, StatusShowsWhatWasNegotiatedAndEachConnection) {
    const std::string view = status_view(snapshot());
    EXPECT_THAT(view, ContainsRegex("vers=4.1,proto=rdma,.*rsize=65536"));
    EXPECT_THAT(view, ContainsRegex("connected +rxe0 +1 +0 +0 +3\n"));
    EXPECT_THAT(view, HasSubstr("last error: no route"));
}

TEST_F(Views, StatsShowRatesAndPercentiles) {
    const std::string view = stats_view(snapshot());
    EXPECT_THAT(view, HasSubstr("30.0 MiB (3.0 MiB/s)"));
    EXPECT_THAT(view, HasSubstr("attributes -, names 75%"));
    EXPECT_THAT(view, ContainsRegex("READ +100 +10.0 +0 +590 us +112 us +112 us +5.1 ms\n"));
}

TEST_F(Views, AnIntervalLeavesOutWhatCameBefore) {
    add_calls("OPEN", 1, 1ms);
    const Json before = snapshot();
    add_calls("READ", 4, 5ms);
    add_calls("WRITE", 2, 2s);
    report.stats.counters.bytes_read += 4096;
    const std::string view = interval_view(before, snapshot(), 2);
    EXPECT_THAT(view, HasSubstr("4.0 KiB (2.0 KiB/s)"));
    EXPECT_THAT(view, ContainsRegex("READ +4 +2.0 +0 +5.0 ms +5.1 ms"));
    EXPECT_THAT(view, ContainsRegex("WRITE +2 +1.0 +0 +2.0 s"));
    EXPECT_THAT(view, Not(HasSubstr("OPEN")));
}

TEST_F(Views, PrometheusEscapesLabelsAndAccumulatesBuckets) {
    const std::string view = prometheus_view(snapshot());
    const std::string labels = R"({export="server:/my data",mountpoint="/mnt/a \"b\"\\x0a\\xff")";
    const std::string bucket = "rdma_fuse_call_duration_seconds_bucket" + labels + R"(,operation="READ",le=)";
    EXPECT_THAT(view, HasSubstr("# TYPE rdma_fuse_bytes_read_total counter\nrdma_fuse_bytes_read_total" +
                                labels + "} 31457280\n"));
    EXPECT_THAT(view, HasSubstr("rdma_fuse_connections" + labels + "} 1\n"));
    EXPECT_THAT(view, HasSubstr(bucket + "\"6.4e-05\"} 0\n" + bucket + "\"0.000256\"} 90\n"));
    EXPECT_THAT(view, HasSubstr(bucket + "\"+Inf\"} 100\n"));
}

TEST_F(Views, MountstatsKeepsEachNameOneWord) {
    const std::string view = mountstats_view(snapshot());
    EXPECT_THAT(view,
                testing::StartsWith(R"(device server:/my\040data mounted on /mnt/a\040"b"\x0a\xff with)"));
    EXPECT_THAT(view, HasSubstr("bytes:\t20971520 0 10485760 0 "));
    EXPECT_THAT(view, HasSubstr("READ: 100 100 0 0 0 0 0 59 0\n"));
    EXPECT_THAT(view, HasSubstr("WRITE: 0 0 0 0 0 0 0 0 0\n"));
}

}  // namespace
}  // namespace fuse
