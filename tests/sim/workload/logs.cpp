// Each machine's processes append to a log of its own, which anybody may follow. It never has a hole.

#include <algorithm>

#include "tests/sim/workload/history.h"
#include "tests/sim/workload/scenario.h"

namespace sim {

namespace {

class Logs final : public Scenario {
public:
    explicit Logs(World& world) {
        Inode& directory = world.add_directory(world.disk.root(), "logs");
        for (unsigned machine = 0; machine < kMaxMachines; ++machine) {
            Inode& log = world.add_file(directory, fmt::format("m{}", machine));
            histories_.emplace_back(world, log);
            log.on_data = [&world, &log] {
                for (size_t at = 0; at < log.data.size(); at += world.traits.cell) {
                    world.check(log.data[at] != 0 || log.data[at + 1] != 0,
                                "the log #{} has a hole on the server at cell {}", log.number,
                                at / world.traits.cell);
                }
            };
        }
    }

    base::Task<> step(Process& process) override {
        if (process.random.one_in(2)) return append(process);
        return follow(process, process.random.below(process.world.machines.size()));
    }

    void finish() override {
        for (const History& history : histories_) history.check_all_writes_remain();
    }

private:
    base::Task<> append(Process& process) {
        Random& random = process.random;
        History& history = histories_[process.who.machine];
        History::Use& use = history.begin_use(process, true);
        const std::string path = fmt::format("logs/m{}", process.who.machine);
        const Opening how{.write = true, .create = random.one_in(2)};
        base::Result<File> file = co_await process.open(path, how);
        if (!process.succeeded(file, "open")) co_return;
        for (unsigned left = random.between(1, 4); left > 0; --left) {
            const size_t count = random.of({1, 1, 2, 5, 13});
            const nfs::WriteMode mode{.append = true, .stable = random.one_in(8)};
            co_await history.write(process, *file, use, 0, count, mode);
            if (random.one_in(8)) co_await history.sync(process, *file, use);
            co_await process.pause();
        }
        co_await history.close(process, *file, use);
    }

    base::Task<> follow(Process& process, unsigned machine) {
        constexpr uint64_t kTail = 16;
        History& history = histories_[machine];
        History::Use& use = history.begin_use(process, false);
        const std::string path = fmt::format("logs/m{}", machine);
        const Opening how{.create = process.random.one_in(4)};
        base::Result<File> file = co_await process.open(path, how);
        if (!process.succeeded(file, "open")) co_return;
        const base::Result<uint64_t> size = co_await history.size(process, *file, use);
        uint64_t next = std::max(size.value_or(0), kTail) - kTail;
        for (unsigned left = process.random.between(1, 4); left > 0; --left) {
            const base::Result<Cells> cells = co_await history.read(process, *file, use, next, 2 * kTail);
            if (!cells) break;
            process.world.check(std::count(cells->begin(), cells->end(), Cell{}) == 0,
                                "{}: read a hole in {} after cell {}", process.name, path, next);
            next += cells->size();
            co_await process.pause();
        }
        co_await history.close(process, *file, use);
    }

    std::deque<History> histories_;
};

}  // namespace

std::unique_ptr<Scenario> logs_scenario(World& world) {
    return std::make_unique<Logs>(world);
}

}  // namespace sim
