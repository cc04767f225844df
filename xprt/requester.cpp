#include "xprt/requester.h"

#include <fmt/core.h>

#include <random>

namespace xprt {

namespace {

uint32_t next_xid() {
    thread_local uint32_t xid = std::random_device()();
    return ++xid;
}

}  // namespace

tl::unexpected<base::Error> system_failure(std::string_view action) {
    const int code = errno;
    return base::fail(code, fmt::format("cannot {}: {}", action, base::describe({code})));
}

Requester::Pending::Pending(const ConnectOptions& options, const Call& call)
    : xid(next_xid()),
      header(xid, options.program, options.version, call.procedure, call.auth),
      size(header.bytes().size() + call.head.size() + xdr_round_up(call.payload.size()) + call.tail.size()),
      bulk(call.payload.size() + call.max_data >= kBulkBytes) {}

Requester::Requester(ConnectOptions options, Pool& pool, ConnectionInfo info, bool shares_cpu)
    : options_(std::move(options)), pool_(pool), info_(std::move(info)), shares_cpu_(shares_cpu) {
    base::Loop::current().add(*this);
}

base::Task<> Requester::admit(Pending& pending, const Call& call, size_t memory) {
    if (pending.size > options_.max_message || call.max_data > options_.max_message ||
        memory > pool_.largest()) {
        pending.outcome = base::fail(EMSGSIZE, "a call exceeds the connection's largest message");
        co_return;
    }
    if (connected_ && memory > 0) pending.memory = pool_.try_acquire(memory);
    if (connected_ && memory > 0 && pending.memory.empty() && call.payload.empty()) {
        const base::Time start = base::Clock::now();
        pending.memory = co_await pool_.acquire(memory, this);
        pending.queued += base::Clock::now() - start;
        if (pending.memory.empty()) pending.outcome = base::fail(ECANCELED);
    }
    if (connected_ && !pending.outcome) {
        if (credits_used_ < info_.credits) {
            ++credits_used_;
        } else {
            const base::Time start = base::Clock::now();
            ++info_.credit_waits;
            waiting_.push_back(&pending);
            co_await pending.changed.wait();
            pending.queued += base::Clock::now() - start;
        }
    }
    if (!connected_) pending.outcome = reset();
}

Requester::Pending* Requester::find(uint32_t xid) const {
    const auto found = sent_.find(xid);
    return found == sent_.end() ? nullptr : found->second;
}

void Requester::complete(Pending& pending, base::Result<Reply> reply) {
    if (reply) {
        const auto start = rpc::decode_reply(reply->results.bytes(), pending.xid);
        if (start) {
            reply->results = reply->results.slice(*start, reply->results.size() - *start);
            reply->queued = pending.queued;
        } else {
            reply = base::fail(start);
        }
    }
    pending.outcome = std::move(reply);
    pending.changed.notify_one();
    if (sent_.erase(pending.xid) > 0 && pending.bulk) --bulk_sent_;

    // A credit passes straight to the longest waiter, so none is free while anyone waits.
    for (--credits_used_; credits_used_ < info_.credits && !waiting_.empty(); ++credits_used_) {
        waiting_.front()->changed.notify_one();
        waiting_.pop_front();
    }
}

void Requester::close() {
    if (!std::exchange(connected_, false)) return;
    base::Loop::current().remove(*this);
    release();
    bulk_sent_ = 0;
    for (const auto& [xid, pending] : std::exchange(sent_, {})) {
        pending->outcome = reset();
        pending->changed.notify_one();
    }
    for (Pending* pending : std::exchange(waiting_, {})) pending->changed.notify_one();
    pool_.cancel(this);
}

void Requester::lose(const base::Error& cause) {
    if (!connected_) return;
    const base::Error error{ECONNRESET, base::describe(cause)};
    close();
    if (options_.on_lost) options_.on_lost(error);
}

}  // namespace xprt
