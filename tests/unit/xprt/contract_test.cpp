#include "tests/unit/xprt/fixture.h"

namespace xprt::test {
namespace {

class Contract : public Fixture {
protected:
    void answer_all(size_t calls) {
        for (size_t i = 0; i < calls; ++i) {
            const Request request = next_request();
            server->reply(request.xid, request.arguments());
        }
    }
};

TEST_F(Contract, CarriesPayloadsAndDataOfAnyLength) {
    connect();
    for (const size_t middle : {size_t{3}, size_t{4000}, size_t{16384}, size_t{65536}, kMiB - 2}) {
        for (size_t size = middle - 2; size <= middle + 2; ++size) {
            round_trip({.head = "head", .payload = pattern(size), .tail = size % 2 == 0 ? "" : "tail"});
            round_trip({.max_data = size}, "okay", pattern(size, 2));
        }
    }
}

TEST_F(Contract, CarriesShortAndEmptyData) {
    connect();
    for (const size_t size : {0, 1, 5, 4096, 70001}) round_trip({.max_data = kMiB}, "okay", pattern(size));
}

TEST_F(Contract, CarriesLongCallsAndLongReplies) {
    connect();
    round_trip({.head = pattern(70000)});
    round_trip({.head = pattern(5000), .payload = pattern(9001, 2), .tail = pattern(300, 3)});
    round_trip({.max_results = 70000}, pattern(70000));
    round_trip({.max_results = 70000});
    round_trip({.head = pattern(8000), .max_results = 9000, .max_data = 30001}, pattern(9000),
               pattern(30001, 2));
}

TEST_F(Contract, LargeDataStaysInThePool) {
    connect();
    Exchange& call = start({.max_data = kMiB});
    server->reply(next_request().xid, "", pattern(kMiB));
    const Reply reply = finish(call);
    Decoder decoder(reply.results.bytes());
    EXPECT_NE(reply.take_data(decoder, kMiB).regbuf(), nullptr);
}

class LargeMessages : public Fixture {
protected:
    LargeMessages() : Fixture({32 * kMiB, 4 * kMiB + 8192}) {}
};

TEST_F(LargeMessages, FourMebibytesTravelEachWay) {
    connect();
    round_trip({.head = "head", .payload = pattern(4 * kMiB)});
    round_trip({.max_data = 4 * kMiB}, "okay", pattern(4 * kMiB, 2));
}

TEST_F(Contract, RefusesACallBeyondTheLargestMessage) {
    options.max_message = 65536;
    connect();
    EXPECT_EQ(error_of(start({.payload = pattern(65536)})), EMSGSIZE);
    EXPECT_EQ(error_of(start({.max_data = 65537})), EMSGSIZE);
    round_trip();
}

TEST_F(Contract, PipelinesUpToTheLimitAndMatchesRepliesInAnyOrder) {
    options.max_calls = 8;
    warm_up();
    for (uint32_t i = 0; i < 20; ++i) start({.head = xdr(i)});
    until([&] { return server->inbox.size() >= 8; });
    EXPECT_EQ(connection->info().credit_waits, 12);
    std::reverse(server->inbox.begin(), server->inbox.end());
    answer_all(20);
    for (Exchange& call : exchanges) EXPECT_EQ(text(finish(call).results.bytes()), call.head);
}

TEST_F(Contract, ReportsRefusalsAndCarriesOn) {
    connect();
    const std::vector<std::pair<std::string, int>> cases{{xdr(1, 1, 1, 5), EACCES},
                                                         {xdr(1, 0, 0, 0, 1), EPROTONOSUPPORT},
                                                         {xdr(1, 0, 0), EPROTO},
                                                         {xdr(1, 0, 0, 4000), EPROTO}};
    for (const auto& [rest, code] : cases) {
        Exchange& call = start();
        server->send(xdr(next_request().xid) + rest);
        EXPECT_EQ(error_of(call), code);
    }
    round_trip();
}

TEST_F(Contract, DropsUnsolicitedAndDuplicateReplies) {
    warm_up();
    for (int i = 0; i < 30; ++i) {
        Exchange& call = start();
        const uint32_t xid = next_request().xid;
        server->send(reply_header(xid + 1000) + "nope");
        server->send(reply_header(xid) + "good");
        server->send(reply_header(xid) + "late");
        EXPECT_EQ(text(finish(call).results.bytes()), "good");
    }
    EXPECT_TRUE(losses.empty());
}

TEST_F(Contract, AnswersCallbacksEvenWithEveryCreditInUseAndTheSameXid) {
    options.max_calls = 1;
    options.on_callback = [](uint32_t, Decoder& arguments, Encoder& results) {
        results(arguments.get<uint32_t>() + 1);
        return arguments.ok();
    };
    connect();
    Exchange& call = start();
    const uint32_t xid = next_request().xid;
    for (uint32_t i = 0; i < 100; ++i) {
        server->send(call_header(xid, kCallbackProgram, 1) + xdr(i));
        ASSERT_EQ(next_request().message, reply_header(xid) + xdr(i + 1));
    }
    EXPECT_FALSE(call.outcome);
    server->reply(xid, "okay");
    EXPECT_EQ(error_of(call), 0);
}

TEST_F(Contract, ACallbackMayDestroyTheConnection) {
    options.on_callback = [this](uint32_t, Decoder& arguments, Encoder&) {
        connection->close();
        connection.reset();
        return arguments.get<uint32_t>() == 7;
    };
    warm_up();
    server->send(call_header(1, kCallbackProgram, 1) + xdr(7));
    until([&] { return !connection; });
    EXPECT_TRUE(losses.empty());
}

TEST_F(Contract, AMalformedCallbackEndsTheConnection) {
    warm_up();
    server->send(xdr(1, 0, 2));
    until([&] { return !losses.empty(); });
    EXPECT_NE(losses[0].message.find("malformed callback"), std::string::npos);
}

TEST_F(Contract, SmallRepliesAndWritesNeedNoFreePoolMemory) {
    connect();
    std::vector<Buffer> held = exhaust_pool();
    round_trip({.max_results = 2000, .max_data = 1000}, "okay", pattern(1000));
    round_trip({.head = pattern(20000)});
    held.pop_back();
    round_trip({.payload = pattern(kMiB), .max_results = 20000}, pattern(20000));
}

TEST_F(Contract, ALargeReplyWaitsForPoolMemory) {
    connect();
    std::vector<Buffer> held = exhaust_pool();
    Exchange& call = start({.max_results = 9000, .max_data = 9000});
    round_trip();
    held.pop_back();
    server->reply(next_request().xid, "okay");
    EXPECT_GT(finish(call).queued, 0s);
}

TEST_F(Contract, ALossFailsCallsThatAreSentOrWaiting) {
    options.max_calls = 1;
    connect();
    const std::vector<Buffer> held = exhaust_pool();
    start();
    start();
    start({.max_data = kMiB});
    next_request();
    server->hang_up();
    for (Exchange& call : exchanges) EXPECT_EQ(error_of(call), ECONNRESET);
    EXPECT_EQ(error_of(start()), ECONNRESET);
    EXPECT_FALSE(connection->connected());
    EXPECT_EQ(losses.size(), 1);
}

TEST_F(Contract, CloseFailsCallsWithoutReportingALoss) {
    connect();
    start({.payload = pattern(kMiB)});
    start({.max_data = kMiB});
    connection->close();
    connection.reset();
    for (Exchange& call : exchanges) EXPECT_EQ(error_of(call), ECONNRESET);
    EXPECT_TRUE(losses.empty());
}

TEST_F(Contract, AnIdleConnectionMayBeDestroyedInOnLost) {
    options.on_lost = [this](const base::Error& error) {
        connection->close();
        connection.reset();
        losses.push_back(error);
    };
    warm_up();
    server->hang_up();
    until([&] { return !connection; });
    EXPECT_EQ(losses.size(), 1);
}

TEST_F(Contract, SaysThatNothingListens) {
    options.remote = address(options.remote.host(), 1);
    const auto refused = try_connect();
    ASSERT_FALSE(refused);
    EXPECT_EQ(refused.error().code, ECONNREFUSED);
    EXPECT_TRUE(refused.error().message.starts_with("nothing is listening")) << refused.error().message;
}

}  // namespace
}  // namespace xprt::test
