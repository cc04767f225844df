// File data.

#include "tests/sim/server/execution.h"
#include "tests/sim/trace.h"

namespace sim {

using nfs::Stability;
using nfs::Stateid;

Status Execution::check_io(const Stateid& stateid, Inode& file, uint32_t access) {
    const bool writes = access == nfs::share::kWrite;
    if (State::id_of(stateid) == 0 && stateid.seqid == 0) {
        if (server_.in_grace()) return Status::grace;
        if (!may(file, writes ? kMayWrite : kMayRead)) return Status::access;
    } else {
        const State* state = find_state(stateid, &file);
        if (state == nullptr) return Status::bad_stateid;
        if (state->kind == State::Kind::lock) state = &server_.states.at(state->open);
        if ((state->access & access) == 0) return error::kOpenMode;
    }
    return writes ? server_.break_delegations(file.number, client_id()) : Status::ok;
}

// Other users are let through, since front ends read more than they have locked.
bool Execution::is_locked_out(const Stateid& stateid, uint64_t offset) {
    const auto excludes = [&](const State& state) {
        return state.file == current_->number && state.client == client_id() && state.uid == who_.uid &&
               state.id != State::id_of(stateid) &&
               std::any_of(state.ranges.begin(), state.ranges.end(), [offset](const nfs::LockRange& range) {
                   return range.first <= offset && offset <= range.last;
               });
    };
    return traits_.mandatory_locks && server_.find(excludes) != nullptr;
}

size_t Execution::shortened(size_t count) {
    count = std::min<size_t>(count, traits_.max_io);
    if (count <= traits_.cell || !server_.random.one_in(traits_.short_io_odds)) return count;
    return size_t{traits_.cell} * server_.random.between(1, count / traits_.cell);
}

Status Execution::read() {
    const auto stateid = in_.get<Stateid>();
    const std::string_view all = current_->data;
    const size_t offset = std::min(in_.get<uint64_t>(), all.size());
    const std::string_view data = all.substr(offset, shortened(in_.get<uint32_t>()));
    if (const Status status = check_io(stateid, *current_, nfs::share::kRead); status != Status::ok)
        return status;
    if (is_locked_out(stateid, offset)) return error::kLocked;
    out_(offset + data.size() == all.size(), static_cast<uint32_t>(data.size()));
    if (request_.has_write_chunk) {
        answer_.placed = data;
    } else {
        out_.fixed(data.data(), data.size());
    }
    return Status::ok;
}

Status Execution::write() {
    const auto stateid = in_.get<Stateid>();
    const auto offset = in_.get<uint64_t>();
    const auto stability = in_.get<Stability>();
    const std::string_view data = in_.opaque();
    require(data.size() <= traits_.max_io, "a WRITE has {} bytes", data.size());
    if (const Status status = check_io(stateid, *current_, nfs::share::kWrite); status != Status::ok)
        return status;
    if (is_locked_out(stateid, offset)) return error::kLocked;
    const size_t count = shortened(data.size());
    disk_.write(*current_, offset, data.substr(0, count), stability != Stability::unstable);
    out_(static_cast<uint32_t>(count), stability, server_.boot);
    return Status::ok;
}

Status Execution::commit() {
    in_.fixed(12);  // the range
    current_->stable = current_->data;
    out_(server_.boot);
    return Status::ok;
}

Status Execution::allocate() {
    const auto stateid = in_.get<Stateid>();
    const auto offset = in_.get<uint64_t>();
    const uint64_t end = offset + in_.get<uint64_t>();
    if (const Status status = check_io(stateid, *current_, nfs::share::kWrite); status != Status::ok)
        return status;
    current_->stable = current_->data;
    disk_.resize(*current_, std::max(end, current_->data.size()));
    return Status::ok;
}

Status Execution::deallocate() {
    const auto stateid = in_.get<Stateid>();
    const size_t size = current_->data.size();
    const size_t offset = std::min(in_.get<uint64_t>(), size);
    const size_t length = std::min(in_.get<uint64_t>(), size - offset);
    if (const Status status = check_io(stateid, *current_, nfs::share::kWrite); status != Status::ok)
        return status;
    disk_.write(*current_, offset, std::string(length, '\0'), false);
    current_->stable = current_->data;
    return Status::ok;
}

// No file has holes, as far as this says.
Status Execution::seek() {
    const auto stateid = in_.get<Stateid>();
    const auto offset = in_.get<uint64_t>();
    const auto hole = in_.get<bool>();
    if (const Status status = check_io(stateid, *current_, nfs::share::kRead); status != Status::ok)
        return status;
    if (offset >= current_->data.size()) return Status::nxio;
    out_(hole, hole ? uint64_t{current_->data.size()} : offset);
    return Status::ok;
}

Status Execution::copy() {
    Stateid source, target;
    uint64_t from = 0, to = 0, count = 0;
    in_(source, target, from, to, count);
    in_.fixed(12);  // consecutive, synchronous, and no other server
    if (saved_ == nullptr) return error::kNoFileHandle;
    Status status = check_io(source, *saved_, nfs::share::kRead);
    if (status == Status::ok) status = check_io(target, *current_, nfs::share::kWrite);
    if (status != Status::ok) return status;
    if (from + count > saved_->data.size()) return Status::inval;
    const std::string data = saved_->data.substr(from, shortened(count));
    disk_.write(*current_, to, data, false);
    out_(0U, uint64_t{data.size()}, Stability::unstable, server_.boot, true, true);
    return Status::ok;
}

}  // namespace sim
