// Opens and delegations.

#include <algorithm>

#include "nfs/state/client.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr base::Duration kIdleDelegation = 120s;

}  // namespace

Open::Open(Client& owner_of_state, Caller opener, uint32_t access)
    : client(owner_of_state),
      caller(std::move(opener)),
      owner(client.open_owners_.take(caller.identity.uid())) {
    share_access = access;
    client.opens_.push_back(*this);
    ++client.open_count_;
}

Open::~Open() {
    client.close(*this);
}

void Client::close(Open& open) {
    --open_count_;
    if (open.health == State::Health::good && !open.borrowed) {
        expect_close(open);
        releaser_.add({Op::close, std::move(open.file), open.id, std::move(open.caller), open.epoch,
                       open.owner, open.unanswered});
        if (closed_.has_waiters()) releaser_.flush();
        return;
    }
    if (!open.unanswered) open_owners_.put_back(open.owner);
    if (open.closing) note_closed(open.file);
}

void Client::expect_close(Open& open) {
    if (open.borrowed && !open.busy) return;
    if (!std::exchange(open.closing, true)) closing_.insert(open.file);
}

void Client::note_closed(const FileHandle& file) {
    closing_.erase(closing_.find(file));
    closed_.notify_all();
}

// The limit is for a soft mount, where a lock that cannot be released keeps its open while the server is
// away.
base::Task<> Client::await_closes(const FileHandle& file, const Caller& caller) {
    const base::Time deadline = base::now() + 10s;
    while (is_closing(file) && base::now() < deadline && !session_.aborted()) {
        releaser_.flush();
        if (is_closing(file)) co_await monitor_.wait(closed_, caller, Reason::server, deadline);
    }
}

void Client::note_released(const Releaser::Item& item) {
    if (item.op == Op::close) {
        if (!item.unanswered) open_owners_.put_back(item.owner);
        note_closed(item.file);
    } else if (item.op == Op::delegreturn) {
        const auto found = delegations_.find(item.id.other);
        if (found != delegations_.end() && !found->second->usable) delegations_.erase(found);
    }
}

OpenArguments Client::open_arguments(const Open& open, bool want_delegation) const {
    // Writes go to the server by close in any case, so a write delegation would only delay other clients.
    want_delegation &= config_.delegations && open.share_access == share::kRead;
    OpenArguments arguments;
    arguments.owner = open.owner;
    arguments.share_access = open.share_access | (want_delegation ? 0 : share::kWantNoDelegation);
    return arguments;
}

void Client::adopt(Opening& opening, Response& response) {
    Open& open = *opening.open;
    const OpenResult& result = *response[opening.result];
    if (const FileHandle* file = response[opening.file]) open.file = *file;
    if (open.file.empty()) return;  // without a file handle there is no way to use or close it
    open.id = result.id;
    open.epoch = response.epoch;
    open.health = response.done(opening.closed) ? State::Health::missing : State::Health::good;
    open.borrowed = nullptr;
    opening.delegation = adopt_delegation(open, result, response);
}

std::shared_ptr<Delegation> Client::adopt_delegation(const Open& open, const OpenResult& result,
                                                     const Response& response) {
    if (result.delegation_type == DelegationType::none || response.epoch != session_.epoch()) return nullptr;
    std::shared_ptr<Delegation>& known = delegations_[result.delegation.other];
    if (known) return known->usable ? known : nullptr;

    known = std::make_shared<Delegation>();
    const std::shared_ptr<Delegation> delegation = known;
    delegation->id = result.delegation;
    delegation->file = open.file;
    delegation->caller = open.caller;
    delegation->epoch = response.epoch;
    delegation->granted = base::now();
    ++usable_count_;
    ++monitor_.counters.delegations_granted;
    touch(*delegation, response.sent);
    // A recall can overtake the reply that grants the delegation.
    if (result.recalled || unknown_recall_ >= response.sent || !config_.delegations)
        give_back(delegation, true);
    keep_delegations(config_.max_delegations, {});
    if (!idle_timer_.pending()) idle_timer_.start(kIdleDelegation, [this] { return_idle_delegations(); });
    return delegation->usable ? delegation : nullptr;
}

void Client::touch(Delegation& delegation, base::Time now) {
    delegation.used = now;
    delegation.unlink();
    usable_delegations_.push_back(delegation);
}

std::shared_ptr<Open> Client::borrow(const std::shared_ptr<Delegation>& delegation, Caller caller) {
    auto open = std::make_shared<Open>(*this, std::move(caller), share::kRead);
    open->file = delegation->file;
    open->id = delegation->id;
    open->epoch = delegation->epoch;
    open->health = State::Health::good;
    open->borrowed = delegation;
    auto& borrowers = delegation->borrowers;
    if (borrowers.size() == borrowers.capacity())
        std::erase_if(borrowers, std::mem_fn(&std::weak_ptr<Open>::expired));
    borrowers.push_back(open);
    return open;
}

