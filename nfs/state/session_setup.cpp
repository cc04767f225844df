#include <fmt/core.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>

#include "base/backoff.h"
#include "base/log.h"
#include "nfs/state/session.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

// knfsd divides a fixed amount of memory by this to get the number of slots. A create's reply fits.
constexpr uint32_t kMaxResponseCached = 1280;
constexpr uint32_t kMinOperations = 10;
constexpr base::Duration kHandshakePatience = 10s;
// An outage this short is never taken for a move to another server.
constexpr base::Duration kMovePatience = 10s;

// Renews the lease, and keeps the server from closing the connection as idle.
Compound renewal_call() {
    return Compound("SEQUENCE");
}

// knfsd keeps only 64 connections that have yet to use a file handle, and evicts the oldest for each new one.
// Many idle mounts that reconnect together would go on evicting each other.
Compound greeting_call() {
    Compound compound = renewal_call();
    compound.putrootfh().getattr({Attr::type});
    return compound;
}

}  // namespace

Session::Session(const Config& config, xprt::Pool& pool, Monitor& monitor, SessionObserver& observer)
    : config_(config),
      pool_(pool),
      monitor_(monitor),
      observer_(observer),
      links_(config, pool,
             [&observer](uint32_t procedure, xprt::Decoder& arguments, xprt::Encoder& results) {
                 return procedure == kCompoundProcedure && serve_callback(arguments, results, observer);
             }),
      machine_{Identity({geteuid(), getegid(), {}})},
      minor_version_(config.minor_version.value_or(2)) {
    std::array<char, HOST_NAME_MAX + 1> host{};
    gethostname(host.data(), host.size() - 1);
    std::array<uint64_t, 2> unique{};
    arc4random_buf(unique.data(), sizeof unique);
    arc4random_buf(verifier_.data(), verifier_.size());
    owner_ = fmt::format("rdma-fuse {} {:016x}{:016x}", host.data(), unique[0], unique[1]);
}

base::Task<base::Result<>> Session::start() {
    Link& anchor = links_.anchor();
    base::Result<> outcome = co_await links_.connect(anchor);
    if (!outcome) co_return outcome;
    outcome = co_await establish(anchor);
    if (failed_with(outcome, Status::minor_vers_mismatch) && !config_.minor_version) {
        minor_version_ = 1;
        outcome = co_await establish(anchor);
    }
    if (failed_with(outcome, Status::minor_vers_mismatch)) {
        const char* wanted = !config_.minor_version ? "4.1 or 4.2" : minor_version_ == 1 ? "4.1" : "4.2";
        co_return base::fail(
            EPROTONOSUPPORT,
            fmt::format("{} does not offer NFS {}: enable it on the server{}", config_.server, wanted,
                        config_.minor_version ? ", or leave out vers=" : ""));
    }
    if (!outcome) co_return outcome;
    for (const auto& link : links_.all()) tasks_.spawn(maintain(*link));
    co_return outcome;
}

void Session::set_mounted(std::chrono::seconds lease) {
    mounted_ = true;
    lease_ = std::clamp<std::chrono::seconds>(lease, 1s, 3600s);
    for (const auto& link : links_.all()) link->changed.notify_all();
}

base::Task<> Session::stop() {
    stopping_ = true;
    Link* link = links_.pick(0);
    if (link != nullptr && has_session()) {
        channel_->dead = true;
        Compound session("DESTROY_SESSION", Compound::Kind::alone);
        session.destroy_session(channel_->id);
        Answer response = co_await call_alone(*link, session);
        Compound client("DESTROY_CLIENTID", Compound::Kind::alone);
        client.destroy_clientid(client_id_.value_or(0));
        if (response) response = co_await call_alone(*link, client);
        if (!response) base::log::debug("saying goodbye: {}", base::describe(response.error()));
    }
    abort();
    co_await tasks_.join();
    co_await links_.join();
}

void Session::abort() {
    stopping_ = aborted_ = true;
    links_.close();
    pool_.abort();
    wake_all();
}

// The life of one link.
base::Task<> Session::maintain(Link& link) {
    const base::Backoff at_first(2ms, 250ms);
    base::Backoff backoff = at_first;
    while (!stopping_) {
        co_await links_.reconnect(link);
        if (stopping_) break;
        const base::Time began = base::now();
        const bool had_joined = link.usable();
        const base::Result<> joined = co_await join(link);
        if (joined) {
            if (!had_joined && link.usable()) tasks_.spawn(call_over(link, greeting_call()));
            co_await watch(link);
        } else {
            link.disconnect(base::describe(joined.error()));
            if (joined.error().code == EACCES) {
                rejection_ = joined.error();
                wake_all();
            }
        }
        if (stopping_) break;
        if (link.resting) continue;
        if (!link.connected()) note_reachability(link.last_error);
        links_.cover_outage();
        // A link that fails at once and to no purpose, again and again, is retried more slowly.
        if (std::exchange(link.served, false)) backoff = at_first;
        if (link.refused) {
            // The server's name has other addresses to try.
            const base::Duration pause = link.remote == config_.server ? 500ms : 5s;
            co_await link.changed.wait_for(pause);
        } else if (base::now() - began < 1s) {
            co_await link.changed.wait_for(backoff.next());
        } else {
            backoff = at_first;
        }
    }
}

