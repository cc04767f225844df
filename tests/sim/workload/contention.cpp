// However eagerly the processes of one machine pass a lock round, another machine gets its turn.

#include "tests/sim/workload/scenario.h"

namespace sim {

namespace {

constexpr base::Duration kFairWait = 10s;

// Takes the lock again and again, each time for a while, until told to stop.
base::Task<> contend(Process& process, const bool& stop) {
    const Opening how{.write = true};
    base::Result<File> file = co_await process.open("contended", how);
    if (!process.succeeded(file, "open")) co_return;
    const std::stop_token never;
    do {
        for (const nfs::LockType type : {nfs::LockType::write, nfs::LockType::none}) {
            const nfs::LockRequest request{{process.who.uid, true}, {type}, true};
            const base::Result<> outcome =
                co_await process.volume.set_lock(*file->ref, file->caller, request, never);
            process.succeeded(outcome, "lock");
            const base::Duration rest = type == nfs::LockType::none ? 5ms : 100ms;
            co_await base::sleep(rest);
        }
    } while (!stop);
    co_await process.close(*file);
}

}  // namespace

base::Task<> check_contention(std::deque<Process>& processes) {
    World& world = processes.front().world;
    if (world.traits.latency > 200us) co_return;  // a message could take longer than anyone waits for another
    world.add_file(world.disk.root(), "contended");
    bool stop = false;
    base::TaskGroup crowd;
    for (Process& process : processes) {
        if (process.who.machine == 0) crowd.spawn(contend(process, stop));
    }
    co_await base::sleep(500ms);
    base::Timer limit;
    limit.start(kFairWait, [] { require(false, "one machine keeps a lock from another"); });
    const bool once = true;
    co_await contend(processes.back(), once);
    limit.cancel();
    stop = true;
    co_await crowd.join();
}

}  // namespace sim
