#pragma once

#include <unordered_map>

#include "base/list.h"
#include "base/loop.h"

namespace fuse {

// Frees threads that are being killed while they wait for an answer. The kernel cannot, once the request has
// been read. It sends one INTERRUPT for the first signal of any kind, and none for a SIGKILL after it or for
// the FLUSH of a process that is exiting. So the threads are looked at instead.
class Watchdog {
public:
    // A request that has yet to be answered.
    class Watched : public base::AutoUnlink {
    public:
        explicit Watched(pid_t of) : thread(of) {}
        virtual ~Watched() = default;
        // Ends a wait that has no end of its own.
        virtual void interrupt() = 0;
        // Answers at once. The work runs on.
        virtual void abandon() = 0;

        const pid_t thread;
        const base::Time arrived = base::now();
    };

    void watch(Watched& request);
    void interrupt_all();

private:
    void check();
    [[nodiscard]] bool is_dying(pid_t thread);

    base::AutoList<Watched> requests_;                // oldest first
    std::unordered_map<pid_t, base::Time> released_;  // threads that were let go, and when
    base::Timer timer_;
};

}  // namespace fuse
