#include "tests/sim/network.h"

#include <netinet/in.h>

#include <list>

#include "tests/sim/trace.h"

namespace sim {

namespace {

constexpr uint64_t kMaxBoots = 6;

base::Task<base::Result<std::vector<xprt::Address>>> resolve(const std::string& /*host*/, uint16_t /*port*/,
                                                             int /*family*/) {
    std::vector<xprt::Address> addresses(1);
    addresses[0].storage.ss_family = AF_INET;  // no socket is ever made for it
    co_return addresses;
}

}  // namespace

// One connection. When it is cut, the server's end goes at once and the client finds out later. Until then
// what was already on its way may arrive or not, and a call may even be executed afterwards.
class Network::Wire final : public xprt::Connection, public Peer, public std::enable_shared_from_this<Wire> {
public:
    Wire(Network& network, unsigned machine, xprt::ConnectOptions options, xprt::Pool& pool)
        : network_(network), machine_(machine), options_(std::move(options)), pool_(pool) {}

    base::Task<base::Result<xprt::Reply>> call(const xprt::Call& call) override;
    void close() override;
    [[nodiscard]] bool connected() const override { return connected_; }
    [[nodiscard]] xprt::ConnectionInfo info() const override { return {}; }

    [[nodiscard]] unsigned machine() const override { return machine_; }
    [[nodiscard]] bool alive() const override { return alive_; }
    base::Task<bool> call_back(std::string arguments) override;

    void cut();

private:
    struct Exchange {
        Request request;
        std::optional<Answer> answer;
        bool rejected = false;
        base::Condition ended;
    };
    base::Task<> carry(std::shared_ptr<Exchange> exchange);
    [[nodiscard]] bool loses_message() { return !alive_ && network_.random_.one_in(2); }

