#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <sstream>

#include "tests/transport/fake_responder.h"
#include "tests/transport/hardware.h"
#include "xprt/devices.h"

namespace xprt::test {
namespace {

// The address of eth1, which is on the other NUMA node.
constexpr const char* kSecondHost = "198.51.100.1";
constexpr uint16_t kNfsRdmaPort = 20049;

// Speaks just enough NFSv4.0, which needs no session, to read and write one file.
class Knfsd : public Fixture {
protected:
    explicit Knfsd(PoolLimits limits = {}) : Fixture(limits) {
        options.remote = address(kServerHost, kNfsRdmaPort);
        hardware = {};
        std::ofstream(kPath).close();
        std::filesystem::permissions(kPath, std::filesystem::perms::all);
    }

    // PUTROOTFH, LOOKUP and a READ or WRITE with the anonymous stateid.
    static std::string compound(uint32_t operation, const std::string& tag = {}) {
        return xdr(tag, 0, 3, 24, 15, "file", operation, 0, 0, 0, 0, uint64_t{0});
    }
    static std::string write_head(size_t size) { return compound(38) + xdr(2, static_cast<uint32_t>(size)); }

    // Sleeps on the loop alone, so that a missed wake-up shows, and sits out the grace period.
    Reply run(Call call, const std::string& head) {
        const AuthSys root;
        call.procedure = 1;
        call.auth = &root;
        call.head = bytes(head);
        for (;;) {
            auto reply = loop.run(connection->call(call));
            if (!reply) throw std::runtime_error(base::describe(reply.error()));
            const auto status = Decoder(reply->results.bytes()).get<uint32_t>();
            if (status == 0) return std::move(*reply);
            if (status != 10013) throw std::runtime_error(fmt::format("NFS status {}", status));
            loop.run(base::sleep(200ms));
        }
    }

    Buffer in_pool(const std::string& data) {
        Buffer payload = pool.try_acquire(data.size());
        std::memcpy(payload.data(), data.data(), data.size());
        return payload;
    }

    void write(const Buffer& payload) {
        std::filesystem::resize_file(kPath, 0);
        run({.payload = payload, .max_results = 100}, write_head(payload.size()));
        std::stringstream on_disk;
        on_disk << std::ifstream(kPath).rdbuf();
        EXPECT_TRUE(on_disk.view() == text(payload.bytes())) << payload.size();
    }

    std::string read(size_t size, const Call& limits) {
        const Reply reply = run(limits, compound(25) + xdr(static_cast<uint32_t>(size)));
        Decoder decoder(reply.results.bytes());
        decoder.fixed(40);
        return text(reply.take_data(decoder, size).bytes());
    }

    Reply ping() { return loop.run(connection->call({})).value(); }