base::Task<base::Result<>> Client::confirm(std::shared_ptr<Open> open, uint32_t share_access, Caller caller) {
    while (open->busy) co_await monitor_.wait(open->idle, caller, Reason::other_operation);
    if (open->health == State::Health::good && !open->borrowed && (share_access & ~open->share_access) == 0) {
        co_return base::Result<>{};
    }
    open->busy = true;
    OpenArguments arguments = open_arguments(*open, false);
    arguments.share_access |= share_access;
    Opening opening{open};
    Answer response = base::fail(EIO);
    if (open->borrowed && (share_access & share::kWrite) == 0) {
        OpenArguments claim = arguments;
        claim.claim = OpenArguments::Claim::delegation;
        claim.delegation = open->borrowed->id;
        Compound compound("OPEN");
        opening.result = compound.putfh(open->file).open(claim);
        response = co_await call(compound, caller, &opening);
    }
    if (!response) {
        Compound compound("OPEN");
        opening.result = compound.putfh(open->file).open(arguments);
        response = co_await call(compound, caller, &opening);
    }
    open->busy = false;
    open->idle.notify_all();
    if (!response) co_return base::fail(response);
    open->share_access |= share_access;
    open->caller = caller;
    give_back(opening.delegation);
    co_return base::Result<>{};
}

void Client::give_back(const std::shared_ptr<Delegation>& delegation, bool at_once) {
    if (delegation && delegation->usable) {
        delegation->usable = false;
        delegation->unlink();
        --usable_count_;
        tasks_.spawn(send_back(delegation, at_once));
    } else if (at_once) {
        releaser_.flush();
    }
}

base::Task<> Client::send_back(std::shared_ptr<Delegation> delegation, bool at_once) {
    const std::vector<std::weak_ptr<Open>> borrowers = std::exchange(delegation->borrowers, {});
    for (const std::weak_ptr<Open>& borrower : borrowers) {
        const std::shared_ptr<Open> open = borrower.lock();
        if (!open || open->borrowed != delegation) continue;
        at_once = true;  // a recall may come meanwhile
        const base::Result<> confirmed = co_await confirm(open, share::kRead, open->caller);
        if (!confirmed) {
            open->borrowed = nullptr;
            open->health = State::Health::missing;
        }
    }
    releaser_.add({Op::delegreturn, delegation->file, delegation->id, delegation->caller, delegation->epoch});
    if (at_once) releaser_.flush();
}

// The server no longer knows the delegation, so there is nothing to return.
void Client::forget_delegation(const std::shared_ptr<Delegation>& delegation) {
    if (std::exchange(delegation->usable, false)) --usable_count_;
    delegation->unlink();
    for (const std::weak_ptr<Open>& borrower : std::exchange(delegation->borrowers, {})) {
        const std::shared_ptr<Open> open = borrower.lock();
        if (!open || open->borrowed != delegation) continue;
        open->borrowed = nullptr;
        open->health = State::Health::missing;
    }
    delegations_.erase(delegation->id.other);
}

// Returns the least recently used delegations until `count` are left, and all not used since a time.
void Client::keep_delegations(size_t count, base::Time used_since) {
    while (!usable_delegations_.empty()) {
        const Delegation& oldest = usable_delegations_.front();
        if (usable_count_ <= count && oldest.used >= used_since) break;
        const std::shared_ptr<Delegation> delegation = delegations_.at(oldest.id.other);
        give_back(delegation);
    }
}

void Client::return_idle_delegations() {
    keep_delegations(config_.max_delegations, base::now() - kIdleDelegation);
    if (usable_count_ > 0) idle_timer_.start(kIdleDelegation / 4, [this] { return_idle_delegations(); });
}

void Client::recall(const Stateid& id, const FileHandle& file) {
    ++monitor_.counters.delegations_recalled;
    const auto found = delegations_.find(id.other);
    if (found != delegations_.end()) {
        const std::shared_ptr<Delegation> delegation = found->second;
        give_back(delegation, true);
        observer_.delegation_recalled(file);
        return;
    }
    // Its OPEN reply is still on the way, or was lost. The recall holds all that DELEGRETURN needs.
    constexpr size_t kMaxBatches = 1024;
    unknown_recall_ = base::now();
    if (releaser_.backlog() > kMaxBatches) return;
    releaser_.add({Op::delegreturn, file, id, session_.machine(), session_.epoch()});
    releaser_.flush();
}

void Client::recall_any(uint32_t keep) {
    keep_delegations(keep, {});
    releaser_.flush();
}

}  // namespace nfs
