#pragma once

#include <algorithm>
#include <chrono>
#include <coroutine>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/task.h"

namespace asio {
class io_context;
}

// The event loop. It is Asio's, behind a header that keeps Asio out of most translation units.
// Everything here belongs to the loop's thread, except Loop::post.

namespace base {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

namespace detail {
inline thread_local Time step_time;  // zero until someone asks
inline thread_local Time last_time;
[[nodiscard]] Time read_clock();
}  // namespace detail

// Has now() read the clock again.
inline void next_step() {
    detail::step_time = {};
}

// The time of the loop's present step. The clock is read once a step, and each call after that gives a
// nanosecond more, so that events keep their order.
[[nodiscard]] inline Time now() {
    using namespace detail;
    if (step_time == Time{}) step_time = read_clock();
    return last_time = std::max(step_time, last_time + Duration{1});
}

// A source of work that is cheaper to ask than to wait for: a completion queue, /dev/fuse.
class Poller {
public:
    virtual ~Poller() = default;
    // Does what is ready without blocking, and sends what was batched. True if there was anything.
    virtual bool poll() = 0;
    // The loop is about to sleep: make sure that a Watch fires on new work. True if there is some already.
    virtual bool arm() = 0;

    struct Awaited {
        size_t replies = 0;  // that are due soon
        size_t cpus = 0;     // of this machine's that making them can keep busy, as soft-RoCE does
    };
    [[nodiscard]] virtual Awaited awaited() const { return {}; }
};

class Loop {
public:
    // A manual clock stands still while anything is ready, and then jumps to the next timer; those that are
    // due together fire in the order of their starts. It always begins at the same time, and Workers run on
    // the loop's thread, so a program that uses no Poller, Watch or post() runs the same way every time.
    enum class Timing { real, manual };

    explicit Loop(Timing timing = Timing::real);  // becomes current() on this thread
    ~Loop();
    static Loop& current();

    // Runs the loop until `task` has finished.
    template <class T>
    T run(Task<T> task) {
        detail::TaskValue<T> result;
        bool done = false;
        finish(std::move(task), &result, &done);
        run_until(done);
        return result.take();
    }

    // Either may be called from inside Poller::poll.
    void add(Poller& poller);
    void remove(Poller& poller);

    // Resumes `waiter` from the loop, after the caller has returned.
    void schedule(std::coroutine_handle<> waiter);
    // Runs `work` on the loop's thread. Any thread may call this.
    void post(std::function<void()> work);

    asio::io_context& context();

private:
    template <class T>
    static Detached finish(Task<T> task, detail::TaskValue<T>* result, bool* done) {
        if constexpr (std::is_void_v<T>) {
            co_await task;
        } else {
            T value = co_await task;
            result->return_value(std::move(value));
        }
        *done = true;
    }
    void run_until(const bool& done);

    struct Impl;
    std::unique_ptr<Impl> impl_;
};

// Calls a function once, later. After cancel(), another start() or destruction, it is never called.
class Timer {
public:
    Timer();
    ~Timer();
    void start(Duration delay, std::function<void()> action);
    void cancel();
    [[nodiscard]] bool pending() const;

private:
    struct Impl;
    std::shared_ptr<Impl> impl_;
};

// Calls a function when a descriptor, which it does not own, is ready. Never after destruction.
class Watch {
public:
    enum class For { reading, writing, error };
    explicit Watch(int fd);
    ~Watch();
    // One-shot. Does nothing while an earlier wait for the same event is pending.
    void once(For event, std::function<void()> action);

private:
    struct Impl;
    std::shared_ptr<Impl> impl_;
};

// A condition variable for coroutines: first come, first woken. Waiters resume from the loop, never
// inside notify, so they check their condition again.
class Condition {
public:
    struct Awaiter : std::suspend_always {
        Condition* condition;
        void await_suspend(std::coroutine_handle<> waiter) const { condition->waiters_.push_back(waiter); }
    };
    [[nodiscard]] Awaiter wait() { return {{}, this}; }
    // Returns on a notification or after `limit`. The condition must outlive the wait.
    Task<> wait_for(Duration limit);

    void notify_one();
    void notify_all();
    [[nodiscard]] bool has_waiters() const { return first_ < waiters_.size(); }

private:
    std::vector<std::coroutine_handle<>> waiters_;
    size_t first_ = 0;  // waiters before this one have been woken
};

Task<> sleep(Duration delay);

// Lets the coroutines that are ready run first.
struct Yield : std::suspend_always {
    static void await_suspend(std::coroutine_handle<> waiter) { Loop::current().schedule(waiter); }
};
[[nodiscard]] inline Yield yield() {
    return {};
}

// Threads for work that blocks or copies in bulk. Destruction waits for the work that was started.
class Workers {
public:
    explicit Workers(unsigned threads);
    ~Workers();
    // Runs `work` on one of the threads and resumes on the loop. One thread keeps the order of calls.
    Task<> run(const std::function<void()>& work);

private:
    struct Impl;
    std::unique_ptr<Impl> impl_;
};

}  // namespace base