// Returns when the link is no longer usable, and makes it so if a call takes too long or it is not needed.
base::Task<> Session::watch(Link& link) {
    while (link.usable() && !stopping_) {
        const base::Time now = base::now();
        const base::Duration renewal = base::Duration(lease_) / 3;
        const base::Duration patience =
            config_.recovery == Recovery::hard ? std::max<base::Duration>(config_.timeo, 1s) : config_.timeo;
        base::Time next = now + std::min(renewal, patience);
        if (links_.is_spare(link)) {
            if (now >= link.needed_until && link.outstanding.empty()) {
                link.rest();
                break;
            }
            next = std::min(next, std::max(link.needed_until, now + 250ms));
        }
        if (!link.outstanding.empty()) {
            const base::Time due = link.outstanding.front().since + patience;
            if (now >= due) {
                link.disconnect("a call timed out");
                break;
            }
            next = std::min(next, due);
        }
        if (now - std::min(link.last_reply, renewed_) >= renewal) {
            if (link.outstanding.empty()) tasks_.spawn(call_over(link, renewal_call()));
        } else {
            next = std::min(next, std::min(link.last_reply, renewed_) + renewal);
        }
        const base::Duration left = next - now;
        co_await link.changed.wait_for(left);
    }
}

// Makes a connected link part of the session, setting up a new one if there is none.
base::Task<base::Result<>> Session::join(Link& link) {
    while (!link.usable()) {
        if (stopping_ || !link.connected()) co_return base::fail(ECONNRESET, link.last_error);
        base::Result<> outcome;
        if (has_session()) {
            outcome = co_await bind(link);
        } else if (link.trusted && !establishing_) {
            outcome = co_await establish(link);
        } else if (link.remote == config_.server && !establishing_) {
            outcome = co_await identify(link);
            link.trusted |= outcome.has_value();
        } else {
            co_await changed_.wait_for(1s);
        }
        if (!outcome) co_return outcome;
    }
    co_return base::Result<>{};
}

// Succeeds if an address that is not trusted leads to the server (RFC 8881, section 2.10.5), or to one that
// now takes its place.
base::Task<base::Result<>> Session::identify(Link& link) {
    const uint64_t epoch = epoch_;
    const base::Result<ExchangeIdResult> identity = co_await exchange_id(link);
    if (!identity) co_return base::fail(identity);
    if (epoch != epoch_ || establishing_) co_return base::fail(EAGAIN, "the session is being replaced");
    if (identity->server == server_ && identity->client_id == client_id_) co_return base::Result<>{};
    if (!may_move_to(link, identity->server)) co_return refuse(link);
    base::log::warning("{} has moved to {}", config_.server, link.address.host());
    links_.move_to(link);
    client_id_.reset();
    lose(*channel_, "the server has moved");
    co_return base::Result<>{};
}

// A name that has stopped giving the server's address may have moved, or may only hand out a cluster's nodes
// in turn. Another node would not give the locks back, so with locks the wait for this one goes on.
bool Session::may_move_to(const Link& link, const ServerIdentity& other) const {
    return link.successor && unreachable_since_ && base::now() - *unreachable_since_ >= kMovePatience &&
           (other == server_ || !observer_.holds_locks());
}

tl::unexpected<base::Error> Session::refuse(Link& link) const {
    const std::string why =
        fmt::format("{} is not the same server as {}", link.address.host(), config_.server);
    if (!std::exchange(link.refused, true)) base::log::warning("{}, so it is not used", why);
    return base::fail(EXDEV, why);
}

base::Task<base::Result<>> Session::bind(Link& link) {
    const std::shared_ptr<Channel> channel = channel_;
    if (!link.trusted) {
        base::Result<> identified = co_await identify(link);
        if (!identified || channel->dead) co_return identified;
    }
    Compound compound("BIND_CONN_TO_SESSION", Compound::Kind::alone);
    const auto bound = compound.bind_conn_to_session(channel->id);
    const Answer response = co_await call_alone(link, compound);
    if (response) {
        channel->backchannel |= response[bound]->backchannel;
        if (!channel->dead) admit(link);
        co_return base::Result<>{};
    }
    if (!failed_with(response, Status::badsession) && !failed_with(response, Status::deadsession)) {
        co_return base::fail(response);
    }
    if (link.trusted) lose(*channel, "the server has forgotten it");
    if (channel->dead) co_return base::Result<>{};
    co_return refuse(link);
}

base::Task<base::Result<ExchangeIdResult>> Session::exchange_id(Link& link) {
    Compound compound("EXCHANGE_ID", Compound::Kind::alone);
    const auto exchanged = compound.exchange_id(verifier_, owner_);
    const Answer response = co_await call_alone(link, compound);
    if (!response) co_return base::fail(response);
    co_return *response[exchanged];
}

