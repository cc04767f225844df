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
// For each step of an attempt. A busy InfiniBand fabric drops requests to connect, which are repeated only
// after some 5 s, and its subnet manager can be slower still. So one attempt at a time is patient. The first,
// which someone is waiting to hear of, allows for two lost requests.
constexpr base::Duration kBrief = 5s, kPatient = 60s, kFirst = 15s;
// Connecting costs both ends some milliseconds of work, so a link stays through short pauses.
constexpr base::Duration kKeepIdle = 5s;
// Small calls on one link share posts, completions and wake-ups, so they spread only beyond this much.
constexpr size_t kSmallCalls = 24, kSmallLoad = 192 << 10;

bool names_server(const Config& config) {
    const auto& ports = config.remote_ports;
    return ports.empty() || std::find(ports.begin(), ports.end(), config.server) != ports.end();
}

bool has_room(const Link& link, size_t bytes) {
    if (bytes >= xprt::kBulkBytes) return link.load < xprt::kBulkBytes;
    return link.load < kSmallLoad && link.outstanding.size() < kSmallCalls;
}

auto same_host(const xprt::Address& address) {
    return [host = address.host()](const xprt::Address& other) { return other.host() == host; };
}

void wake(Link& link) {
    link.resting = false;
    link.needed_until = base::now() + kKeepIdle;
    link.changed.notify_all();
}

}  // namespace

// The attempts of one link to get a connection.
struct Links::Round {
    unsigned running = 0;
    bool has_patient = false;
    bool latest_failed = false;
};

void Link::disconnect(std::string why) {
    if (connection) {
        lost = true;
        last_error = std::move(why);
        last_info = connection->info();
        earlier_credit_waits += last_info.credit_waits;
        std::exchange(connection, nullptr)->close();
    }
    bound = false;
    changed.notify_all();
}

void Link::rest() {
    if (connection) disconnect("");
    lost = false;
    resting = true;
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
        link.leads = std::none_of(links_.begin(), links_.end() - 1, [&link](const auto& earlier) {
            return earlier->remote == link.remote && earlier->local == link.local;
        });
        link.resting = !link.leads;
    }
}

bool Links::any_usable() const {
    return std::any_of(links_.begin(), links_.end(), [](const auto& link) { return link->usable(); });
}

bool Links::is_spare(const Link& link) const {
    const auto first =
        std::find_if(links_.begin(), links_.end(), [](const auto& each) { return each->usable(); });
    return first != links_.end() && first->get() != &link;
}

bool Links::is_needed(const Link& link) const {
    return base::now() < link.needed_until || (link.leads && !any_usable());
}

void Links::cover_outage() {
    if (any_usable()) return;
    for (const auto& link : links_) {
        if (link->leads && link->resting) wake(*link);
    }
}

Link* Links::pick(size_t bytes) {
    Link* link = least_loaded(bytes);
    if (link == nullptr) return nullptr;
    const base::Time until = link->needed_until = base::now() + kKeepIdle;
    if (has_room(*link, bytes)) return link;
    for (const auto& other : links_) {
        if (other->resting) {
            wake(*other);
            break;
        }
        other->needed_until = until;
    }
    return link;
}

Link* Links::least_loaded(size_t bytes) const {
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
    const bool room = bytes < xprt::kBulkBytes && has_room(*first, bytes);
    return room || first->load <= best->load ? first : best;
}

// Every other attempt goes where the server last was, without asking the name service. The rest go through
// its other proven addresses and those that the name has now.
base::Task<base::Result<Links::Target>> Links::choose_target(Link& link, unsigned number) {
    if (const auto& known = proven_[link.remote]; !known.empty() && number % 2 == 0)
        co_return Target{known.front(), true};
    auto named = co_await config_.transport.resolve(link.remote, config_.port, config_.family);
    const bool by_name = link.remote == config_.server;
    if (by_name) {
        if (named) server_addresses_ = *named;
        named = server_addresses_;
    }
    if (!named) co_return base::fail(named);

    const std::vector<xprt::Address>& known = proven_[link.remote];
    std::vector<xprt::Address> all = known;
    for (const xprt::Address& address : *named) {
        if (std::ranges::none_of(known, same_host(address))) all.push_back(address);
    }
    const size_t index = (number + 1) / 2 % all.size();
    const bool all_new = all.size() == known.size() + named->size();
    co_return Target{all[index], index < known.size(), by_name && all_new};
}