    Network& network_;
    const unsigned machine_;
    const xprt::ConnectOptions options_;
    xprt::Pool& pool_;  // only while connected
    std::list<Exchange*> outstanding_;
    base::Timer discovery_;
    bool connected_ = true;
    bool alive_ = true;
};

base::Task<base::Result<xprt::Reply>> Network::Wire::call(const xprt::Call& call) {
    xprt::Buffer chunk;
    if (connected_ && call.max_data > 0) chunk = co_await pool_.acquire(call.max_data, this);
    if (!connected_ || chunk.size() < call.max_data) co_return base::fail(ECONNRESET, "the wire is cut");
    require(call.payload.empty() || call.payload.regbuf() != nullptr, "a payload lies outside the pool");

    xprt::Encoder message;
    for (const xprt::Bytes part : {call.head, xprt::Bytes(call.payload.bytes()), call.tail})
        message.fixed(part.data(), part.size());
    const auto exchange = std::make_shared<Exchange>();
    exchange->request = {shared_from_this(), call.auth->uid, std::string(as_text(message.bytes())),
                         !chunk.empty()};
    trace::absorb(exchange->request.arguments);
    ++network_.calls_;
    const auto place = outstanding_.insert(outstanding_.end(), exchange.get());
    if (alive_) network_.messages_.spawn(carry(exchange));
    co_await exchange->ended.wait();
    outstanding_.erase(place);

    const std::string_view sent = std::string_view(exchange->request.arguments).substr(call.head.size());
    require(sent.starts_with(as_text(call.payload.bytes())), "a payload changed while it was on the wire");
    if (exchange->rejected) co_return base::fail(EACCES, "the server rejected the credentials");
    if (!exchange->answer) co_return base::fail(ECONNRESET, "the wire is cut");
    const Answer& answer = *exchange->answer;
    require(answer.results.size() <= call.max_results && answer.placed.size() <= call.max_data,
            "a reply of {} bytes was given room for {}", answer.results.size(), call.max_results);
    xprt::Reply reply{xprt::Buffer::on_heap(answer.results.size())};
    std::memcpy(reply.results.data(), answer.results.data(), answer.results.size());
    if (!chunk.empty()) {
        std::memcpy(chunk.data(), answer.placed.data(), answer.placed.size());
        reply.placed = chunk.slice(0, answer.placed.size());
    }
    co_return reply;
}

base::Task<> Network::Wire::carry(std::shared_ptr<Exchange> exchange) {
    Server& server = network_.server_;
    const uint64_t boot = server.boot;
    co_await network_.travel();
    network_.tempt_fate(*this);
    if (server.boot != boot || loses_message()) co_return;

    const bool rejected = network_.withdrawn_;
    std::optional<Answer> answer;
    if (!rejected) answer = co_await server.execute(exchange->request);
    if (!alive_) co_return;
    network_.tempt_fate(*this);
    co_await network_.travel();
    if (!connected_ || loses_message()) co_return;
    if (answer) trace::absorb(answer->results);
    exchange->answer = std::move(answer);
    exchange->rejected = rejected;
    exchange->ended.notify_all();
}

base::Task<bool> Network::Wire::call_back(std::string arguments) {
    co_await network_.travel();
    if (!connected_ || loses_message()) co_return false;
    trace::absorb(arguments);
    xprt::Decoder in(as_bytes(arguments));
    xprt::Encoder out;
    require(options_.on_callback(nfs::kCompoundProcedure, in, out), "a callback was taken for garbage");
    co_await network_.travel();
    co_return alive_&& xprt::Decoder(out.bytes()).get<Status>() == Status::ok;
}

void Network::Wire::close() {
    alive_ = false;
    if (!std::exchange(connected_, false)) return;
    discovery_.cancel();
    pool_.cancel(this);
    for (Exchange* exchange : outstanding_) exchange->ended.notify_all();
}

void Network::Wire::cut() {
    if (!std::exchange(alive_, false)) return;
    note("network: a connection of m{} is cut", machine_);
    network_.was_calm_ = false;
    discovery_.start(network_.traits_.delay(), [this] {
        const std::shared_ptr<Wire> self = shared_from_this();
        close();
        if (options_.on_lost) options_.on_lost({ECONNRESET, "the wire is cut"});
    });
}

nfs::Transport Network::transport(unsigned machine) {
    return {resolve, [this, machine](const xprt::ConnectOptions& options, xprt::Pool& pool) {
                return connect(machine, options, pool);
            }};
}

base::Task<Network::Connected> Network::connect(unsigned machine, const xprt::ConnectOptions& options,
                                                xprt::Pool& pool) {
    co_await travel();
    if (base::now() < down_until_) co_return base::fail(ECONNREFUSED, "the server is down");
    const auto wire = std::make_shared<Wire>(*this, machine, options, pool);
    std::erase_if(wires_, std::mem_fn(&std::weak_ptr<Wire>::expired));
    wires_.push_back(wire);
    co_return wire;
}

size_t Network::open_connections() const {
    return std::count_if(wires_.begin(), wires_.end(), [](const std::weak_ptr<Wire>& weak) {
        return !weak.expired() && weak.lock()->connected();
    });
}

void Network::cut_all() {
    for (const std::weak_ptr<Wire>& weak : wires_) {
        if (const std::shared_ptr<Wire> wire = weak.lock()) wire->cut();
    }
}

// Each call comes here twice: before it is executed, and after.
void Network::tempt_fate(Wire& wire) {
    if (!faults_) return;
    if (random_.one_in(2 * traits_.cut_odds)) wire.cut();
    if (random_.one_in(2 * traits_.recall_odds)) server_.recall_something();
    if (random_.one_in(2 * traits_.restart_odds) && server_.boot < kMaxBoots) {
        cut_all();
        server_.restart();
        const base::Duration longest = random_.of({1ms, 100ms, 5000ms});
        down_until_ = base::now() + random_.up_to(longest);
    }
    if (random_.one_in(2 * traits_.loss_odds) && !lost_export_) lose_export();
}

void Network::lose_export() {
    lost_export_ = true;
    withdrawn_ = !random_.one_in(4);
    note("server: {}", withdrawn_ ? "withdraws the export" : "goes for good");
    if (!withdrawn_ || random_.one_in(2)) cut_all();
    if (withdrawn_) return;
    faults_ = false;
    down_until_ = base::Time::max();
    on_outage_();
}

}  // namespace sim