// The present client id is tried first, since its state lives on if only the session was lost.
base::Task<base::Result<SessionResult>> Session::create_session(Link& link, const ChannelAttributes& wanted) {
    for (bool again = false;; again = true) {
        if (!client_id_) {
            const base::Result<ExchangeIdResult> exchanged = co_await exchange_id(link);
            if (!exchanged) co_return base::fail(exchanged);
            client_id_ = exchanged->client_id;
            create_sequence_ = exchanged->sequence;
            server_ = exchanged->server;
            if (epoch_++ > 0) ++monitor_.counters.state_recoveries;
        }
        Compound compound("CREATE_SESSION", Compound::Kind::alone);
        const auto created = compound.create_session(*client_id_, create_sequence_, wanted, kBackchannel);
        const Answer response = co_await call_alone(link, compound);
        if (response) {
            ++create_sequence_;
            established_ = renewed_ = response->sent;
            co_return *response[created];
        }
        if (response.error().status != 0) client_id_.reset();
        if (client_id_ || again) co_return base::fail(response);
    }
}

base::Task<base::Result<>> Session::establish(Link& link) {
    const auto max_message = static_cast<uint32_t>(pool_.largest() - 4096);
    const ChannelAttributes wanted{
        0, max_message, max_message, kMaxResponseCached, kMaxOperations, SlotTable::kMaxSlots};
    establishing_ = true;
    if (channel_ && client_id_) {
        Compound compound("DESTROY_SESSION", Compound::Kind::alone);
        compound.destroy_session(channel_->id);
        static_cast<void>(co_await call_alone(link, compound));  // it is usually gone already
    }
    const base::Result<SessionResult> created = co_await create_session(link, wanted);
    establishing_ = false;
    changed_.notify_all();
    if (!created) co_return base::fail(created);

    const SessionResult& result = *created;
    if (result.fore.max_operations < kMinOperations) {
        co_return base::fail(EPROTONOSUPPORT,
                             fmt::format("{} allows {} operations in a COMPOUND, and {} are needed",
                                         config_.server, result.fore.max_operations, kMinOperations));
    }
    limits_ = result.fore;
    limits_.max_request = std::min(limits_.max_request, wanted.max_request);
    limits_.max_response = std::min(limits_.max_response, wanted.max_response);
    limits_.max_response_cached = std::min(limits_.max_response_cached, 2 * wanted.max_response_cached);
    limits_.max_operations = std::min(limits_.max_operations, wanted.max_operations);
    channel_ = std::make_shared<Channel>(
        Channel{result.session, SlotTable(limits_.max_requests), result.backchannel});
    callbacks_down_ = false;
    admit(link);
    tasks_.spawn(recover(channel_));
    co_return base::Result<>{};
}

base::Task<> Session::recover(std::shared_ptr<Channel> channel) {
    const base::Result<> outcome = co_await observer_.recover();
    if (outcome) {
        channel->recovered = true;
        wake_all();
    } else if (!channel->dead && !aborted_) {
        co_await changed_.wait_for(1s);
        lose(*channel, base::describe(outcome.error()));
    }
}

// Sends an operation that stands outside the session. Its status becomes the result's.
base::Task<Answer> Session::call_alone(Link& link, Compound& compound) {
    const base::Time deadline = base::now() + kHandshakePatience;
    base::Timer timer;
    timer.start(kHandshakePatience,
                [&link] { link.disconnect("the server accepts connections but does not answer"); });
    CallStats& stats = monitor_.calls[compound.name()];
    compound.set_minor_version(minor_version_);
    while (true) {
        const base::Time started = base::now();
        Answer response = co_await transmit(link, compound, machine_, stats);
        account(stats, compound, machine_, response, started);
        if (!response && base::now() >= deadline) {
            co_return base::fail(ETIMEDOUT,
                                 fmt::format("{} accepts connections but does not answer: check that "
                                             "an NFS server is on port {}",
                                             config_.server, config_.port));
        }
        if (!response || response->status == Status::ok) co_return response;
        if (response->status != Status::delay) co_return fail(response->status);
        co_await base::sleep(20ms);
    }
}

void Session::admit(Link& link) {
    link.bound = true;
    rejection_.reset();
    links_.admit(link);
    note_reachability("");
    wake_all();
}

void Session::lose(Channel& channel, std::string_view why) {
    if (std::exchange(channel.dead, true)) return;
    if (!stopping_)
        base::log::info("the session with {} has ended ({}); setting up another", config_.server, why);
    for (const auto& link : links_.all()) {
        link->bound = false;
        link->changed.notify_all();
    }
    wake_all();
}

// Logs once when the server goes, and once when it returns.
void Session::note_reachability(std::string_view why) {
    const bool reachable = links_.any_usable();
    if (reachable != unreachable_since_.has_value()) return;
    unreachable_since_ = reachable ? std::nullopt : std::optional(base::now());
    if (!mounted_) return;
    if (reachable) {
        base::log::warning("server {} is back", config_.server);
    } else {
        base::log::warning("server {} is not responding, still trying: {}", config_.server, why);
    }
}

}  // namespace nfs
