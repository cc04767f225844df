#include "base/loop.h"

#include <malloc.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/steady_timer.hpp>
#include <asio/thread_pool.hpp>
#include <atomic>
#include <map>
#include <stdexcept>

#include "base/backoff.h"

namespace base {

using namespace std::chrono_literals;

namespace {

thread_local Loop* current_loop = nullptr;

class ManualClock;
thread_local ManualClock* manual_clock = nullptr;

class ManualClock {
public:
    ManualClock() { install(this); }
    ~ManualClock() { install(nullptr); }
    [[nodiscard]] Time time() const { return time_; }

    void after(Duration delay, std::function<void()> action) {
        alarms_.emplace(time_ + std::clamp(delay, Duration{}, Time::max() - time_), std::move(action));
    }

    void jump() {
        if (alarms_.empty()) throw std::logic_error("every task waits, and no timer is pending");
        const auto due = alarms_.extract(alarms_.begin());
        time_ = due.key();
        next_step();
        due.mapped()();
    }

private:
    // The times of two clocks have nothing to do with each other.
    static void install(ManualClock* clock) {
        manual_clock = clock;
        detail::step_time = detail::last_time = {};
    }

    Time time_{24h};  // far enough from zero, which stands for "long ago"
    std::multimap<Time, std::function<void()>> alarms_;
};

// How long to keep polling after the last piece of work. It doubles when a sleep turns out so short
// that polling would have caught the work, and halves when polling would have been in vain.
class SpinWindow {
public:
    explicit SpinWindow(Duration longest) : longest_(longest) {}
    [[nodiscard]] Duration length() const { return length_; }
    void woke_after(Duration idle) {
        length_ = idle < longest_ ? std::clamp<Duration>(std::max(length_, idle) * 2, kShortest, longest_)
                                  : length_ / 2;
    }

private:
    static constexpr Duration kShortest = 20us;
    Duration longest_;
    Duration length_{};
};

// A thread that polls yields, and one with work of its own then keeps the CPU for a whole time slice, whereas
// a thread that sleeps gets it back on waking. So polling pauses when that happens, for longer if it goes on.
class Contention {
public:
    [[nodiscard]] bool pauses(Time now) const { return now < until_; }
    void yielded(Time from, Time to) {
        if (to - from < kTimeSlice) return;
        if (from - until_ >= kCalm) pauses_.reset();
        until_ = to + pauses_.next();
    }

private:
    static constexpr Duration kTimeSlice = 2ms, kCalm = 10ms;
    Backoff pauses_{kTimeSlice, 1s};
    Time until_;
};

// malloc keeps the pages that a burst of work has needed. Handing them back takes a walk over the heap, so
// that waits for a lull, and for enough work or time to have freed something.
class HeapTrimmer {
public:
    void note_work() { ++passes_; }
    void note_sleep(Duration length) { lull_ = length >= kLull; }
    void before_sleep(Time now) {
        if (!lull_ || now - trimmed_ < (passes_ >= kBurst ? kAfterBurst : kOtherwise)) return;
        malloc_trim(0);
        trimmed_ = now;
        passes_ = 0;
    }

private:
    static constexpr Duration kLull = 500ms, kAfterBurst = 3s, kOtherwise = 60s;
    static constexpr uint64_t kBurst = 256;
    uint64_t passes_ = 0;
    bool lull_ = false;
    Time trimmed_;
};

// While pollers keep the loop busy, timers and descriptors are still looked at this often.
constexpr Duration kReactorInterval = 2ms;

unsigned usable_cpus() {
    cpu_set_t cpus;
    return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 1;
}

}  // namespace

Time detail::read_clock() {
    return manual_clock != nullptr ? manual_clock->time() : Clock::now();
}

struct Loop::Impl {
    asio::io_context context{1};
    asio::executor_work_guard<asio::io_context::executor_type> guard{context.get_executor()};
    std::vector<Poller*> pollers;  // null where one was removed during a pass
    std::vector<std::coroutine_handle<>> ready, resuming;
    std::atomic<bool> posted = false;  // another thread has left work with the reactor
    SpinWindow for_request{800us}, for_reply{2ms};
    Contention contention;
    HeapTrimmer heap;
    unsigned cpus = usable_cpus();
    std::optional<ManualClock> manual;

