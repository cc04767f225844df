#pragma once

#include "base/loop.h"

namespace base {

// Counts tasks that run by themselves, so that their owner can outlive them.
class TaskGroup {
public:
    template <class T>
    Detached spawn(Task<T> task) {
        ++running_;
        {
            // The task's arguments are gone before anyone hears that it has finished.
            Task<T> owned = std::move(task);
            static_cast<void>(co_await owned);
        }
        --running_;
        finished_.notify_all();
    }

    // Waits until at most `limit` tasks are running.
    Task<> join(size_t limit = 0) {
        while (running_ > limit) co_await finished_.wait();
    }

    [[nodiscard]] size_t running() const { return running_; }

private:
    size_t running_ = 0;
    Condition finished_;
};

}  // namespace base