base::Task<base::Result<>> Links::connect_to(Link& link, Target target, base::Duration timeout,
                                             std::stop_token stop) {
    xprt::ConnectOptions options;
    options.protocol = config_.protocol;
    options.remote = target.address;
    options.timeout = timeout;
    options.stop = stop;
    // A link that comes and goes with the load is no news.
    if (!link.lost && !link.last_info.remote.empty()) options.log_level = base::log::Level::debug;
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
        const int family = target.address.storage.ss_family;
        const auto local = co_await config_.transport.resolve(link.local, 0, family);
        if (!local) co_return base::fail(local);
        options.local = local->front();
    }
    const auto connection = co_await config_.transport.connect(options, pool_);
    if (!connection) co_return base::fail(connection);
    if (stop.stop_requested() || link.connected()) {
        (*connection)->close();
        co_return base::Result<>{};
    }
    link.disconnect("the connection was lost");
    link.connection = *connection;
    link.address = target.address;
    link.trusted = target.trusted;
    link.successor = target.successor;
    if (std::exchange(link.lost, false)) ++link.reconnects;
    link.last_reply = base::now();
    co_return base::Result<>{};
}

base::Task<base::Result<>> Links::connect(Link& link) {
    const auto addresses = co_await config_.transport.resolve(link.remote, config_.port, config_.family);
    if (!addresses) co_return base::fail(addresses);
    server_addresses_ = *addresses;
    // Each path is tried at the start, to prove its address while the server can still vouch for it.
    for (const auto& each : links_) {
        if (each->leads) wake(*each);
    }
    const base::Duration timeout = config_.protocol == xprt::Protocol::rdma ? kFirst : kBrief;
    const std::stop_token stop = link.attempts.get_token();
    base::Result<> outcome;
    for (const xprt::Address& address : *addresses) {
        const Target target{address, true};
        base::Result<> connected = co_await connect_to(link, target, timeout, stop);
        if (connected) co_return connected;
        // An address without a route says less about the fault than one that answered.
        if (outcome || outcome.error().code == EHOSTUNREACH) outcome = connected;
    }
    co_return outcome;
}

base::Task<> Links::attempt(Link& link, std::shared_ptr<Round> round) {
    const std::stop_token stop = link.attempts.get_token();
    const unsigned number = link.tries++;
    const bool patient = !std::exchange(round->has_patient, true);
    const base::Duration timeout = patient ? kPatient : kBrief;
    ++round->running;
    round->latest_failed = false;
    const base::Result<Target> target = co_await choose_target(link, number);
    base::Result<> outcome;
    if (!target) {
        outcome = base::fail(target);
    } else if (!stop.stop_requested()) {
        outcome = co_await connect_to(link, *target, timeout, stop);
    }
    --round->running;
    if (patient) round->has_patient = false;
    if (stop.stop_requested()) co_return;
    if (!outcome && !link.connected()) {
        link.last_error = base::describe(outcome.error());
        base::log::debug("{}", link.last_error);
    }
    round->latest_failed |= number + 1 == link.tries;
    link.changed.notify_all();
}

// Returns when the link is connected or not needed, or close() is called.
base::Task<> Links::keep_trying(Link& link) {
    const auto round = std::make_shared<Round>();
    link.attempts = {};
    base::Backoff backoff(20ms, kAttemptInterval);
    while (!link.attempts.stop_requested() && !link.connected() && is_needed(link)) {
        const base::Time started = base::now();
        const base::Duration pause = backoff.next();
        if (round->running < kMaxAttemptsPerLink) attempts_.spawn(attempt(link, round));
        while (!closed_ && !link.connected()) {
            const base::Duration left =
                started + (round->latest_failed ? pause : kAttemptInterval) - base::now();
            if (left <= 0ms) break;
            co_await link.changed.wait_for(left);
        }
    }
    link.attempts.request_stop();
}

base::Task<> Links::reconnect(Link& link) {
    while (!closed_ && !link.connected()) {
        if (is_needed(link)) {
            link.resting = false;
            co_await keep_trying(link);
        } else {
            link.rest();
            co_await link.changed.wait();
        }
    }
}

void Links::admit(Link& link) {
    std::vector<xprt::Address>& known = proven_[link.remote];
    std::erase_if(known, same_host(link.address));
    known.insert(known.begin(), link.address);
    link.trusted = true;
    link.refused = false;
    link.tries = 0;
    // A later link may have been the only one.
    for (const auto& other : links_) {
        if (other->usable()) other->changed.notify_all();
    }
}

void Links::move_to(Link& link) {
    proven_ = {{link.remote, {link.address}}};
    for (const auto& other : links_) {
        if (other.get() == &link) continue;
        other->attempts.request_stop();
        other->disconnect("the server has moved");
    }
    link.trusted = true;
}

void Links::close() {
    closed_ = true;
    for (const auto& link : links_) {
        link->attempts.request_stop();
        link->disconnect("the mount has ended");
    }
}

void Links::report(Report& report) const {
    for (const auto& link : links_) {
        ConnectionReport& entry = report.connections.emplace_back();
        entry.state = link->usable()  ? "connected"
                      : link->refused ? "refused"
                      : link->resting ? "idle"
                                      : "connecting";
        entry.reconnects = link->reconnects;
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
