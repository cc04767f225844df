#pragma once

#include <set>

#include "nfs/proto/callback.h"
#include "nfs/proto/response.h"
#include "nfs/state/links.h"
#include "nfs/state/monitor.h"
#include "nfs/state/slot_table.h"

namespace nfs {

// Error codes that Session::call gives a meaning of its own. They never reach an application.
constexpr int kInDoubt = EINPROGRESS;     // the server lost the session, and may have executed the call
constexpr int kStateUnusable = ENOTCONN;  // a stateid that the call uses is missing or lost; nothing was sent
constexpr int kOtherEpoch = ENETRESET;    // the call was only for an earlier client id, and is not sent

class SessionObserver : public CallbackTarget {
public:
    // There is a new session, and epoch() has grown if there is a new client id too. Only calls for
    // recovery pass until this ends with success.
    virtual base::Task<base::Result<>> recover() = 0;
    // The server has revoked some state.
    virtual void state_revoked() = 0;
    // Recalls may not have reached this client.
    virtual void callbacks_missed() = 0;
    [[nodiscard]] virtual bool holds_locks() const = 0;
};

// The client id, its session and its lease, over links that come and go. A call is executed exactly
// once for as long as the server keeps the session.
class Session {
public:
    enum class Purpose { normal, recovery };

    Session(const Config& config, xprt::Pool& pool, Monitor& monitor, SessionObserver& observer);

    // Makes one attempt to set up the session. From then on it is kept up until stop().
    base::Task<base::Result<>> start();
    // Ends the session and the client id on the server, unless abort() came first.
    base::Task<> stop();
    // Fails every call, now and later.
    void abort();

    // Fails with one of those codes, a soft time-out, EACCES if the server rejects the client or the caller,
    // or EIO. A call for recovery fails as soon as the session does. The status of an operation after
    // SEQUENCE is the caller's business.
    base::Task<Answer> call(Compound& compound, const Caller& caller, Purpose purpose = Purpose::normal);

    // Until this is called, calls give up after a while even on a hard mount.
    void set_mounted(std::chrono::seconds lease);

    // True while the lease is known to be live and a recall can reach this client.
    [[nodiscard]] bool can_hold_delegations(base::Time now) const;
    [[nodiscard]] uint64_t epoch() const { return epoch_; }
    [[nodiscard]] uint32_t minor_version() const { return minor_version_; }
    [[nodiscard]] const ChannelAttributes& limits() const { return limits_; }
    [[nodiscard]] const Caller& machine() const { return machine_; }
    [[nodiscard]] bool aborted() const { return aborted_; }
    [[nodiscard]] Status check_session(const SessionId& id) const;
    void report(Report& report) const;

private:
    struct Channel {
        SessionId id;
        SlotTable slots;
        bool backchannel = false;
        bool recovered = false;
        bool dead = false;
    };
    struct Request;

    // session.cpp: calls
    base::Task<Answer> send(Request& request);
    base::Task<base::Result<>> await_slot(Request& request);
    base::Task<Answer> send_in_slot(Request& request);
    base::Task<Answer> transmit(Link& link, const Compound& compound, const Caller& caller, CallStats& stats);
    base::Task<> retire_slot(std::shared_ptr<Channel> channel, uint32_t slot);
    base::Task<> call_over(Link& link, Compound compound);
    [[nodiscard]] bool give_up_cache(Request& request, Answer& response);
    [[nodiscard]] bool take_slot(Request& request, bool queued);
    static void account(CallStats& stats, const Compound& compound, const Caller& caller,
                        const Answer& response, base::Time started);
    void release_slot(Channel& channel, uint32_t slot);
    void note_flags(uint32_t flags, Link& link);
    void wake_all();
    [[nodiscard]] bool ready_for(const Request& request) const;
    [[nodiscard]] bool rejected(const Request& request) const;
    [[nodiscard]] base::Time deadline() const;

    // session_setup.cpp: the client id, the session and the links' part in it
    base::Task<> maintain(Link& link);
    base::Task<> watch(Link& link);
    base::Task<base::Result<>> join(Link& link);
    base::Task<base::Result<>> identify(Link& link);
    base::Task<base::Result<>> bind(Link& link);
    [[nodiscard]] bool may_move_to(const Link& link, const ServerIdentity& other) const;
    [[nodiscard]] tl::unexpected<base::Error> refuse(Link& link) const;
    base::Task<base::Result<>> establish(Link& link);
    base::Task<base::Result<ExchangeIdResult>> exchange_id(Link& link);
    base::Task<base::Result<SessionResult>> create_session(Link& link, const ChannelAttributes& wanted);
    base::Task<Answer> call_alone(Link& link, Compound& compound);
    base::Task<> recover(std::shared_ptr<Channel> channel);
    void admit(Link& link);
    void lose(Channel& channel, std::string_view why);
    void note_reachability(std::string_view why);
    [[nodiscard]] bool has_session() const { return channel_ && !channel_->dead; }

    const Config& config_;
    xprt::Pool& pool_;
    Monitor& monitor_;
    SessionObserver& observer_;
    Links links_;
    Caller machine_;

    std::string owner_;  // unique to this mount
    Verifier verifier_{};
    uint32_t minor_version_ = 2;
    ServerIdentity server_;
    std::optional<uint64_t> client_id_;
    uint32_t create_sequence_ = 0;
    uint64_t epoch_ = 0;
    std::shared_ptr<Channel> channel_;
    ChannelAttributes limits_;
    std::set<std::string_view>
        uncacheable_;  // names of COMPOUNDs whose change has no room in the reply cache

    std::chrono::seconds lease_{90};
    base::Time renewed_;  // when the latest answered SEQUENCE was sent
    base::Time established_;
    base::Time rebound_;
    std::optional<base::Error> rejection_;  // why the server lets no link join, until one does
    bool callbacks_down_ = false;
    bool establishing_ = false;
    std::optional<base::Time> unreachable_since_;
    bool mounted_ = false;
    bool stopping_ = false;
    bool aborted_ = false;

    base::Condition changed_;                   // the session, or the set of usable links
    std::array<base::Condition, 3> slot_free_;  // by SlotTable::Use
    base::TaskGroup tasks_;
};

}  // namespace nfs
