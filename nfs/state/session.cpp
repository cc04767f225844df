#include "nfs/state/session.h"

#include "base/backoff.h"
#include "base/log.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr base::Duration kMountPatience = 30s;
constexpr base::Time kNever = base::Time::max();
constexpr size_t kCallOverhead = 1024;  // what a call weighs on its link, apart from data
constexpr int kSlotRetired = EBADSLT;   // the call was not executed, and needs another slot

size_t weight_of(const Compound& compound) {
    return kCallOverhead + compound.read_count() + compound.write_count();
}

}  // namespace

struct Session::Request {
    Compound& compound;
    const Caller& caller;
    Purpose purpose;
    CallStats& stats;
    base::Time deadline;
    Link* preferred = nullptr;

    std::shared_ptr<Channel> channel;
    uint32_t slot = 0;
    bool in_doubt = false;    // the server may have executed the slot's present sequence id
    bool unanswered = false;  // it has executed an earlier one, and kept no reply

    [[nodiscard]] SlotTable::Use use() const {
        if (compound.has_large_reply()) return SlotTable::Use::fetching;
        return weight_of(compound) >= xprt::kBulkBytes ? SlotTable::Use::sending : SlotTable::Use::small;
    }
    [[nodiscard]] bool overdue() const { return deadline != kNever && base::now() >= deadline; }
    [[nodiscard]] tl::unexpected<base::Error> time_out(Recovery recovery) const {
        ++stats.timeouts;
        return base::fail(recovery == Recovery::soft ? EIO : ETIMEDOUT, "the server does not respond");
    }
};

base::Time Session::deadline() const {
    if (!mounted_) return base::now() + kMountPatience;
    if (config_.recovery == Recovery::hard) return kNever;
    return base::now() + config_.timeo * (config_.retrans + 1);
}

base::Task<Answer> Session::call(Compound& compound, const Caller& caller, Purpose purpose) {
    const base::Time started = base::now();
    CallStats& stats = monitor_.calls[compound.name()];
    Request request{compound, caller, purpose, stats, purpose == Purpose::recovery ? kNever : deadline()};
    Answer response = co_await send(request);
    if (!response && response.error().code == kStateUnusable) co_return response;

    account(stats, compound, caller, response, started);
    co_return response;
}

void Session::account(CallStats& stats, const Compound& compound, const Caller& caller,
                      const Answer& response, base::Time started) {
    const base::Duration total = base::now() - started;
    ++stats.calls;
    stats.total += total;
    ++stats.latency.counts[Histogram::bucket(total / 1us)];
    if (response) stats.queued += response->sent - started;
    if (!response || response->status != Status::ok) ++stats.errors;
    if (base::log::enabled(base::log::Level::debug)) {
        base::log::debug("{} by uid {} for request {}: {} in {} us", compound.name(), caller.identity.uid(),
                         caller.tag, response ? name_of(response->status) : base::describe(response.error()),
                         total / 1us);
    }
}

// Sends the request in a slot of the current session, and in the next session if this one ends first.
base::Task<Answer> Session::send(Request& request) {
    if (uncacheable_.contains(request.compound.name()) && !request.compound.repeatable())
        request.compound.allow_large_reply();
    while (true) {
        if (!take_slot(request, false)) {
            const base::Result<> waited = co_await await_slot(request);
            if (!waited) co_return base::fail(waited);
        }
        Answer response = co_await send_in_slot(request);
        Channel& channel = *request.channel;
        if (request.in_doubt && !channel.dead && !aborted_) {
            tasks_.spawn(retire_slot(request.channel, request.slot));
        } else {
            release_slot(channel, request.slot);
        }
        if (response ? give_up_cache(request, response) : response.error().code == kSlotRetired) continue;
        if (response || response.error().code != kInDoubt || request.purpose == Purpose::recovery) {
            co_return response;
        }
        const bool maybe_executed = std::exchange(request.in_doubt, false) || request.unanswered;
        if (maybe_executed && !request.compound.repeatable()) co_return response;
    }
}