    static constexpr const char* kPath = "/srv/export/file";
};

TEST_F(Knfsd, WritesAndReadsEverySortOfLength) {
    connect();
    for (const size_t middle : {size_t{3}, size_t{3900}, size_t{4096}, size_t{65536}, kMiB - 2}) {
        for (size_t size = middle - 2; size <= middle + 2; ++size) {
            const std::string data = pattern(size, size);
            write(in_pool(data));
            EXPECT_TRUE(read(size, {.max_results = 100, .max_data = size}) == data) << size;
            EXPECT_TRUE(read(size, {.max_results = 100 + size}) == data) << size;
        }
    }
    EXPECT_EQ(connection->info().credits, 64);
    EXPECT_GT(connection->info().responder_resources, 0);
}

TEST_F(Knfsd, TakesALongCallAndReturnsErrChunk) {
    connect();
    std::string operations = xdr("", 0, 49);
    const std::string name(255, 'n');
    std::ofstream("/srv/export/" + name).close();
    for (int i = 0; i < 24; ++i) operations += xdr(24, 15, name);  // PUTROOTFH, LOOKUP
    operations += xdr(24);
    const Reply reply = run({.max_results = 1000}, operations);
    EXPECT_TRUE(text(reply.results.bytes()).starts_with(xdr(0, "", 49)));

    write(in_pool(pattern(65536)));
    const std::string head = compound(25) + xdr(65536);
    const AuthSys root;
    EXPECT_EQ(loop.run(connection->call({1, &root, bytes(head), {}, {}, 8000})).error().code, EMSGSIZE);
    ping();
}

class Knfsd64K : public Knfsd {
protected:
    Knfsd64K() : Knfsd({kMiB, 65536 + 8192}) {}
};

TEST_F(Knfsd64K, WorksWithASmallLargestMessage) {
    connect();
    write(in_pool(pattern(65536)));
    EXPECT_TRUE(read(65536, {.max_results = 100, .max_data = 65536}) == pattern(65536));
}

TEST_F(Knfsd, ConnectionsShareThePoolsRegistrations) {
    connect();
    const Buffer payload = in_pool(pattern(65536));
    write(payload);
    const auto first = connection;
    connect();
    first->close();
    const size_t pinned = Holdings::now().pinned_kib;
    EXPECT_GT(pinned, 1024);
    write(payload);
    EXPECT_LT(Holdings::now().pinned_kib, pinned + 64);
}

TEST_F(Knfsd, ARepOutlivesItsConnectionOnlyWhileItsReplyIsHeld) {
    const Holdings before = Holdings::now();
    connect();
    std::optional<Reply> held = run({}, xdr("kept", 0, 0));
    const uint8_t* rep = held->results.data();
    for (int i = 0; i < 20; ++i) ping();
    // This flushes every posted Receive.
    ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
    ASSERT_EQ(ibv_modify_qp(hardware.queue_pair, &attributes, IBV_QP_STATE), 0);
    until([&] { return !losses.empty(); });

    ASSERT_EQ(Holdings::now(), before);
    EXPECT_EQ(shell(fmt::format("for kind in qp cq mr; do rdma resource show $kind pid {}; done", getpid())),
              "");
    EXPECT_EQ(hardware.mappings, 1);
    EXPECT_EQ(text(held->results.bytes()), xdr(0, "kept", 0));
    held.reset();
    EXPECT_FALSE(is_mapped(rep));
}

TEST_F(Knfsd, EveryFailedAllocationUnwindsCompletely) {
    const Holdings before = Holdings::now();
    int step = 1;
    for (;; ++step) {
        hardware.fail_in = step;
        const auto made = try_connect();
        if (hardware.fail_in > 0) break;
        ASSERT_FALSE(made) << step;
        EXPECT_EQ(made.error().code, ENOMEM) << step;
        ASSERT_EQ(Holdings::now(), before) << step;
        EXPECT_EQ(hardware.mappings, 0) << step;
    }
    hardware.fail_in = 0;
    EXPECT_GT(step, 30);
}

TEST_F(Knfsd, SaysThatNoRouteLeadsThroughADevice) {
    // One address has no route at all, and the other's interface has no RDMA device.
    for (const char* host : {"203.0.113.1", kSecondHost}) {
        options.remote = address(host, kNfsRdmaPort);
        const auto made = try_connect();
        ASSERT_FALSE(made);
        EXPECT_EQ(made.error().code, EHOSTUNREACH);
        EXPECT_TRUE(made.error().message.starts_with("no route to")) << made.error().message;
    }
}

TEST_F(Knfsd, SaysHowToRaiseTheMemlockLimit) {
    for (const rlim_t bytes : {0, 16384}) {
        const MemlockLimit limit(bytes);
        for (const base::Error& error : {try_connect().error(), fit_memlock({}, 1).error()}) {
            EXPECT_EQ(error.code, ENOMEM);
            EXPECT_NE(error.message.find("ulimit -l"), std::string::npos) << error.message;
        }
    }
}

TEST_F(Knfsd, FourBusyConnectionsAndAFullPoolFitTheUsualMemlockLimit) {
    const MemlockLimit limit(8 * kMiB);
    Pool fitted(fit_memlock({}, 4).value());
    EXPECT_GE(fitted.capacity(), 5 * kMiB);
    std::vector<std::shared_ptr<Connection>> all;
    for (int i = 0; i < 4; ++i) {
        all.push_back(connection = loop.run(xprt::connect(options, fitted)).value());
        ping();
        for (int call = 0; call < 64; ++call) start({.head = xdr("", 0, 0)});
    }
    std::vector<Buffer> payloads(fitted.capacity() / fitted.largest());
    for (Buffer& payload : payloads) {
        payload = fitted.try_acquire(kMiB);
        write(payload);
    }
    EXPECT_GT(Holdings::now().pinned_kib << 10, fitted.capacity() + 2 * kMiB);
    for (Exchange& call : exchanges) EXPECT_EQ(error_of(call), 0);
    connection.reset();
}

TEST_F(Knfsd, CallsTakeTurnsWhenThePoolExceedsTheMemlockLimit) {
    connect();
    write(in_pool("x"));
    {
        const MemlockLimit limit(3 * kMiB);
        for (int i = 0; i < 6; ++i)
            start({.head = write_head(kMiB), .payload = pattern(kMiB), .max_results = 100});
        for (Exchange& call : exchanges) EXPECT_EQ(error_of(call), 0);
    }
    const Buffer payload = in_pool(pattern(kMiB, 2));
    while (pool.shed_registration()) {
    }
    {
        const MemlockLimit limit(kMiB);
        EXPECT_EQ(loop.run(connection->call({.payload = payload})).error().code, ENOMEM);
    }
    write(payload);
}

class SecondDevice : public Knfsd {
protected:
    SecondDevice() { shell("rdma link add rxe1 type rxe netdev eth1"); }

