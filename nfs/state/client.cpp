#include "nfs/state/client.h"

#include "base/backoff.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

bool is_refusal(Status status) {
    return status == Status::access || status == Status::perm;
}

bool refuses_stateid(Status status) {
    return status == Status::bad_stateid || status == Status::stale_stateid || status == Status::expired ||
           status == Status::admin_revoked || status == Status::deleg_revoked;
}

}  // namespace

Client::Client(const Config& config, xprt::Pool& pool, Monitor& monitor, ClientObserver& observer)
    : config_(config),
      monitor_(monitor),
      observer_(observer),
      session_(config, pool, monitor, *this),
      releaser_(session_, [this](const Releaser::Item& item) { note_released(item); }) {}

base::Task<> Client::stop() {
    keep_delegations(0, {});
    co_await tasks_.join();
    co_await releaser_.drain();
    co_await session_.stop();
    co_await tasks_.join();
    co_await releaser_.drain();
}

base::Task<Answer> Client::call(Compound& compound, const Caller& caller, Opening* opening) {
    constexpr unsigned kMaxRepairs = 16;
    constexpr unsigned kMaxRefusals = 10;  // about a second
    for (const Compound::Use& use : compound.uses()) {
        if (use.has_lock() && !use.carries_lock())
            co_await widen(static_cast<Lock&>(*use.lock), use.share_access, caller);
    }
    base::Backoff backoff(2ms, 250ms);
    for (unsigned repairs = 0, refusals = 0; repairs < kMaxRepairs;) {
        Answer response = co_await session_.call(compound, caller);
        if (!response) {
            if (opening != nullptr && opening->open)
                opening->open->unanswered |= response.error().status == 0;
            if (response.error().code != kStateUnusable) co_return response;
            const base::Result<> repaired = co_await repair(compound);
            if (!repaired) co_return base::fail(repaired);
            ++repairs;
            continue;
        }
        if (opening != nullptr && response->done(opening->result)) adopt(*opening, *response);
        if (response->completed >= compound.essential()) co_return response;

        const Status status = response->status;
        // The open that is in the way may be one whose CLOSE this client or another has yet to send.
        const bool in_use = status == Status::file_open && ++refusals <= kMaxRefusals;
        if (status == Status::delay || status == Status::grace || in_use) {
            releaser_.flush();  // the server may be waiting for state of ours
            co_await monitor_.sleep(backoff.next(), caller, Reason::delay);
        } else if (is_refusal(status) && compound.drop_acl(response->completed)) {
            continue;  // FreeBSD and Ganesha give no attributes at all to a user who lacks ACE4_READ_ACL
        } else if (refuses_stateid(status) && !compound.uses().empty()) {
            for (const Compound::Use& use : compound.uses()) {
                if (use.operation == response->completed) invalidate(*use.sent_for, use.sent);
            }
            ++repairs;
        } else if (response->completed >= compound.needed()) {
            co_return response;
        } else {
            co_return fail(status);
        }
    }
    co_return base::fail(EIO, "the server keeps refusing this file's state");
}

void Client::report(Report& report) const {
    session_.report(report);
    report.opens = open_count_;
    report.delegations = usable_count_;
}

}  // namespace nfs
