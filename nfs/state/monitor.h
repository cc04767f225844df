#pragma once

#include "base/list.h"
#include "nfs/caller.h"
#include "nfs/report.h"

namespace nfs {

using base::AutoList;
using base::AutoUnlink;

// What a client has done, and what its operations are waiting for.
class Monitor : public Stats {
public:
    // Lists a wait for as long as it lives.
    class Waiting : public AutoUnlink {
    public:
        Waiting(Monitor& monitor, const Caller& caller, Reason reason)
            : wait_{caller.tag, reason, base::now()} {
            monitor.waiting_.push_back(*this);
        }

    private:
        friend Monitor;
        Wait wait_;
    };

    // Waits for one notification of a condition, or until a deadline.
    base::Task<> wait(base::Condition& condition, const Caller& caller, Reason reason,
                      base::Time deadline = base::Time::max()) {
        const Waiting waiting(*this, caller, reason);
        if (deadline == base::Time::max()) {
            co_await condition.wait();
        } else {
            const base::Duration left = deadline - base::now();
            co_await condition.wait_for(left);
        }
    }

    base::Task<> sleep(base::Duration pause, const Caller& caller, Reason reason) {
        const Waiting waiting(*this, caller, reason);
        co_await base::sleep(pause);
    }

    void report(Report& report) const {
        report.stats = *this;
        for (const Waiting& waiting : waiting_) report.waiting.push_back(waiting.wait_);
    }

private:
    AutoList<Waiting> waiting_;
};

}  // namespace nfs