    void connect_to(const char* host) {
        options.remote = address(host, kNfsRdmaPort);
        connect();
    }
    // The command returns only once this process has let go of the device.
    void unplug() {
        auto deleted = std::async(std::launch::async, shell, "rdma link del rxe1");
        until([&] { return deleted.wait_for(0s) == std::future_status::ready; });
        deleted.get();
    }
};

TEST_F(SecondDevice, RepsAndUnwrittenDataFollowTheConnectionToAnotherNode) {
    const auto ports = list_ports().value();
    ASSERT_EQ(ports.size(), 2);
    ASSERT_NE(numa_node_of_netdev("eth0"), numa_node_of_netdev("eth1"));
    const PortInfo& port = ports[ports[0].device == "rxe1" ? 0 : 1];
    EXPECT_EQ(std::tuple(port.netdev, port.numa_node, port.mtu, port.active),
              std::tuple("eth1", numa_node_of_netdev("eth1"), 4096, true));

    connect();
    const Buffer unwritten = in_pool(pattern(kMiB));
    for (const auto& [host, netdev] : {std::pair(kServerHost, "eth0"), {kSecondHost, "eth1"}}) {
        const int node = numa_node_of_netdev(netdev);
        connect_to(host);
        EXPECT_EQ(connection->info().numa_node, node);
        write(unwritten);
        for (int i = 0; i < 8; ++i) EXPECT_EQ(numa_node_of(ping().results.data()), node);
        for (size_t at = 0; at < kMiB; at += 65536) EXPECT_EQ(numa_node_of(unwritten.data() + at), node);
    }
    EXPECT_TRUE(text(unwritten.bytes()) == pattern(kMiB));
    unplug();
    EXPECT_EQ(losses.size(), 1);
}

TEST_F(SecondDevice, ADeviceThatWasUsedEarlierIsLetGoAndWorksWhenItReturns) {
    for (int round = 0; round < 2; ++round) {
        if (round > 0) shell("rdma link add rxe1 type rxe netdev eth1");
        connect_to(kSecondHost);
        write(in_pool(pattern(9000)));
        connect_to(kServerHost);
        unplug();
        ping();
    }
    EXPECT_TRUE(losses.empty());
}

}  // namespace
}  // namespace xprt::test
