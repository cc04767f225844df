#include "base/log.h"
#include "tests/transport/fake_responder.h"
#include "tests/transport/hardware.h"
#include "xprt/devices.h"

namespace xprt::test {
namespace {

class Wire : public Fixture {
protected:
    ~Wire() override { hardware = {}; }

    FakeResponder& fake = static_cast<FakeResponder&>(*server);
    const rdma::Header& sent = fake.last_header;
};

TEST(BeforeAnyDevice, SaysThatThereIsNone) {
    base::Loop loop;
    Pool pool({});
    const ConnectOptions options;
    const auto connection = loop.run(xprt::connect(options, pool));
    ASSERT_FALSE(connection);
    EXPECT_EQ(connection.error().code, ENODEV);
    EXPECT_TRUE(connection.error().message.starts_with("no RDMA device"));
    EXPECT_EQ(list_ports().error().code, ENODEV);
}

TEST(BeforeAnyDevice, RootIsExemptFromTheMemlockLimit) {
    const MemlockLimit limit(0);
    EXPECT_EQ(fit_memlock({}, 4).value().capacity, PoolLimits().capacity);
}

TEST_F(Wire, ChoosesChunksByEachMessagesSize) {
    connect();
    round_trip({.payload = pattern(1000), .max_data = 1000});
    EXPECT_EQ(sent, (rdma::Header{sent.xid, 64}));

    round_trip({.head = "head", .payload = pattern(5001), .tail = "tail"});
    EXPECT_EQ(sent.proc, rdma::Proc::msg);
    EXPECT_EQ(sent.position, 44);
    EXPECT_EQ(sent.read.at(0).length, 5001);
    EXPECT_EQ(fake.last_send_size, 28 + 24 + 48);

    round_trip({.max_data = 5001}, "okay", pattern(5001));
    EXPECT_EQ(sent.write.at(0).length, 5004);
    EXPECT_TRUE(sent.reply.empty());

    round_trip({.max_results = 5000}, pattern(5000));
    EXPECT_TRUE(sent.write.empty());
    EXPECT_EQ(sent.reply.size(), 1);

    round_trip({.head = pattern(5000)});
    EXPECT_EQ(sent.proc, rdma::Proc::nomsg);
    EXPECT_EQ(sent.position, 0);
    EXPECT_EQ(sent.read.at(0).length, 5040);
}

TEST_F(Wire, TakesItsThresholdsFromThePrivateData) {
    for (const auto& [data, send, receive] :
         {std::tuple(xdr(0xf6ab0e18, 0x01000201), 2048U, 3072U), std::tuple(std::string(), 1024U, 1024U)}) {
        fake.private_data = data;
        connect();
        EXPECT_EQ(fake.offered_private_data, xdr(0xf6ab0e18, 0x01000303));
        EXPECT_EQ(connection->info().inline_send, send);
        EXPECT_EQ(connection->info().inline_receive, receive);
        round_trip({.payload = pattern(send - 68), .max_data = receive - 200});
        EXPECT_EQ(fake.last_send_size, send);
        EXPECT_TRUE(sent.write.empty());
        round_trip({.payload = pattern(send - 67), .max_data = receive});
        EXPECT_FALSE(sent.read.empty() || sent.write.empty());
    }
}

TEST_F(Wire, SendBuffersGrowWithTheThreshold) {
    options.max_inline = 8192;
    fake.private_data = xdr(0xf6ab0e18, 0x01000707);
    connect();
    round_trip({.head = pattern(8192 - 68), .max_results = 8000}, pattern(8000));
    EXPECT_EQ(fake.last_send_size, 8192);
}

TEST_F(Wire, PadsAGatheredPayloadWithZeros) {
    connect();
    round_trip({.head = pattern(400)});
    for (size_t size = 1; size <= 8; ++size) {
        round_trip({.payload = pattern(size), .tail = "tail"});
        EXPECT_EQ(fake.last_send_size, 28 + 40 + xdr_round_up(size) + 4);
    }
}

TEST_F(Wire, AServerThatWritesItsPaddingDamagesNothing) {
    fake.writes_padding = true;
    connect();
    round_trip({.max_results = 5000, .max_data = 8191}, pattern(5000), pattern(8191, 2));
    round_trip({.max_data = 8191}, "okay", pattern(4097));
}

TEST_F(Wire, TheServerReachesThePoolsOwnMemory) {
    connect();
    const uint8_t* next = pool.try_acquire(kMiB).data();
    round_trip({.payload = pattern(kMiB)});
    EXPECT_EQ(sent.read.at(0).offset, reinterpret_cast<uintptr_t>(next));
    const int registrations = hardware.registrations;
    Exchange& call = start({.max_data = kMiB});
    server->reply(next_request().xid, "", pattern(100));
    const Reply reply = finish(call);
    Decoder decoder(reply.results.bytes());
    EXPECT_EQ(reply.take_data(decoder, kMiB).data(), next);
    EXPECT_EQ(sent.write.at(0).offset, reinterpret_cast<uintptr_t>(next));
    EXPECT_EQ(hardware.registrations, registrations);
}

TEST_F(Wire, StartsWithOneCreditAndFollowsTheGrant) {
    options.max_calls = 6;
    connect();
    for (int i = 0; i < 40; ++i) start();
    size_t allowed = 1;
    for (const auto& [grant, believed] : {std::pair(3U, 3U), {0, 1}, {UINT32_MAX, 6}, {2, 2}}) {
        until([&] { return server->inbox.size() >= allowed; });
        loop.run(base::sleep(30ms));
        server->pump();
        ASSERT_EQ(server->inbox.size(), allowed);
        // The grant comes with the last reply, and the others hold the calls back.
        for (; allowed > 0; --allowed) {
            fake.credits = allowed == 1 ? grant : 1;
            server->reply(next_request().xid, "okay");
        }
        allowed = believed;
    }
}

TEST_F(Wire, ACallbacksCreditsAreNoGrant) {
    warm_up();
    fake.credits = 2;
    server->send(call_header(1, kCallbackProgram, 0));
    next_request();
    EXPECT_EQ(sent, (rdma::Header{1, 2}));
    EXPECT_EQ(connection->info().credits, 64);
}

TEST_F(Wire, ReportsRdmaErrorsAndBadHeadersAndCarriesOn) {
    connect();
    for (const auto& [rest, code] : {std::pair(xdr(1, 64, 4, 2), EMSGSIZE),
                                     {xdr(2, 64, 4, 1, 2, 2), EPROTONOSUPPORT},
                                     {xdr(1, 64, 0, 0, 1, 1000), EPROTO},
                                     {xdr(1, 64, 1, 0, 0, 0), EPROTO},
                                     {xdr(1, 64, 3), EPROTO}}) {
        Exchange& call = start();
        fake.send_raw(xdr(next_request().xid) + rest);
        EXPECT_EQ(error_of(call), code);
    }
    round_trip();
}

TEST_F(Wire, RefusesChunksThatWereNotOfferedOrNotFilled) {
    connect();
    for (const auto& [written, claimed] : {std::pair(65536U, 65540U), {0, 65536}, {40000, 65536}, {0, 100}}) {
        Exchange& call = start({.max_data = 65536});
        const uint32_t xid = next_request().xid;
        rdma::Header header{.xid = xid, .credits = 64, .write = fake.place(sent.write, pattern(written))};
        header.write.at(0).length = claimed;
        fake.send(header, reply_header(xid) + xdr(claimed));
        EXPECT_EQ(error_of(call), EPROTO) << written << " " << claimed;
    }
}

TEST_F(Wire, ATruncatedOrOversizedMessageEndsTheConnection) {
    for (const size_t size : {0, 12, 4100}) {
        connect();
        Exchange& call = start();
        next_request();
        fake.send_raw(pattern(size));
        EXPECT_EQ(error_of(call), ECONNRESET);
    }
}

TEST_F(Wire, ReadDepthsComeFromTheDeviceAndThePeer) {
    hardware.adjust_limits = [](ibv_device_attr& limits) {
        limits.max_qp_rd_atom = 32;
        limits.max_qp_init_rd_atom = 2;
    };
    fake.read_depth = 8;
    connect();
    // The responder is told the depths from its own side.
    EXPECT_EQ(fake.offer.initiator_depth, 32);
    EXPECT_EQ(fake.offer.responder_resources, 2);
    EXPECT_EQ(connection->info().responder_resources, 8);
    EXPECT_EQ(connection->info().initiator_depth, 2);
}

TEST_F(Wire, ReadDepthsAreLimitedByTheirFieldsWidth) {
    hardware.adjust_limits = [](ibv_device_attr& limits) {
        limits.max_qp_rd_atom = 256;
        limits.max_qp_init_rd_atom = 1024;
    };
    // The real device allows less, so only the request matters.
    static_cast<void>(try_connect());
    EXPECT_EQ(hardware.asked.responder_resources, 255);
    EXPECT_EQ(hardware.asked.initiator_depth, 255);
}

TEST_F(Wire, KeepsWithinASmallDevicesLimits) {
    hardware.adjust_limits = [](ibv_device_attr& limits) {
        limits.max_sge = 1;
        limits.max_qp_wr = 32;
    };
    warm_up();
    EXPECT_EQ(connection->info().credits, 8);
    round_trip({.payload = "odd"});
    EXPECT_EQ(sent.read.size(), 1);
}

TEST_F(Wire, LogsItsAttributesInOneLine) {
    base::log::set_level(base::log::Level::info);
    testing::internal::CaptureStderr();
    connect();
    const std::string log = testing::internal::GetCapturedStderr();
    const std::string line = fmt::format(
        "connected to {} over RDMA: device rxe0, NUMA node {}, responder resources 16, initiator depth 16, "
        "inline send 4096, inline receive 4096\n",
        options.remote.to_string(), numa_node_of_netdev("eth0"));
    EXPECT_TRUE(log.ends_with(line)) << log;
    EXPECT_EQ(std::ranges::count(log, '\n'), 1);
}

TEST_F(Wire, PostsOnePassAsOneChainAndSignalsFewSends) {
    warm_up();
    static auto* const post = hardware.queue_pair->context->ops.post_send;
    static std::vector<std::pair<int, int>> chains;  // Sends, and how many were signalled
    hardware.queue_pair->context->ops.post_send = [](ibv_qp* qp, ibv_send_wr* first, ibv_send_wr** refused) {
        if (qp == hardware.queue_pair && first->opcode == IBV_WR_SEND) {
            auto& [sends, signalled] = chains.emplace_back();
            for (const ibv_send_wr* request = first; request != nullptr; request = request->next, ++sends) {
                signalled += (request->send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
            }
        }
        return post(qp, first, refused);
    };
    for (int i = 0; i < 32; ++i) start();
    until([&] { return server->inbox.size() == 32; });
    hardware.queue_pair->context->ops.post_send = post;
    EXPECT_EQ(chains, (std::vector<std::pair<int, int>>{{32, 4}}));
}

TEST_F(Wire, WaitsForASlowServerButNoticesADeadOneWithEveryCreditInUse) {
    connect();
    Exchange& call = start();
    next_request();
    loop.run(base::sleep(2500ms));
    ASSERT_TRUE(connection->connected());
    fake.die();
    const base::Time death = base::Clock::now();
    EXPECT_EQ(error_of(call), ECONNRESET);
    EXPECT_LT(base::Clock::now() - death, 20s);
    EXPECT_EQ(losses.at(0).message, "the server stopped answering");
}

TEST_F(Wire, RegistersMemoryWithRelaxedOrdering) {
    hardware.registrations = hardware.relaxed_registrations = 0;
    connect();
    round_trip({.payload = pattern(kMiB), .max_data = kMiB}, "okay", pattern(kMiB, 2));
    EXPECT_GT(hardware.registrations, 2);
    EXPECT_EQ(hardware.relaxed_registrations, hardware.registrations);
}

TEST_F(Wire, APatientAttemptEndsWhenItIsStopped) {
    fake.accepting = false;
    std::stop_source source;
    options.timeout = 1h;
    options.stop = source.get_token();
    base::Timer timer;
    timer.start(300ms, [&] { source.request_stop(); });
    EXPECT_FALSE(try_connect());
    EXPECT_TRUE(source.stop_requested());
}

TEST_F(Wire, AttemptsOverlapAndLeaveNothingAtTheirTimeout) {
    fake.accepting = false;
    options.timeout = 1s;
    const Holdings before = Holdings::now();
    for (int i = 0; i < 3; ++i) base::spawn(xprt::connect(options, pool));
    EXPECT_EQ(try_connect().error().code, ETIMEDOUT);
    until([&] { return Holdings::now() == before; });
    fake.accepting = true;
    options.timeout = 30s;
    warm_up();
}

}  // namespace
}  // namespace xprt::test
