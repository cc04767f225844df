#pragma once

#include <deque>
#include <unordered_map>

#include "xprt/connection.h"
#include "xprt/rpc.h"

namespace xprt {

// What both transports do alike: hand out XIDs and credits, match replies with calls, and end.
// Callers always resume from the loop, so only on_callback and on_lost run inside a transport's code.
// Either may close or drop the connection, so every entry from the loop holds a reference.
class Requester : public Connection, public base::Poller, public std::enable_shared_from_this<Requester> {
public:
    void close() final;
    [[nodiscard]] bool connected() const final { return connected_; }
    [[nodiscard]] ConnectionInfo info() const final { return info_; }
    [[nodiscard]] Awaited awaited() const final {
        return {sent_.size() - bulk_sent_, shares_cpu_ ? sent_.size() + bulk_sent_ : 0};
    }

protected:
    // A call's state. It lives in the caller's coroutine.
    struct Pending {
        Pending(const ConnectOptions& options, const Call& call);

        uint32_t xid;
        rpc::CallHeader header;
        size_t size;    // of the whole RPC message
        bool bulk;      // both ends work on it at once, and for long
        Buffer memory;  // for a large reply
        base::Duration queued{};
        std::optional<base::Result<Reply>> outcome;
        base::Condition changed;
    };

    // `shares_cpu` says that the link or the server runs on this machine's CPUs.
    Requester(ConnectOptions options, Pool& pool, ConnectionInfo info, bool shares_cpu);

    // Waits for `memory` bytes of the pool and then for a credit, or sets the outcome. A call with a payload
    // holds pool memory already, and waiting for more could deadlock: it may be admitted without any.
    base::Task<> admit(Pending& pending, const Call& call, size_t memory);
    void expect_reply(Pending& pending) {
        sent_.emplace(pending.xid, &pending);
        bulk_sent_ += pending.bulk ? 1 : 0;
    }
    [[nodiscard]] Pending* find(uint32_t xid) const;
    [[nodiscard]] size_t awaited_replies() const { return sent_.size(); }
    // Ends an admitted call. `reply.results` is the whole RPC message.
    void complete(Pending& pending, base::Result<Reply> reply);
    // Takes effect at the next complete().
    void set_credits(unsigned credits) { info_.credits = credits; }

    // Closes the connection and tells its user. Only for entries from the loop.
    void lose(const base::Error& cause);
    [[nodiscard]] static tl::unexpected<base::Error> reset() { return base::fail(ECONNRESET); }

    const ConnectOptions options_;
    Pool& pool_;

private:
    // After this the server cannot reach any call's memory. A subclass's destructor calls close().
    virtual void release() = 0;

    ConnectionInfo info_;
    bool shares_cpu_;
    bool connected_ = true;
    unsigned credits_used_ = 0;
    size_t bulk_sent_ = 0;
    std::deque<Pending*> waiting_;  // for a credit
    std::unordered_map<uint32_t, Pending*> sent_;
};

// While it lives, a request to stop notifies a condition.
class WakeOnStop {
public:
    WakeOnStop(const std::stop_token& stop, base::Condition& condition)
        : callback_(stop, [&condition] { condition.notify_all(); }) {}

private:
    std::stop_callback<std::function<void()>> callback_;
};

// The failure of a system or library call that has just set errno.
[[nodiscard]] tl::unexpected<base::Error> system_failure(std::string_view action);

}  // namespace xprt