// Deals with a reply that had no room in the server's cache (RFC 8881, section 2.10.6.4). True if the request
// is to go again, uncached. The operation that overflowed may have been executed, so if that is a change that
// cannot be repeated, the response becomes kInDoubt.
bool Session::give_up_cache(Request& request, Answer& response) {
    Compound& compound = request.compound;
    if (response->status != Status::rep_too_big_to_cache && response->status != Status::resource)
        return false;
    if (!compound.cache_this()) return false;
    // An open is of no use without its file handle, whereas other results can be asked for afterwards.
    const bool lacks_handle = response->completed < compound.operations().size() &&
                              compound.operations()[response->completed].op == Op::getfh;
    if (response->completed >= compound.essential() && !(lacks_handle && compound.repeatable())) return false;
    const bool maybe_executed =
        std::exchange(request.in_doubt, false) || response->completed + 1 == compound.essential();
    if (maybe_executed && !compound.repeatable()) {
        uncacheable_.insert(compound.name());
        request.unanswered = true;
        response = base::fail(kInDoubt);
        return false;
    }
    compound.allow_large_reply();
    return true;
}

bool Session::ready_for(const Request& request) const {
    return has_session() && (channel_->recovered || request.purpose == Purpose::recovery);
}

// A server that answers, but only to say that it serves this machine nothing, is not one to wait for.
bool Session::rejected(const Request& request) const {
    return rejection_ && request.purpose == Purpose::normal && !links_.any_usable();
}

// A request that has not queued does not overtake those that have.
bool Session::take_slot(Request& request, bool queued) {
    base::Condition& slot_free = slot_free_[static_cast<size_t>(request.use())];
    if (aborted_ || !ready_for(request) || !channel_->slots.available(request.use()) ||
        (!queued && slot_free.has_waiters()))
        return false;
    request.channel = channel_;
    request.slot = channel_->slots.acquire();
    if (queued && channel_->slots.available(request.use())) slot_free.notify_one();
    return true;
}

base::Task<base::Result<>> Session::await_slot(Request& request) {
    base::Condition& slot_free = slot_free_[static_cast<size_t>(request.use())];
    bool queued = false;
    while (!aborted_) {
        if (request.purpose == Purpose::recovery && !has_session()) co_return base::fail(kInDoubt);
        if (take_slot(request, queued)) co_return base::Result<>{};
        if (rejected(request)) co_return tl::unexpected(*rejection_);
        const bool ready = ready_for(request);
        if (request.overdue()) co_return request.time_out(config_.recovery);
        if (ready && !std::exchange(queued, true)) ++monitor_.counters.slot_waits;
        base::Condition& condition = ready ? slot_free : changed_;
        co_await monitor_.wait(condition, request.caller, ready ? Reason::slot : Reason::recovery,
                               request.deadline);
    }
    co_return base::fail(EIO, "the mount has ended");
}

void Session::release_slot(Channel& channel, uint32_t slot) {
    channel.slots.release(slot);
    for (base::Condition& condition : slot_free_) condition.notify_one();
}

void Session::wake_all() {
    changed_.notify_all();
    for (base::Condition& condition : slot_free_) condition.notify_all();
}

