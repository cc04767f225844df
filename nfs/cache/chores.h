#pragma once

#include "base/task_group.h"

namespace nfs {

// Work that no caller waits for: tasks in the background, and sweeps that drop what has grown old.
class Chores {
public:
    // A sweep is given the time, and tells whether it has anything left to look at later.
    using Sweep = std::function<bool(base::Time now)>;

    template <class T>
    void spawn(base::Task<T> task) {
        tasks_.spawn(std::move(task));
    }
    void add(Sweep sweep) { sweeps_.push_back(std::move(sweep)); }

    // Something must be swept in time; or at once, because a cache is full. The timer runs only while some
    // sweep has work, so an idle mount sleeps.
    void schedule_sweep(bool at_once = false) {
        constexpr base::Duration kInterval = std::chrono::seconds(1);
        if (stopping_ || (at_once ? std::exchange(soon_, true) : timer_.pending())) return;
        timer_.start(at_once ? base::Duration{} : kInterval, [this] {
            soon_ = false;
            if (sweep(base::now())) schedule_sweep();
        });
    }

    // Tasks that could go on for long look at this.
    [[nodiscard]] bool stopping() const { return stopping_; }
    // Waits for the tasks, and then sweeps everything away.
    base::Task<> stop() {
        stopping_ = true;
        timer_.cancel();
        co_await tasks_.join();
        sweep(base::Time::max());
    }

private:
    bool sweep(base::Time now) {
        bool more = false;
        for (const Sweep& each : sweeps_) more |= each(now);
        return more;
    }

    base::TaskGroup tasks_;
    std::vector<Sweep> sweeps_;
    base::Timer timer_;
    bool soon_ = false;
    bool stopping_ = false;
};

}  // namespace nfs
