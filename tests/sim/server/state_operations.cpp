// Opens, read delegations and byte-range locks (RFC 8881, sections 8 to 10).

#include <algorithm>

#include "tests/sim/server/execution.h"
#include "tests/sim/trace.h"

namespace sim {

using nfs::LockRange;
using nfs::LockType;
using Kind = State::Kind;

namespace {

enum class Claim : uint32_t { name, previous, handle = 4, delegation };

LockType lock_type(uint32_t wire) {
    return wire % 2 == 1 ? LockType::read : LockType::write;
}

LockRange take_range(xprt::Decoder& in, LockType type) {
    const auto first = in.get<uint64_t>();
    const auto length = in.get<uint64_t>();
    return {type, first, length == nfs::kToEndOfFile ? length : first + length - 1};
}

std::string take_owner(xprt::Decoder& in) {
    in.fixed(8);  // the session says whose it is
    return in.get<std::string>();
}

void set_range(std::vector<LockRange>& ranges, const LockRange& range) {
    for (const LockRange& old : std::exchange(ranges, {})) {
        if (old.first < range.first)
            ranges.push_back({old.type, old.first, std::min(old.last, range.first - 1)});
        if (old.last > range.last)
            ranges.push_back({old.type, std::max(old.first, range.last + 1), old.last});
    }
    if (range.type != LockType::none) ranges.push_back(range);
}

}  // namespace

State* Execution::find_state(const nfs::Stateid& stateid, const Inode* of) {
    const uint64_t id = State::id_of(stateid);
    const auto found = server_.states.find(id == 0 && stateid.seqid == 1 ? current_state_ : id);
    if (found == server_.states.end() || found->second.client != client_id()) return nullptr;
    require(of == nullptr || of->number == found->second.file, "a stateid came with another file's handle");
    return &found->second;
}

State* Execution::take_state(Kind kind) {
    State* state = find_state(in_.get<nfs::Stateid>(), current_);
    return state != nullptr && state->kind == kind ? state : nullptr;
}

Status Execution::check_grace(bool reclaim) {
    if (reclaim) return server_.in_grace() && !client().reclaim_complete ? Status::ok : error::kNoGrace;
    return server_.in_grace() || !client().reclaim_complete ? Status::grace : Status::ok;
}

// During grace, a delegation that has yet to be reclaimed could not be recalled.
Status Execution::prepare_change(Ino file) {
    return server_.in_grace() ? Status::grace : server_.break_delegations(file, client_id());
}

Status Execution::open_by_name(std::string_view name, const std::optional<Settable>& creation, Inode*& file) {
    if (!current_->is_directory()) return Status::notdir;
    if (!may(*current_, kMaySearch)) return Status::access;
    if (const Ino found = current_->find(name)) {
        file = &disk_.at(found);
        return Status::ok;
    }
    if (!creation) return Status::noent;
    if (!may(*current_, kMayWrite)) return Status::access;
    file = &disk_.make(*current_, name, FileType::regular, creation->mode.value_or(0), who_);
    return Status::ok;
}

Status Execution::open() {
    constexpr uint32_t kGuarded = 1, kPosixLocks = 4, kMayNotifyLock = 0x20;
    in_.fixed(4);
    const auto share = in_.get<uint32_t>();
    const uint32_t access = share & (nfs::share::kRead | nfs::share::kWrite);
    in_.fixed(4);
    const std::string owner = take_owner(in_);
    std::optional<Settable> creation;
    bool guarded = false;
    if (in_.get<bool>()) {
        const auto how = in_.get<uint32_t>();
        require(how <= kGuarded, "the server has no exclusive creation with a verifier");
        guarded = how == kGuarded;
        creation = take_settable();
    }
    const auto claim = in_.get<Claim>();
    const std::string_view name = claim == Claim::name ? in_.opaque() : "";
    const bool had_delegation = claim == Claim::previous && in_.get<uint32_t>() != 0;
    if (claim == Claim::delegation && take_state(Kind::delegation) == nullptr) return Status::bad_stateid;
    Status status = check_grace(claim == Claim::previous);
    if (status != Status::ok) return status;

    Inode* file = current_;
    const uint64_t before = current_->change;
    if (claim == Claim::name) status = open_by_name(name, creation, file);
    if (status != Status::ok) return status;
    if (current_->change == before) {  // it was there already
        if (guarded) return Status::exist;
        if (file->is_directory()) return Status::isdir;
        if (file->type != FileType::regular)
            return file->type == FileType::symlink ? Status::symlink : Status::wrong_type;
        const bool writes = (access & nfs::share::kWrite) != 0;
        const uint32_t needed = ((access & nfs::share::kRead) != 0 ? kMayRead : 0) | (writes ? kMayWrite : 0);
        if (claim != Claim::previous && !may(*file, needed)) return Status::access;
        if (writes && server_.break_delegations(file->number, client_id()) != Status::ok)
            return Status::delay;
        if (creation && creation->size == 0U) disk_.resize(*file, 0);
    }

    State* state = server_.find([&](State& each) {
        return each.kind == Kind::open && each.client == client_id() && each.file == file->number &&
               each.owner == owner;
    });
    client().open_owners.insert(owner);
    if (state != nullptr && claim == Claim::name) ++server_.merged_opens;
    if (state == nullptr) state = &server_.add({Kind::open, client_id(), file->number, owner});
    state->access |= access;
    out_(state->stateid());
    put_change_info(*current_, before);
    out_(kPosixLocks | (traits_.notifies_lock_waiters ? kMayNotifyLock : 0), 0U);
    set_current(*file);
    current_state_ = state->id;
    const bool wanted = access == nfs::share::kRead && (share & 0xff00) != nfs::share::kWantNoDelegation;
    put_delegation(claim == Claim::previous ? had_delegation : wanted && claim != Claim::delegation,
                   had_delegation);
    return Status::ok;
}

void Execution::put_delegation(bool wanted, bool reclaimed) {
    const auto prevents = [&](State& state) {
        if (state.file != current_->number) return false;
        if (state.kind == Kind::delegation) return state.recalled || state.client == client_id();
        return (state.access & nfs::share::kWrite) != 0 && state.client != client_id();
    };
    if (!wanted || !traits_.delegations || !session_->callback_path() || current_->links == 0 ||
        server_.find(prevents) != nullptr || server_.random.one_in(8)) {
        return out_(nfs::DelegationType::none);
    }
    State& delegation = server_.add({Kind::delegation, client_id(), current_->number, "", nfs::share::kRead});
    delegation.recalled = reclaimed && server_.random.one_in(4);
    note("    m{} gets a delegation of #{}", who_.machine, current_->number);
    out_(nfs::DelegationType::read, delegation.stateid(), delegation.recalled, 0U, 0U, 0U, "");
}

Status Execution::close() {
    in_.fixed(4);
    const State* open = take_state(Kind::open);
    if (open == nullptr) return Status::bad_stateid;
    const uint64_t id = open->id;
    std::erase_if(server_.states, [id](auto& each) { return each.first == id || each.second.open == id; });
    server_.notify_lock_waiters(current_->number);
    out_(nfs::Stateid{UINT32_MAX});
    return Status::ok;
}

Status Execution::delegreturn() {
    const State* delegation = take_state(Kind::delegation);
    if (delegation == nullptr) return Status::bad_stateid;
    server_.states.erase(uint64_t{delegation->id});
    return Status::ok;
}

Status Execution::test_lock(const LockRange& range, std::string_view owner) {
    for (const auto& [id, state] : server_.states) {
        if (state.file != current_->number || (state.client == client_id() && state.owner == owner)) continue;
        for (const LockRange& held : state.ranges) {
            if (held.last < range.first || range.last < held.first) continue;
            if (held.type == LockType::read && range.type == LockType::read) continue;
            out_(held.first, held.length(), held.type, state.client, state.owner);
            return Status::denied;
        }
    }
    return Status::ok;
}

Status Execution::lock() {
    const auto type = in_.get<uint32_t>();
    const auto reclaim = in_.get<bool>();
    const LockRange range = take_range(in_, lock_type(type));
    State* state = nullptr;
    const State* open = nullptr;
    std::string owner;
    if (in_.get<bool>()) {
        in_.fixed(4);
        open = take_state(Kind::open);
        in_.fixed(4);
        owner = take_owner(in_);
        state = server_.find([&](State& each) {
            return each.kind == Kind::lock && each.client == client_id() && each.file == current_->number &&
                   each.owner == owner;
        });
    } else {
        state = take_state(Kind::lock);
        in_.fixed(4);
        if (state != nullptr) open = &server_.states.at(state->open);
        if (state != nullptr) owner = state->owner;
    }
    if (open == nullptr) return Status::bad_stateid;
    if (const Status status = check_grace(reclaim); status != Status::ok) return status;
    if ((open->access & (range.type == LockType::read ? nfs::share::kRead : nfs::share::kWrite)) == 0)
        return error::kOpenMode;
    server_.lock_waiters.erase({current_->number, client_id(), owner});
    if (test_lock(range, owner) != Status::ok) {
        if (type > 2) server_.lock_waiters.emplace(current_->number, client_id(), owner);
        return Status::denied;
    }
    if (state == nullptr)
        state = &server_.add({Kind::lock, client_id(), current_->number, owner, 0, open->id});
    state->uid = who_.uid;
    set_range(state->ranges, range);
    out_(state->stateid());
    return Status::ok;
}

Status Execution::lockt() {
    const LockRange range = take_range(in_, lock_type(in_.get<uint32_t>()));
    const std::string owner = take_owner(in_);
    return server_.in_grace() ? Status::grace : test_lock(range, owner);
}

Status Execution::locku() {
    in_.fixed(8);
    State* state = take_state(Kind::lock);
    const LockRange range = take_range(in_, LockType::none);
    if (state == nullptr) return Status::bad_stateid;
    set_range(state->ranges, range);
    server_.notify_lock_waiters(current_->number);
    out_(state->stateid());
    return Status::ok;
}

Status Execution::test_stateid() {
    const uint32_t count = in_.count(16);
    out_(count);
    for (uint32_t done = 0; done < count; ++done)
        out_(find_state(in_.get<nfs::Stateid>(), nullptr) != nullptr ? Status::ok : Status::bad_stateid);
    return Status::ok;
}

Status Execution::free_stateid() {
    const State* state = find_state(in_.get<nfs::Stateid>(), nullptr);
    if (state == nullptr) return Status::bad_stateid;
    if (state->kind != Kind::lock || !state->ranges.empty()) return error::kLocksHeld;
    server_.states.erase(uint64_t{state->id});
    return Status::ok;
}

}  // namespace sim