// Sends the request, and replays it with the same slot and sequence id until there is an answer.
// Fails with kInDoubt when the session ends.
base::Task<Answer> Session::send_in_slot(Request& request) {
    constexpr unsigned kMaxRefusals = 8;
    Compound& compound = request.compound;
    Channel& channel = *request.channel;
    SlotTable& slots = channel.slots;
    const base::Time first_sent = base::now();
    base::Backoff backoff(2ms, 250ms);
    for (unsigned refusals = 0; refusals < kMaxRefusals;) {
        if (aborted_) co_return base::fail(EIO, "the mount has ended");
        if (channel.dead) co_return base::fail(kInDoubt);
        if (request.overdue()) co_return request.time_out(config_.recovery);
        Link* link = std::exchange(request.preferred, nullptr);
        if (link == nullptr || !link->usable()) link = links_.pick(weight_of(compound));
        if (link == nullptr) {
            if (rejected(request)) co_return tl::unexpected(*rejection_);
            co_await monitor_.wait(changed_, request.caller, Reason::connection, request.deadline);
            continue;
        }
        // A replay goes out as it is, since the server may hold its answer.
        for (const Compound::Use& use : compound.uses()) {
            if (!use.satisfied() && !request.in_doubt) co_return base::fail(kStateUnusable);
        }
        if (!compound.fits_epoch(epoch_) && !request.in_doubt) co_return base::fail(kOtherEpoch);
        const SequenceArguments sequence{channel.id, slots.sequence(request.slot), request.slot,
                                         slots.highest(request.slot), compound.cache_this()};
        compound.set_minor_version(minor_version_);
        compound.set_sequence(sequence, client_id_.value_or(0));
        const uint64_t epoch = epoch_;
        const bool replay = std::exchange(request.in_doubt, true);
        Answer response = co_await transmit(*link, compound, request.caller, request.stats);
        if (!response) {
            if (response.error().code == ENOMEM)
                base::log::warning("{}; trying again", response.error().message);
            if (response.error().code == ECONNRESET || response.error().code == ENOMEM) {
                // Whatever made the call fail may do so again.
                if (replay) co_await monitor_.sleep(backoff.next(), request.caller, Reason::connection);
                continue;
            }
            // RPC turns credentials away before anything is executed, so the slot is as it was.
            if (response.error().code == EACCES) request.in_doubt = replay;
            if (!aborted_)
                base::log::error("{} failed: {}", compound.name(), base::describe(response.error()));
            co_return base::fail(response.error().code == EACCES ? EACCES : EIO, response.error().message);
        }
        response->epoch = epoch;

        if (response->sequence) {
            const SequenceResult& result = *response->sequence;
            if (result.session != channel.id || result.slot != request.slot ||
                result.sequence != sequence.sequence) {
                co_return base::fail(EIO, "the server's reply belongs to another call");
            }
            request.in_doubt = false;
            link->served |= request.purpose == Purpose::normal;
            slots.advance(request.slot);
            slots.set_limits(result.highest_slot, result.target_highest_slot);
            // A reply from the cache says nothing of the lease or the flags as they are now, nor of when
            // its attributes were true.
            if (replay) {
                response->sent = first_sent;
            } else if (!channel.dead) {
                renewed_ = std::max(renewed_, response->sent);
                note_flags(result.flags, *link);
            }
            if (response->status != Status::retry_uncached_rep) co_return response;
        }
        switch (response->status) {
            case Status::seq_false_retry:
            case Status::retry_uncached_rep:
                // The server has used this sequence id and kept no answer.
                if (!response->sequence) slots.advance(request.slot);
                request.in_doubt = false;
                request.unanswered = replay && !compound.repeatable();
                if (request.unanswered) co_return base::fail(kInDoubt);
                if (!replay) ++refusals;  // after a lost reply, it is the answer to expect
                break;
            case Status::delay: co_await monitor_.sleep(backoff.next(), request.caller, Reason::delay); break;
            case Status::conn_not_bound_to_session:
                request.in_doubt = replay;
                link->bound = false;
                link->changed.notify_all();
                ++refusals;
                break;
            case Status::badslot:
            case Status::bad_high_slot: {
                // The server has shrunk its table (RFC 8881, section 2.10.6.1). A replay cannot change slots.
                request.in_doubt = replay;
                const uint32_t refused =
                    response->status == Status::badslot ? request.slot : sequence.highest_slot;
                if (refused == 0 || (replay && refused == request.slot)) {
                    lose(channel, name_of(response->status));
                    break;
                }
                slots.retire_from(refused);
                if (refused == request.slot) co_return base::fail(kSlotRetired);
                break;
            }
            case Status::seq_misordered:
                request.in_doubt = replay;
                if (replay || !slots.restart(request.slot)) lose(channel, name_of(response->status));
                break;
            case Status::badsession:
            case Status::deadsession:
            case Status::stale_clientid:
            case Status::expired:
                request.in_doubt = replay;
                lose(channel, name_of(response->status));
                break;
            case Status::rep_too_big_to_cache:
                request.in_doubt = replay;
                if (sequence.cache_this) co_return response;
                // It answers an earlier call: Ganesha spends the sequence id on this refusal, and caches it.
                slots.advance(request.slot);
                request.in_doubt = false;
                ++refusals;
                break;
            default: request.in_doubt = replay; co_return fail(response->status);
        }
    }
    co_return base::fail(EIO, "the server keeps refusing the call");
}

