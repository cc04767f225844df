#include "tests/sim/server/execution.h"

#include <algorithm>

#include "tests/sim/trace.h"

namespace sim {

using nfs::Op;

Execution::Execution(Server& server, const Request& request)
    : server_(server),
      disk_(server.disk),
      traits_(server.traits),
      request_(request),
      who_{request.peer->machine(), request.uid},
      in_(as_bytes(request.arguments)) {}

const Execution::Operation& Execution::operation(Op code) {
    using enum Operation::Needs;
#define OPERATION(name, needs)                   \
    Operation {                                  \
        Op::name, #name, needs, &Execution::name \
    }
    static constexpr std::array kOperations{
        OPERATION(sequence, nothing),
        OPERATION(putfh, nothing),
        OPERATION(getattr, object),
        OPERATION(access, object),
        OPERATION(allocate, file),
        OPERATION(bind_conn_to_session, nothing),
        OPERATION(close, object),
        OPERATION(commit, file),
        OPERATION(copy, file),
        OPERATION(create, directory),
        OPERATION(create_session, nothing),
        OPERATION(deallocate, file),
        OPERATION(delegreturn, object),
        OPERATION(destroy_clientid, nothing),
        OPERATION(destroy_session, nothing),
        OPERATION(exchange_id, nothing),
        OPERATION(free_stateid, nothing),
        OPERATION(getfh, nothing),
        OPERATION(getxattr, object),
        OPERATION(link, directory),
        OPERATION(listxattrs, object),
        OPERATION(lock, file),
        OPERATION(lockt, file),
        OPERATION(locku, file),
        OPERATION(lookup, directory),
        OPERATION(open, object),
        OPERATION(putrootfh, nothing),
        OPERATION(read, file),
        OPERATION(readdir, directory),
        OPERATION(readlink, object),
        OPERATION(reclaim_complete, nothing),
        OPERATION(remove, directory),
        OPERATION(removexattr, object),
        OPERATION(rename, directory),
        OPERATION(restorefh, nothing),
        OPERATION(savefh, nothing),
        OPERATION(seek, file),
        OPERATION(setattr, object),
        OPERATION(setxattr, object),
        OPERATION(test_stateid, nothing),
        OPERATION(write, file),
    };
#undef OPERATION
    const auto* found = std::find_if(kOperations.begin(), kOperations.end(),
                                     [code](const Operation& each) { return each.code == code; });
    require(found != kOperations.end(), "the server has no operation {}", static_cast<uint32_t>(code));
    return *found;
}

base::Task<std::optional<Answer>> Execution::run() {
    const uint64_t boot = server_.boot;
    const std::string_view tag = in_.opaque();
    in_(minor_version_, count_);
    require(count_ <= traits_.max_operations, "a COMPOUND has {} operations", count_);
    out_(Status::ok, tag, 0U);
    const size_t count_at = out_.size() - 4;

    Status status = minor_version_ <= traits_.minor_version ? Status::ok : Status::minor_vers_mismatch;
    for (uint32_t done = 0; done < count_ && status == Status::ok;) {
        const Operation& next = operation(in_.get<Op>());
        out_(next.code, Status::ok);
        const size_t status_at = out_.size() - 4;
        const uint64_t changes = disk_.stable_changes();
        status = perform(next);
        out_.patch(status_at, static_cast<uint32_t>(status));
        out_.patch(count_at, ++done);
        if (replayed_ != nullptr && replayed_->reply) co_return Answer{*replayed_->reply};

        early_changes_.clear();
        for (const Inode* inode : {current_, saved_}) {
            if (inode != nullptr && !traits_.atomic_change_info)
                early_changes_[inode->number] = inode->change;
        }
        base::Duration pause{};
        if (disk_.stable_changes() != changes) pause += server_.random.up_to(traits_.disk_time);
        if (slot_ != nullptr && server_.random.one_in(traits_.pause_odds)) pause += traits_.delay();
        if (pause > 0ms) {
            co_await base::sleep(pause);
            if (server_.boot != boot) co_return std::nullopt;
        }
        for (const auto& [offset, inode] : std::exchange(late_changes_, {})) {
            const uint64_t wire = htobe64(inode->change);
            out_.patch(offset, &wire, sizeof wire);
        }
    }
    out_.patch(0, static_cast<uint32_t>(status));
    answer_.results = as_text(out_.bytes());
    if (slot_ != nullptr) {
        slot_->busy = false;
        if (cache_this_ || count_ == 1) slot_->reply = answer_.results;
    }
    co_return std::move(answer_);
}

Status Execution::perform(const Operation& operation) {
    const bool on_object = operation.needs != Operation::Needs::nothing;
    require(session_ || !on_object, "{} came without SEQUENCE", operation.name);
    require(minor_version_ >= 2 || operation.code < Op::allocate, "{} is not in NFSv4.1", operation.name);

    Status status = replayed_ != nullptr ? Status::retry_uncached_rep : check_current(operation.needs);
    const bool may_be_busy = on_object && operation.code != Op::getattr && operation.code != Op::access;
    if (status == Status::ok && may_be_busy && server_.random.one_in(traits_.busy_odds))
        status = Status::delay;
    if (status == Status::ok) status = (this->*operation.run)();
    require(in_.ok(), "the arguments of {} are malformed", operation.name);

    if (status != Status::ok) {
        note("    m{} u{} {}: {}", who_.machine, who_.uid, operation.name, nfs::name_of(status));
    } else if (on_object) {
        note("    m{} u{} {} #{} (change {}, size {}, links {})", who_.machine, who_.uid, operation.name,
             current_->number, current_->change, current_->data.size(), current_->links);
    } else if (!session_ || operation.code == Op::reclaim_complete) {
        note("    m{} {}", who_.machine, operation.name);
    }
    return status;
}

// knfsd holds on to an object for the rest of the COMPOUND. Others look it up for each operation.
bool Execution::has_vanished(const Inode& inode) const {
    return inode.links == 0 && (!traits_.keeps_removed_files || inode.is_directory());
}

Status Execution::check_current(Operation::Needs needs) {
    using enum Operation::Needs;
    if (needs == nothing) return Status::ok;
    if (current_ == nullptr) return error::kNoFileHandle;
    if (has_vanished(*current_)) return Status::stale;
    if (needs == directory && !current_->is_directory()) return Status::notdir;
    if (needs == file && current_->type != FileType::regular) return Status::wrong_type;
    return Status::ok;
}

void Execution::set_current(Inode& inode) {
    current_ = &inode;
    current_state_ = 0;
}

void Execution::put_change_info(const Inode& inode, uint64_t before) {
    if (traits_.atomic_change_info) return out_(true, before, inode.change);
    out_(false, early_changes_.at(inode.number), inode.change);
    late_changes_.emplace_back(out_.size() - 8, &inode);
}

}  // namespace sim