    bool resume_ready() {
        if (ready.empty()) return false;
        resuming.swap(ready);
        for (auto waiter : resuming) waiter.resume();
        resuming.clear();
        return true;
    }

    // `latest` becomes the time of the last step that asked for it.
    bool each_poller(bool (Poller::*step)(), Time& latest) {
        bool any = false;
        // NOLINTNEXTLINE(modernize-loop-convert): a step may add pollers
        for (size_t i = 0; i < pollers.size(); ++i) {
            next_step();
            if (pollers[i] != nullptr) any |= (pollers[i]->*step)();
            any |= resume_ready();
            latest = std::max(latest, detail::step_time);
        }
        next_step();
        std::erase(pollers, nullptr);
        return any;
    }

    // Null if polling would take a CPU from the very thing that it waits for.
    SpinWindow* spin_window() {
        Poller::Awaited all;
        for (const Poller* poller : pollers) {
            const Poller::Awaited some = poller->awaited();
            all = {all.replies + some.replies, all.cpus + some.cpus};
        }
        if (pollers.empty() || std::max<size_t>(all.cpus, 1) >= cpus) return nullptr;
        return all.replies > 0 ? &for_reply : &for_request;
    }
};

Loop::Loop(Timing timing) : impl_(std::make_unique<Impl>()) {
    if (timing == Timing::manual) impl_->manual.emplace();
    current_loop = this;
}

Loop::~Loop() {
    impl_.reset();
    current_loop = nullptr;
}

Loop& Loop::current() {
    return *current_loop;
}

void Loop::add(Poller& poller) {
    impl_->pollers.push_back(&poller);
}

void Loop::remove(Poller& poller) {
    std::replace(impl_->pollers.begin(), impl_->pollers.end(), &poller, static_cast<Poller*>(nullptr));
}

void Loop::schedule(std::coroutine_handle<> waiter) {
    impl_->ready.push_back(waiter);
}

void Loop::post(std::function<void()> work) {
    asio::post(impl_->context, std::move(work));
    impl_->posted = true;
}

asio::io_context& Loop::context() {
    return impl_->context;
}

void Loop::run_until(const bool& done) {
    Impl& loop = *impl_;
    while (loop.manual && !done) {
        if (!loop.resume_ready()) loop.manual->jump();
    }
    Time last_work = Clock::now();
    Time last_reactor = last_work;
    Time yielded;  // at the end of the last pass, if it did
    while (!done) {
        bool worked = loop.resume_ready();
        Time latest = detail::step_time;
        worked |= loop.each_poller(&Poller::poll, latest);
        SpinWindow* const spin = worked ? nullptr : loop.spin_window();
        // The work has usually read the clock already.
        if (latest == Time{} && (worked || spin != nullptr)) latest = Clock::now();
        if (yielded != Time{}) loop.contention.yielded(std::exchange(yielded, {}), latest);
        if (latest - last_reactor > kReactorInterval || loop.posted.load(std::memory_order_relaxed)) {
            loop.posted = false;
            worked |= loop.context.poll() > 0;
            last_reactor = std::max(last_reactor, latest);
        }
        if (worked) {
            loop.heap.note_work();
            last_work = std::max(last_work, latest);
        } else if (spin != nullptr && latest - last_work < spin->length() &&
                   !loop.contention.pauses(latest)) {
            yielded = latest;
            sched_yield();
        } else if (!loop.each_poller(&Poller::arm, latest) && !done) {
            loop.heap.before_sleep(last_work);
            next_step();
            loop.context.run_one();
            last_reactor = now();
            loop.heap.note_sleep(last_reactor - last_work);
            if (spin != nullptr) spin->woke_after(last_reactor - last_work);
            last_work = last_reactor;
        }
    }
    next_step();
}

struct Timer::Impl {
    asio::steady_timer timer{Loop::current().context()};
    std::function<void()> action;
    uint64_t generation = 0;  // Asio may have queued a handler already when it is cancelled
};

Timer::Timer() : impl_(std::make_shared<Impl>()) {}

Timer::~Timer() = default;

void Timer::start(Duration delay, std::function<void()> action) {
    impl_->action = std::move(action);
    auto fire = [weak = std::weak_ptr(impl_), generation = ++impl_->generation](auto...) {
        std::function<void()> due;
        if (auto self = weak.lock(); self && self->generation == generation) due.swap(self->action);
        if (due) due();
    };
    if (manual_clock != nullptr) return manual_clock->after(delay, std::move(fire));
    impl_->timer.expires_after(delay);
    impl_->timer.async_wait(std::move(fire));
}

void Timer::cancel() {
    impl_->action = nullptr;
    impl_->timer.cancel();
}

bool Timer::pending() const {
    return static_cast<bool>(impl_->action);
}

struct Watch::Impl {
    asio::posix::stream_descriptor descriptor{Loop::current().context()};
    std::array<std::function<void()>, 3> actions;
};

Watch::Watch(int fd) : impl_(std::make_shared<Impl>()) {
    impl_->descriptor.assign(fd);
}

Watch::~Watch() {
    impl_->descriptor.release();
}

void Watch::once(For event, std::function<void()> action) {
    using Descriptor = asio::posix::stream_descriptor;
    static constexpr std::array kWaits{Descriptor::wait_read, Descriptor::wait_write, Descriptor::wait_error};
    const auto index = static_cast<size_t>(event);
    if (impl_->actions[index]) return;
    impl_->actions[index] = std::move(action);
    impl_->descriptor.async_wait(kWaits[index], [weak = std::weak_ptr(impl_), index](auto) {
        std::function<void()> due;
        if (auto self = weak.lock()) due.swap(self->actions[index]);
        if (due) due();
    });
}

namespace {

// Evaluates to the handle of the coroutine that awaits it.
struct ThisCoroutine : std::suspend_always {
    std::coroutine_handle<> handle;
    bool await_suspend(std::coroutine_handle<> self) {
        handle = self;
        return false;
    }
    [[nodiscard]] std::coroutine_handle<> await_resume() const { return handle; }
};

}  // namespace

Task<> Condition::wait_for(Duration limit) {
    ThisCoroutine query;
    const std::coroutine_handle<> self = co_await query;
    Timer timer;
    timer.start(limit, [this, self] {
        const auto found = std::find(waiters_.begin() + static_cast<ptrdiff_t>(first_), waiters_.end(), self);
        if (found == waiters_.end()) return;
        waiters_.erase(found);
        Loop::current().schedule(self);
    });
    co_await wait();
}

void Condition::notify_one() {
    if (!has_waiters()) return;
    Loop::current().schedule(waiters_[first_++]);
    if (first_ * 2 >= waiters_.size()) {
        waiters_.erase(waiters_.begin(), waiters_.begin() + static_cast<ptrdiff_t>(first_));
        first_ = 0;
    }
}

void Condition::notify_all() {
    while (has_waiters()) notify_one();
}

Task<> sleep(Duration delay) {
    Condition never;
    co_await never.wait_for(delay);
}

struct Workers::Impl {
    explicit Impl(unsigned threads) : pool(threads) {}
    asio::thread_pool pool;
};

Workers::Workers(unsigned threads) : impl_(std::make_unique<Impl>(manual_clock != nullptr ? 0 : threads)) {}

Workers::~Workers() {
    impl_->pool.join();
}

Task<> Workers::run(const std::function<void()>& work) {
    if (manual_clock != nullptr) {
        co_await yield();
        co_return work();
    }
    Condition finished;
    asio::post(impl_->pool, [&work, &finished, &loop = Loop::current()] {
        work();
        loop.post([&finished] { finished.notify_all(); });
    });
    co_await finished.wait();
}

}  // namespace base
