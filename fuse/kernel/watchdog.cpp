#include "fuse/kernel/watchdog.h"

#include "fuse/kernel/callers.h"

namespace fuse {

namespace {

constexpr std::chrono::milliseconds kWatchdogInterval{200};

}  // namespace

void Watchdog::watch(Watched& request) {
    requests_.push_back(request);
    if (!timer_.pending()) timer_.start(kWatchdogInterval, [this] { check(); });
}

void Watchdog::interrupt_all() {
    for (Watched& request : requests_) request.interrupt();
}

// Once a killed thread is on its way out, it may show no signal, but it still has files to close. One that
// exits by itself waits for its data.
bool Watchdog::is_dying(pid_t thread) {
    const ThreadStatus status = ThreadStatus::of(thread);
    return status.doomed || (status.exiting && released_.contains(thread));
}

void Watchdog::check() {
    const base::Time now = base::now();
    for (auto next = requests_.begin(); next != requests_.end();) {
        Watched& request = *next++;
        if (now - request.arrived < kWatchdogInterval) break;
        if (request.thread == 0 || !is_dying(request.thread)) continue;
        released_[request.thread] = now;
        request.abandon();
    }
    // An id can pass to another thread: to a new one, or to the one whose execve(2) did the killing.
    std::erase_if(released_, [now](const auto& entry) {
        if (entry.second == now) return false;
        const ThreadStatus status = ThreadStatus::of(entry.first);
        return !status.doomed && !status.exiting;
    });
    if (!requests_.empty() || !released_.empty()) timer_.start(kWatchdogInterval, [this] { check(); });
}

}  // namespace fuse