base::Task<Answer> Session::transmit(Link& link, const Compound& compound, const Caller& caller,
                                     CallStats& stats) {
    const std::shared_ptr<xprt::Connection> connection = link.connection;
    if (!connection) co_return base::fail(ECONNRESET, link.last_error);
    xprt::Call call = compound.as_call(caller.identity.auth(), limits_.max_response_cached);
    call.max_results = std::min(call.max_results, pool_.largest() - 8192);
    const size_t weight = weight_of(compound);
    Link::Outstanding outstanding;
    outstanding.since = base::now();
    link.outstanding.push_back(outstanding);
    link.load += weight;
    ++link.calls;
    ++stats.transmissions;
    stats.bytes_sent += call.head.size() + call.payload.size() + call.tail.size();

    const Monitor::Waiting waiting(monitor_, caller, Reason::server);
    const base::Result<xprt::Reply> reply = co_await connection->call(call);

    link.outstanding.erase(link.outstanding.iterator_to(outstanding));
    link.load -= weight;
    if (!reply) co_return base::fail(reply);
    link.last_reply = base::now();
    stats.round_trip += link.last_reply - outstanding.since - reply->queued;
    stats.queued += reply->queued;
    stats.bytes_received += reply->results.size() + (reply->placed ? reply->placed->size() : 0);
    Answer response = decode_response(compound, *reply);
    if (response) response->sent = outstanding.since;
    co_return response;
}

// Settles a slot whose call was given up. A lone SEQUENCE with the same id is either new to the server
// or a replay, and either way the id is spent afterwards.
base::Task<> Session::retire_slot(std::shared_ptr<Channel> channel, uint32_t slot) {
    Compound compound("SEQUENCE");
    Request request{compound, machine_, Purpose::recovery, monitor_.calls[compound.name()], kNever};
    request.channel = channel;
    request.slot = slot;
    request.in_doubt = true;
    const Answer response = co_await send_in_slot(request);
    if (!response && request.in_doubt) lose(*channel, "a slot is out of step");
    release_slot(*channel, slot);
}

// Makes a call whose answer does not matter, over this link if it can.
base::Task<> Session::call_over(Link& link, Compound compound) {
    Request request{compound, machine_, Purpose::recovery, monitor_.calls[compound.name()], kNever, &link};
    const base::Time started = base::now();
    const Answer response = co_await send(request);
    account(request.stats, compound, machine_, response, started);
}

void Session::note_flags(uint32_t flags, Link& link) {
    using namespace sequence_flag;
    const bool down = (flags & (kCallbackPathDown | kCallbackPathDownSession | kBackchannelFault)) != 0;
    if (down && !callbacks_down_) observer_.callbacks_missed();
    callbacks_down_ = down;
    if (flags == 0 || !channel_->recovered) return;

    const base::Time now = base::now();
    if ((flags & (kExpiredAllState | kExpiredSomeState | kAdminStateRevoked | kRecallableStateRevoked)) !=
        0) {
        observer_.state_revoked();
    }
    if ((flags & kLeaseMoved) != 0)
        base::log::warning("the server has migrated a file system, which is not followed");
    // A server that cannot call back keeps saying so, and that must not turn into a storm.
    if (now - std::max(established_, rebound_) < std::min<base::Duration>(lease_ / 3, 5s)) return;
    if ((flags & kRestartReclaimNeeded) != 0) {
        client_id_.reset();
        lose(*channel_, "the server has restarted");
    } else if ((flags & kBackchannelFault) != 0) {
        lose(*channel_, "the backchannel has failed");
    } else if (down && channel_->backchannel) {
        rebound_ = now;
        link.bound = false;
        link.changed.notify_all();
    }
}

bool Session::can_hold_delegations(base::Time now) const {
    // The margin covers a difference in clock rates, and the time that an answer takes to be used.
    return has_session() && channel_->recovered && channel_->backchannel && !callbacks_down_ &&
           now < renewed_ + base::Duration(lease_) * 3 / 4 && links_.any_usable();
}

Status Session::check_session(const SessionId& id) const {
    if (has_session() && channel_->id == id) return Status::ok;
    return establishing_ ? Status::delay : Status::badsession;
}

void Session::report(Report& report) const {
    const bool connected = links_.any_usable();
    report.state = !connected ? "unreachable" : has_session() && channel_->recovered ? "ready" : "recovering";
    report.minor_version = minor_version_;
    report.slots = channel_ ? channel_->slots.size() : 0;
    report.lease = lease_;
    links_.report(report);
}

}  // namespace nfs
