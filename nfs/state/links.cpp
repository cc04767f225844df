#include "nfs/state/links.h"

#include <algorithm>

#include "base/backoff.h"
#include "base/log.h"
#include "nfs/proto/types.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

// An attempt into a black hole takes seconds to fail, so the next one starts beside it.
constexpr base::Duration kAttemptInterval = 700ms;
constexpr size_t kMaxAttemptsPerLink = 8;
// Small calls on one link share posts, completions and wake-ups, so they spread only beyond this much.
constexpr size_t kSmallCalls = 24, kSmallLoad = 192 << 10;

bool names_server(const Config& config) {
    const auto& ports = config.remote_ports;
    return ports.empty() || std::find(ports.begin(), ports.end(), config.server) != ports.end();
}

}  // namespace

void Link::disconnect(std::string why) {
    if (connection) {
        last_error = std::move(why);
        last_info = connection->info();
        earlier_credit_waits += last_info.credit_waits;
        std::exchange(connection, nullptr)->close();
    }
    bound = false;
    changed.notify_all();
}

unsigned Links::count(const Config& config) {
    const size_t paths = std::max(config.remote_ports.size(), config.local_ports.size());
    return std::max<size_t>({1, config.nconnect, paths}) + (names_server(config) ? 0 : 1);
}

Links::Links(const Config& config, xprt::Pool& pool, xprt::CallbackHandler on_callback)
    : config_(config), pool_(pool), on_callback_(std::move(on_callback)) {
    const auto nth = [](const std::vector<std::string>& list, size_t index, const std::string& otherwise) {
        return list.empty() ? otherwise : list[index % list.size()];
    };
    const unsigned total = count(config);
    for (size_t index = 0; index < total; ++index) {
        Link& link = *links_.emplace_back(std::make_unique<Link>());
        const bool extra = index + 1 == total && !names_server(config);
        link.remote = extra ? config.server : nth(config.remote_ports, index, config.server);
        link.local = extra ? "" : nth(config.local_ports, index, "");
        if (anchor_ == nullptr && link.remote == config.server) anchor_ = &link;
    }
}

bool Links::any_usable() const {
    return std::any_of(links_.begin(), links_.end(), [](const auto& link) { return link->usable(); });
}

Link* Links::pick(size_t bytes) const {
    Link* first = nullptr;
    Link* best = nullptr;
    size_t usable = 0;
    for (const auto& link : links_) {
        if (!link->usable()) continue;
        if (++usable == 1) {
            first = link.get();
        } else if (best == nullptr || link->load < best->load) {
            best = link.get();
        }
    }
    if (best == nullptr) return first;
    if (bytes >= xprt::kBulkBytes && usable > 2) return best;
    const bool room =
        bytes < xprt::kBulkBytes && first->load < kSmallLoad && first->outstanding.size() < kSmallCalls;
    return room || first->load <= best->load ? first : best;
}

base::Task<base::Result<std::vector<xprt::Address>>> Links::addresses_of(Link& link) {
    auto addresses = co_await config_.transport.resolve(link.remote, config_.port, config_.family);
    if (link.remote == config_.server) {
        if (addresses) server_addresses_ = *addresses;
        if (!server_addresses_.empty()) addresses = server_addresses_;
    }
    if (addresses) {
        std::stable_partition(addresses->begin(), addresses->end(), [this](auto& at) { return proven(at); });
    }
    co_return addresses;
}

base::Task<base::Result<>> Links::connect_to(Link& link, xprt::Address address, bool trusted) {
    xprt::ConnectOptions options;
    options.protocol = config_.protocol;
    options.remote = address;
    options.reserved_port = config_.reserved_port;
    options.program = kProgram;
    options.version = kVersion;
    options.max_message = pool_.largest() - 4096;
    options.callback_program = kCallbackProgram;
    options.on_callback = on_callback_;
    options.on_lost = [&link](const base::Error& error) {
        if (!link.connected()) link.disconnect(base::describe(error));
    };
    if (!link.local.empty()) {
        const int family = address.storage.ss_family;
        const auto local = co_await config_.transport.resolve(link.local, 0, family);
        if (!local) co_return base::fail(local);
        options.local = local->front();
    }
    const auto connection = co_await config_.transport.connect(options, pool_);
    if (!connection) co_return base::fail(connection);
    if (closed_ || link.connected()) {
        (*connection)->close();
        co_return base::Result<>{};
    }
    link.disconnect("the connection was lost");
    link.connection = *connection;
    link.address = address.host();
    link.trusted = trusted;
    link.last_reply = base::now();
    co_return base::Result<>{};
}

base::Task<base::Result<>> Links::connect(Link& link) {
    const auto addresses = co_await addresses_of(link);
    if (!addresses) co_return base::fail(addresses);
    base::Result<> outcome;
    for (const xprt::Address& address : *addresses) {
        base::Result<> connected = co_await connect_to(link, address, true);
        if (connected) co_return connected;
        // An address without a route says less about the fault than one that answered.
        if (outcome || outcome.error().code == EHOSTUNREACH) outcome = connected;
    }
    co_return outcome;
}

base::Task<> Links::attempt(Link& link, unsigned number, std::shared_ptr<bool> failed) {
    const auto addresses = co_await addresses_of(link);
    base::Result<> outcome;
    if (!addresses) {
        outcome = base::fail(addresses);
    } else if (!closed_) {
        // Every other attempt goes to the first choice. A name that has lost all of its proven addresses
        // means that the server has moved.
        const xprt::Address address = (*addresses)[number % 2 == 0 ? 0 : (number / 2) % addresses->size()];
        const bool moved = link.remote == config_.server && !proven(addresses->front()) && !any_usable();
        const bool trusted = proven(address) || moved;
        outcome = co_await connect_to(link, address, trusted);
    }
    if (!outcome && !link.connected()) {
        link.last_error = base::describe(outcome.error());
        base::log::debug("{}", link.last_error);
    }
    *failed = true;
    link.changed.notify_all();
}

base::Task<> Links::reconnect(Link& link) {
    base::Backoff backoff(20ms, kAttemptInterval);
    for (unsigned number = 0; !closed_ && !link.connected(); ++number) {
        const base::Time started = base::now();
        const base::Duration pause = backoff.next();
        const auto failed = std::make_shared<bool>(false);
        if (attempts_.running() < kMaxAttemptsPerLink * links_.size())
            attempts_.spawn(attempt(link, number, failed));
        while (!closed_ && !link.connected()) {
            const base::Duration left = started + (*failed ? pause : kAttemptInterval) - base::now();
            if (left <= 0ms) break;
            co_await link.changed.wait_for(left);
        }
    }
}

void Links::prove(Link& link) {
    proven_.insert(link.address);
    link.trusted = true;
    link.refused = false;
}

void Links::close() {
    closed_ = true;
    for (const auto& link : links_) link->disconnect("the mount has ended");
}

void Links::report(Report& report) const {
    for (const auto& link : links_) {
        ConnectionReport& entry = report.connections.emplace_back();
        entry.state = link->usable() ? "connected" : link->refused ? "refused" : "connecting";
        entry.reconnects = link->connects > 0 ? link->connects - 1 : 0;
        entry.calls = link->calls;
        entry.last_error = link->last_error;
        entry.info = link->connection ? link->connection->info() : link->last_info;
        if (entry.info.remote.empty()) entry.info.remote = link->remote;
        report.stats.counters.reconnects += entry.reconnects;
        report.stats.counters.credit_waits +=
            link->earlier_credit_waits + (link->connection ? entry.info.credit_waits : 0);
    }
}

}  // namespace nfs
