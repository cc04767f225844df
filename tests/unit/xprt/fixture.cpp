#include "tests/unit/xprt/fixture.h"

#include "base/log.h"

namespace xprt::test {

namespace {

template <class T>
base::Detached store(base::Task<T> task, std::optional<T>* outcome) {
    T value = co_await task;
    outcome->emplace(std::move(value));
}

base::Task<base::Result<Reply>> make_call(Connection* connection, Call call) {
    auto reply = co_await connection->call(call);
    co_return reply;
}

}  // namespace

Bytes bytes(std::string_view text) {
    return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

std::string text(Bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string pattern(size_t size, unsigned seed) {
    constexpr size_t kPeriod = 4099;  // a prime, so that a misplaced page shows
    std::string data(std::min(size, kPeriod), 0);
    for (char& byte : data) {
        seed = seed * 1103515245 + 12345;
        byte = static_cast<char>((seed >> 16) % 255 + 1);
    }
    while (data.size() < size) data += data.substr(0, size - data.size());
    return data;
}

std::string padded(std::string data) {
    data.resize(xdr_round_up(data.size()));
    return data;
}

std::string reply_header(uint32_t xid, uint32_t accept_stat) {
    return xdr(xid, 1, 0, 0, 0, accept_stat);
}

std::string call_header(uint32_t xid, uint32_t program, uint32_t procedure) {
    return xdr(xid, 0, 2, program, 1, procedure, 0, 0, 0, 0);
}

std::string Request::arguments() const {
    Decoder decoder(bytes(message));
    decoder.fixed(28);
    decoder.opaque();  // credentials
    decoder.fixed(4);
    decoder.opaque();  // verifier
    return text(decoder.rest());
}

Fixture::Fixture(PoolLimits limits) : pool(limits) {
    base::log::set_level(base::log::Level::warning);
    loop.run(base::sleep(0s));  // the loop opens its own descriptors now
    options.protocol = server->protocol();
    options.remote = server->address();
    options.reserved_port = false;
    options.program = kProgram;
    options.version = 4;
    options.max_message = limits.largest - 4096;
    options.timeout = 30s;
    options.callback_program = kCallbackProgram;
    options.on_lost = [this](const base::Error& error) { losses.push_back(error); };
}

Fixture::~Fixture() {
    if (connection) connection->close();
    loop.run(base::sleep(0s));
    exchanges.clear();
    EXPECT_EQ(pool.in_use(), 0);
}

Address Fixture::address(const std::string& host, uint16_t port) {
    return loop.run(resolve(host, port, AF_UNSPEC)).value().at(0);
}

void Fixture::until(const std::function<bool()>& condition) {
    const base::Time deadline = base::Clock::now() + 40s;
    for (server->pump(); !condition(); server->pump()) {
        if (base::Clock::now() > deadline) throw std::runtime_error("waited in vain");
        loop.run(base::sleep(200us));
    }
}

base::Result<std::shared_ptr<Connection>> Fixture::try_connect() {
    std::optional<base::Result<std::shared_ptr<Connection>>> outcome;
    store(xprt::connect(options, pool), &outcome);
    until([&] { return outcome.has_value(); });
    return std::move(*outcome);
}

void Fixture::connect() {
    auto made = try_connect();
    if (!made) throw std::runtime_error(made.error().message);
    connection = std::move(*made);
}

void Fixture::warm_up() {
    connect();
    round_trip();
}

Exchange& Fixture::start(Exchange exchange) {
    Exchange& kept = exchanges.emplace_back(std::move(exchange));
    Call call{1, nullptr, bytes(kept.head), {}, bytes(kept.tail), kept.max_results, kept.max_data};
    if (!kept.payload.empty()) {
        // What lies behind the payload must never pass for its padding.
        const Buffer memory = loop.run(pool.acquire(xdr_round_up(kept.payload.size())));
        std::memset(memory.data(), 0xee, memory.size());
        std::memcpy(memory.data(), kept.payload.data(), kept.payload.size());
        call.payload = memory.slice(0, kept.payload.size());
    }
    store(make_call(connection.get(), call), &kept.outcome);
    return kept;
}

Request Fixture::next_request() {
    until([&] { return !server->inbox.empty(); });
    Request request = std::move(server->inbox.front());
    server->inbox.pop_front();
    return request;
}

int Fixture::error_of(Exchange& exchange) {
    until([&] { return exchange.outcome.has_value(); });
    return *exchange.outcome ? 0 : exchange.outcome->error().code;
}

Reply Fixture::finish(Exchange& exchange) {
    if (error_of(exchange) != 0) throw std::runtime_error(base::describe(exchange.outcome->error()));
    return std::move(**exchange.outcome);
}

void Fixture::round_trip(Exchange exchange, const std::string& results,
                         const std::optional<std::string>& data) {
    Exchange& call = start(std::move(exchange));
    const Request request = next_request();
    EXPECT_TRUE(request.arguments() == call.arguments()) << "payload of " << call.payload.size();
    server->reply(request.xid, results, data);
    const Reply reply = finish(call);
    Decoder decoder(reply.results.bytes());
    EXPECT_TRUE(text(decoder.fixed(results.size())) == results) << "results of " << results.size();
    if (data) {
        EXPECT_TRUE(text(reply.take_data(decoder, call.max_data).bytes()) == *data)
            << "data of " << data->size();
    }
    EXPECT_TRUE(decoder.ok() && decoder.rest().empty());
    exchanges.pop_back();
}

std::vector<Buffer> Fixture::exhaust_pool() {
    std::vector<Buffer> held;
    while (pool.in_use() < pool.capacity()) held.push_back(pool.try_acquire(pool.largest()));
    return held;
}

}  // namespace xprt::test
