#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <list>

#include "xprt/connection.h"

namespace xprt::test {

using namespace std::chrono_literals;

constexpr uint32_t kProgram = 100003;
constexpr uint32_t kCallbackProgram = 0x40000000;
constexpr size_t kMiB = size_t{1} << 20;

[[nodiscard]] Bytes bytes(std::string_view text);
[[nodiscard]] std::string text(Bytes bytes);
// No byte is zero, and no two seeds give the same.
[[nodiscard]] std::string pattern(size_t size, unsigned seed = 1);
[[nodiscard]] std::string padded(std::string data);

template <class... T>
[[nodiscard]] std::string xdr(const T&... values) {
    Encoder encoder;
    encoder(values...);
    return text(encoder.bytes());
}

[[nodiscard]] std::string reply_header(uint32_t xid, uint32_t accept_stat = 0);
[[nodiscard]] std::string call_header(uint32_t xid, uint32_t program, uint32_t procedure);

// An RPC message as a server has put it together.
struct Request {
    uint32_t xid = 0;
    std::string message;

    [[nodiscard]] std::string arguments() const;
};

// A server that does only what the test tells it, on the test's own thread, over its latest connection.
class FakeServer {
public:
    virtual ~FakeServer() = default;
    [[nodiscard]] virtual Protocol protocol() const = 0;
    [[nodiscard]] virtual Address address() const = 0;
    // Accepts connections, and moves what has arrived to the inbox.
    virtual void pump() = 0;
    // Answers with `results`, then `data` as an opaque<> that may be placed directly.
    virtual void reply(uint32_t xid, const std::string& results,
                       const std::optional<std::string>& data = {}) = 0;
    // Sends any small RPC message.
    virtual void send(const std::string& message) = 0;
    virtual void hang_up() = 0;

    std::deque<Request> inbox;
};
[[nodiscard]] std::unique_ptr<FakeServer> make_server();

// A call under way, with the memory that it refers to.
struct Exchange {
    std::string head;
    std::string payload;
    std::string tail;
    size_t max_results = 64;
    size_t max_data = 0;
    std::optional<base::Result<Reply>> outcome;

    [[nodiscard]] std::string arguments() const { return head + padded(payload) + tail; }
};

class Fixture : public testing::Test {
protected:
    explicit Fixture(PoolLimits limits = {16 * kMiB});
    ~Fixture() override;

    [[nodiscard]] Address address(const std::string& host, uint16_t port);
    // These throw if what they wait for does not happen.
    void until(const std::function<bool()>& condition);
    base::Result<std::shared_ptr<Connection>> try_connect();
    void connect();
    // Connects and makes a first call, which brings the credits.
    void warm_up();
    Exchange& start(Exchange exchange = {});
    Request next_request();
    Reply finish(Exchange& exchange);
    // 0 if it succeeded.
    int error_of(Exchange& exchange);
    // Sends the call, checks its arguments, answers it and checks the reply.
    void round_trip(Exchange exchange = {}, const std::string& results = "okay",
                    const std::optional<std::string>& data = {});
    std::vector<Buffer> exhaust_pool();

    base::Loop loop;
    Pool pool;
    std::unique_ptr<FakeServer> server = make_server();
    ConnectOptions options;
    std::vector<base::Error> losses;
    std::list<Exchange> exchanges;
    std::shared_ptr<Connection> connection;
};

}  // namespace xprt::test
