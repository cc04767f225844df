#pragma once

#include <unordered_set>

#include "nfs/state/held_state.h"
#include "nfs/state/open_owners.h"
#include "nfs/state/releaser.h"

namespace nfs {

// What the file system above needs to hear.
class ClientObserver {
public:
    virtual ~ClientObserver() = default;
    virtual void lock_available(const FileHandle& file, uint64_t owner) = 0;
    virtual void lock_lost(const FileHandle& file) = 0;
    virtual void delegation_recalled(const FileHandle& file) = 0;
    // False unless the file is known, and is as it was at that change attribute.
    virtual bool delegation_reclaimed(const std::shared_ptr<Delegation>& delegation, uint64_t change) = 0;
    // The server may have lost what was not committed.
    virtual void server_restarted() = 0;
    [[nodiscard]] virtual std::optional<CallbackTarget::Version> version_of(const FileHandle& file) = 0;
};

// Sends COMPOUNDs, and keeps the opens, locks and delegations that they use alive across faults.
class Client final : SessionObserver {
public:
    // An OPEN in a COMPOUND, and what it came to.
    struct Opening {
        std::shared_ptr<Open> open;
        Asked<OpenResult> result;
        Asked<FileHandle> file;  // where `open` does not know its file yet
        Asked<NoResult> closed;  // where the same COMPOUND closes it
        std::shared_ptr<Delegation> delegation;
    };

    Client(const Config& config, xprt::Pool& pool, Monitor& monitor, ClientObserver& observer);

    [[nodiscard]] Session& session() { return session_; }
    [[nodiscard]] const Session& session() const { return session_; }
    // Gives everything back and ends the session. No Open may be left.
    base::Task<> stop();

    // Rides out DELAY, GRACE and stateids that can be had again, and does without an ACL that the caller may
    // not read, unless a change has been made by then. Fails unless the operations that the COMPOUND needs
    // have succeeded. The error may be kInDoubt or kOtherEpoch.
    base::Task<Answer> call(Compound& compound, const Caller& caller, Opening* opening = nullptr);

    // opens.cpp
    [[nodiscard]] OpenArguments open_arguments(const Open& open, bool want_delegation) const;
    // An open for reading that costs no call.
    [[nodiscard]] std::shared_ptr<Open> borrow(const std::shared_ptr<Delegation>& delegation, Caller caller);
    // Makes sure that the server knows of the open, with at least this access.
    base::Task<base::Result<>> confirm(std::shared_ptr<Open> open, uint32_t share_access, Caller caller);
    // No program has the open any more, though I/O that is under way may keep it a little longer.
    void expect_close(Open& open);
    [[nodiscard]] bool is_closing(const FileHandle& file) const { return closing_.contains(file); }
    // Waits until the server has heard of those closes of a file.
    base::Task<> await_closes(const FileHandle& file, const Caller& caller);
    [[nodiscard]] bool trusts(const std::shared_ptr<Delegation>& delegation, base::Time now) const {
        return delegation && delegation->usable && session_.can_hold_delegations(now) && !testing_;
    }
    void touch(Delegation& delegation, base::Time now);
    void give_back(const std::shared_ptr<Delegation>& delegation, bool at_once = false);

    // locks.cpp. The identity is that of the lock's open. A conflict is EAGAIN. `wait` asks the server to say
    // when it has gone.
    base::Task<base::Result<>> lock(std::shared_ptr<Lock> lock, const Caller& caller, LockRange range,
                                    bool wait);
    base::Task<base::Result<>> unlock(std::shared_ptr<Lock> lock, const Caller& caller, LockRange range);

    void report(Report& report) const;

private:
    friend struct Open;
    friend struct Lock;

    void adopt(Opening& opening, Response& response);
    std::shared_ptr<Delegation> adopt_delegation(const Open& open, const OpenResult& result,
                                                 const Response& response);
    base::Task<> send_back(std::shared_ptr<Delegation> delegation, bool at_once);
    void keep_delegations(size_t count, base::Time used_since);
    void return_idle_delegations();
    void forget_delegation(const std::shared_ptr<Delegation>& delegation);
    void close(Open& open);
    void note_closed(const FileHandle& file);
    void note_released(const Releaser::Item& item);

    // locks.cpp
    base::Task<> widen(Lock& lock, uint32_t share_access, const Caller& caller);

    // recovery.cpp
    base::Task<base::Result<>> repair(const Compound& compound);
    void invalidate(State& state, const Stateid& refused);
    void lose(Lock& lock);
    base::Task<> reclaim(std::shared_ptr<Open> open);
    base::Task<> reclaim(std::shared_ptr<Lock> lock);
    base::Task<> reclaim(std::shared_ptr<Delegation> delegation);
    base::Task<Answer> call_to_recover(Compound& compound, const Caller& caller);
    base::Task<> test_state();

    base::Task<base::Result<>> recover() override;
    void state_revoked() override;
    void callbacks_missed() override { keep_delegations(0, {}); }
    [[nodiscard]] bool holds_locks() const override {
        return std::any_of(locks_.begin(), locks_.end(), [](const Lock& lock) {
            return lock.health == State::Health::good && !lock.ranges.empty();
        });
    }
    Status check_session(const SessionId& id) override { return session_.check_session(id); }
    void recall(const Stateid& id, const FileHandle& file) override;
    void recall_any(uint32_t keep) override;
    void notify_lock(const FileHandle& file, uint64_t owner) override {
        observer_.lock_available(file, owner);
    }
    std::optional<Version> delegated_version(const FileHandle& file) override {
        return observer_.version_of(file);
    }

    const Config& config_;
    Monitor& monitor_;
    ClientObserver& observer_;
    Session session_;
    Releaser releaser_;
    OpenOwners open_owners_;
    uint64_t last_lock_owner_ =
        0;  // not used again, since Ganesha ties each to the open-owner of its first LOCK

    std::unordered_multiset<FileHandle> closing_;
    base::Condition closed_;
    AutoList<Open> opens_;
    size_t open_count_ = 0;
    AutoList<Lock> locks_;
    std::map<Stateid::Other, std::shared_ptr<Delegation>>
        delegations_;  // until they are back with the server
    AutoList<Delegation> usable_delegations_;
    size_t usable_count_ = 0;
    base::Time unknown_recall_;  // when a recall last named a delegation that was not known yet
    base::Timer idle_timer_;

    uint64_t recovered_epoch_ = 0;
    bool testing_ = false;  // the server is being asked what it has revoked
    base::Time tested_;
    base::TaskGroup tasks_;
};

}  // namespace nfs
