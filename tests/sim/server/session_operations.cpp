// Client ids, sessions and the reply cache (RFC 8881, section 2.10).

#include <algorithm>

#include "tests/sim/server/execution.h"
#include "tests/sim/trace.h"

namespace sim {

namespace {

constexpr uint32_t kConnBackChan = 2, kBothDirections = 3;

nfs::ChannelAttributes take_channel(xprt::Decoder& in) {
    const auto channel = in.get<nfs::ChannelAttributes>();
    in.fixed(size_t{4} * in.count());
    return channel;
}

}  // namespace

Status Execution::exchange_id() {
    constexpr uint32_t kUseNonPnfs = 0x10000;
    in_.fixed(8);  // no client restarts, so the verifier says nothing
    const std::string_view owner = in_.opaque();
    in_.fixed(12);
    auto& clients = server_.clients;
    auto found =
        std::find_if(clients.begin(), clients.end(), [&](auto& each) { return each.second.owner == owner; });
    if (found == clients.end())
        found =
            clients.emplace(server_.new_id(), Client{std::string(owner), who_.machine, minor_version_}).first;
    out_(found->first, found->second.create_sequence, kUseNonPnfs, 0U, uint64_t{0}, "sim", "sim", 0U);
    return Status::ok;
}

Status Execution::create_session() {
    const auto id = in_.get<uint64_t>();
    const auto sequence = in_.get<uint32_t>();
    const auto flags = in_.get<uint32_t>();
    nfs::ChannelAttributes fore = take_channel(in_);
    const nfs::ChannelAttributes back = take_channel(in_);
    const auto found = server_.clients.find(id);
    if (found == server_.clients.end()) return Status::stale_clientid;
    Client& known = found->second;
    fore.max_requests = std::min(fore.max_requests, traits_.slots);
    fore.max_operations = std::min(fore.max_operations, traits_.max_operations);

    // A replay gets the same answer, and its connection is not bound.
    if (sequence == known.create_sequence) {
        ++known.create_sequence;
        known.session = std::make_shared<Session>();
        const uint64_t number = server_.new_id();
        std::memcpy(known.session->id.data(), &number, sizeof number);
        known.session->client = id;
        known.session->slots.resize(fore.max_requests);
        if ((flags & kConnBackChan) != 0) known.session->backchannel.push_back(request_.peer);
        server_.sessions[known.session->id] = known.session;
    } else if (sequence + 1 != known.create_sequence || !known.session) {
        return Status::seq_misordered;
    }
    out_(known.session->id, sequence, flags & kConnBackChan, fore, 0U, back, 0U);
    return Status::ok;
}

Status Execution::bind_conn_to_session() {
    const auto found = server_.sessions.find(in_.get<nfs::SessionId>());
    if (found == server_.sessions.end()) return Status::badsession;
    found->second->backchannel.push_back(request_.peer);
    out_(found->first, kBothDirections, false);
    return Status::ok;
}

Status Execution::destroy_session() {
    const auto found = server_.sessions.find(in_.get<nfs::SessionId>());
    if (found == server_.sessions.end()) return Status::badsession;
    Session& session = *found->second;
    if (std::any_of(session.slots.begin(), session.slots.end(), std::mem_fn(&Session::Slot::busy)))
        return Status::delay;
    session.backchannel.clear();
    server_.sessions.erase(found);
    return Status::ok;
}

Status Execution::destroy_clientid() {
    const auto id = in_.get<uint64_t>();
    if (!server_.clients.contains(id)) return Status::stale_clientid;
    const bool has_session = std::any_of(server_.sessions.begin(), server_.sessions.end(),
                                         [id](auto& each) { return each.second->client == id; });
    if (has_session || server_.find([id](State& state) { return state.client == id; }))
        return error::kClientBusy;
    server_.clients.erase(id);
    return Status::ok;
}

Status Execution::sequence() {
    const auto call = in_.get<nfs::SequenceArguments>();
    const auto found = server_.sessions.find(call.session);
    if (found == server_.sessions.end()) return Status::badsession;
    session_ = found->second;
    require(call.slot < session_->slots.size(), "slot {} is outside the session", call.slot);
    Session::Slot& slot = session_->slots[call.slot];
    if (slot.busy) return call.sequence == slot.sequence ? Status::delay : Status::seq_misordered;
    if (call.sequence == slot.sequence) {
        if (slot.uid != who_.uid || slot.operations != count_) return Status::seq_false_retry;
        note("    m{} u{} replays slot {}", who_.machine, who_.uid, call.slot);
        replayed_ = &slot;
    } else if (call.sequence == slot.sequence + 1) {
        slot = {call.sequence, true, who_.uid, count_};
        slot_ = &slot;
        cache_this_ = call.cache_this;
    } else {
        return Status::seq_misordered;
    }
    const auto highest = static_cast<uint32_t>(session_->slots.size() - 1);
    out_(call.session, call.sequence, call.slot, highest, highest,
         session_->callback_path() ? 0 : nfs::sequence_flag::kCallbackPathDown);
    return Status::ok;
}

Status Execution::reclaim_complete() {
    in_.fixed(4);
    if (std::exchange(client().reclaim_complete, true)) return Status::complete_already;
    server_.note_reclaim_complete(client());
    return Status::ok;
}

}  // namespace sim
