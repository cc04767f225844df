#include <netinet/in.h>
#include <netinet/tcp.h>
#include <rapidcheck.h>
#include <unistd.h>

#include "tests/unit/xprt/fixture.h"
#include "xprt/tcp/record.h"

namespace xprt::test {
namespace {

std::string fragment(const std::string& data, bool last = true) {
    return xdr(static_cast<uint32_t>(data.size()) | (last ? tcp::kLastFragment : 0)) + data;
}

class FakeTcpServer final : public FakeServer {
public:
    FakeTcpServer() {
        const sockaddr_in any_port{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
        socklen_t size = sizeof any_port;
        EXPECT_EQ(bind(listener_, reinterpret_cast<const sockaddr*>(&any_port), size), 0);
        listen(listener_, 8);
        getsockname(listener_, reinterpret_cast<sockaddr*>(&address_.storage), &size);
    }
    ~FakeTcpServer() override {
        hang_up();
        close(listener_);
    }

    [[nodiscard]] Protocol protocol() const override { return Protocol::tcp; }
    [[nodiscard]] Address address() const override { return address_; }

    void pump() override {
        if (const int accepted = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK); accepted >= 0) {
            hang_up();
            socket_ = accepted;
            const int on = 1;
            setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        }
        output.erase(0, std::max<ssize_t>(::send(socket_, output.data(), output.size(), MSG_NOSIGNAL), 0));
        std::array<char, 65536> block;
        for (ssize_t size = 0; reading && (size = read(socket_, block.data(), block.size())) > 0;) {
            input.append(block.data(), size);
        }
        while (input.size() >= 4) {
            Decoder decoder(bytes(input));
            const size_t size = decoder.get<uint32_t>() ^ tcp::kLastFragment;
            if (decoder.rest().size() < size) break;
            inbox.push_back({decoder.get<uint32_t>(), input.substr(4, size)});
            input.erase(0, 4 + size);
        }
    }

    void reply(uint32_t xid, const std::string& results, const std::optional<std::string>& data) override {
        send(reply_header(xid) + results + (data ? xdr(*data) : ""));
    }
    void send(const std::string& message) override { output += fragment(message); }
    void hang_up() override {
        if (socket_ >= 0) close(std::exchange(socket_, -1));
        input.clear();
        output.clear();
    }

    std::string input;
    std::string output;
    bool reading = true;

private:
    int listener_ = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
    int socket_ = -1;
    Address address_;
};

class Tcp : public Fixture {
protected:
    Tcp() : Fixture({64 * kMiB}) {}

    FakeTcpServer& fake = static_cast<FakeTcpServer&>(*server);
};

TEST_F(Tcp, AcceptsAReplyLargerThanTheEstimate) {
    connect();
    round_trip({.max_results = 4}, pattern(kMiB));
    round_trip({.max_results = 9000}, pattern(100000));
}

TEST_F(Tcp, JoinsFragments) {
    connect();
    Exchange& call = start({.max_results = 60000});
    const std::string message = reply_header(next_request().xid) + pattern(60000);
    fake.output =
        fragment(message.substr(0, 30001), false) + fragment("", false) + fragment(message.substr(30001));
    const Reply reply = finish(call);
    EXPECT_TRUE(text(reply.results.bytes()) == pattern(60000));
    EXPECT_NE(reply.results.regbuf(), nullptr);
}

TEST_F(Tcp, AnImpossibleRecordEndsTheConnection) {
    const std::string half = fragment(pattern(options.max_message / 2 + 4), false);
    for (const std::string& stream : {xdr(0xffffffffU), fragment("tiny"), half + half}) {
        connect();
        Exchange& call = start();
        next_request();
        fake.output = stream;
        EXPECT_EQ(error_of(call), ECONNRESET);
    }
    EXPECT_EQ(losses.size(), 3);
}

TEST_F(Tcp, AReplyCutShortFreesItsBuffer) {
    connect();
    Exchange& call = start({.max_data = kMiB});
    fake.output = fragment(reply_header(next_request().xid) + pattern(kMiB)).substr(0, 50000);
    until([&] { return fake.output.empty(); });
    server->hang_up();
    EXPECT_EQ(error_of(call), ECONNRESET);
    EXPECT_EQ(pool.in_use(), 0);
}

TEST_F(Tcp, AReplyToACallStillBeingWrittenEndsTheConnection) {
    connect();
    start();
    const uint32_t first = next_request().xid;
    fake.reading = false;
    constexpr uint32_t kCalls = 48;  // more than socket buffers hold
    for (uint32_t i = 0; i < kCalls; ++i) start({.payload = pattern(kMiB)});
    server->reply(first + kCalls, "okay");
    EXPECT_EQ(error_of(exchanges.back()), ECONNRESET);
    EXPECT_NE(losses.at(0).message.find("before receiving"), std::string::npos);
}

TEST_F(Tcp, AFloodOfCallbacksEndsTheConnection) {
    warm_up();
    fake.reading = false;
    until([&] {
        while (fake.output.size() < 65536) server->send(call_header(1, kCallbackProgram, 0));
        return !losses.empty();
    });
    EXPECT_NE(losses[0].message.find("callbacks"), std::string::npos);
}

TEST_F(Tcp, ConnectsFromAChosenAddressWithOrWithoutPrivilege) {
    options.reserved_port = true;
    options.local = address("127.0.0.2", 0);
    warm_up();
    EXPECT_EQ(connection->info().local, "127.0.0.2");
}

TEST_F(Tcp, ResolvesNamesAndNumbers) {
    EXPECT_EQ(address("2001:db8::1", 20049).to_string(), "[2001:db8::1]:20049");
    const std::string name = "localhost";
    EXPECT_EQ(loop.run(resolve(name, 7, AF_INET)).value().at(0).to_string(), "127.0.0.1:7");
    const std::string number = "127.0.0.1";
    EXPECT_EQ(loop.run(resolve(number, 7, AF_INET6)).error().code, EAFNOSUPPORT);
}

TEST(RecordReader, FindsTheRecordsHoweverTheyAreSplit) {
    EXPECT_TRUE(rc::check([] {
        const auto below = [](size_t limit) { return *rc::gen::inRange<size_t>(0, limit); };
        std::vector<std::string> sent(1 + below(5));
        std::string stream;
        for (std::string& record : sent) {
            record = pattern(below(2) == 0 ? below(20) : below(50000), stream.size());
            const size_t cut = below(record.size() + 1);
            stream += fragment(record.substr(0, cut), false) + fragment(record.substr(cut));
        }
        const size_t offered = below(50000);
        tcp::RecordReader reader(50000, [&](auto&, size_t) { return Buffer::on_heap(offered); });
        std::vector<std::string> found;
        for (size_t at = 0; at < stream.size();) {
            const size_t most = 1 + (below(2) == 0 ? below(8) : below(40000));
            size_t size = 0;
            for (const auto space : reader.spaces()) {
                size += stream.copy(reinterpret_cast<char*>(space.data()),
                                    std::min(space.size(), most - size), at + size);
            }
            at += size;
            reader.filled(size);
            while (const auto record = reader.next().value()) found.push_back(text(record->bytes()));
        }
        RC_ASSERT(found == sent);
    }));
}

}  // namespace

std::unique_ptr<FakeServer> make_server() {
    return std::make_unique<FakeTcpServer>();
}

}  // namespace xprt::test
