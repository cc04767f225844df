// A file that has been closed can be removed, replaced or moved, on a server that allows none of that while
// it is open.

#include "tests/sim/workload/scenario.h"

namespace sim {

namespace {

class Scratch final : public Scenario {
public:
    explicit Scratch(World& world) : world_(world) {
        Inode& top = world.add_directory(world.disk.root(), "scratch");
        const Status refusal = world.random.of({Status::access, Status::file_open});
        for (unsigned machine = 0; machine < kMaxMachines; ++machine) {
            for (uint32_t uid = kFirstUser; uid < kFirstUser + 4; ++uid)
                world.add_directory(top, home_of({machine, uid})).when_open = refusal;
        }
    }

    base::Task<> step(Process& process) override {
        const std::string home = "scratch/" + home_of(process.who);
        const std::string path = process.fresh_name(home), next = process.fresh_name(home);
        co_await use(process, path);
        if (process.random.one_in(2)) {
            co_await use(process, next);
            const base::Result<> renamed = co_await process.rename(next, path);
            expect(process, renamed, "rename");
        }
        const base::Result<> removed = co_await process.remove(path);
        expect(process, removed, "remove");
    }

private:
    static std::string home_of(Who who) { return fmt::format("m{}u{}", who.machine, who.uid); }

    // An open can be granted in a reply that is lost.
    void expect(const Process& process, const base::Result<>& outcome, std::string_view what) const {
        if (world_.network.was_calm()) process.succeeded(outcome, what);
    }

    base::Task<> use(Process& process, const std::string& path) {
        const Opening how{.write = true, .create = true};
        base::Result<File> file = co_await process.open(path, how);
        if (!process.succeeded(file, "create")) co_return;
        const Cells cells = cells_of_write(1, 2);
        const nfs::WriteMode mode;
        co_await process.front_end.write(*file, 0, cells, mode);
        const nfs::LockRequest request{{process.who.uid, true}, {nfs::LockType::write}};
        const std::stop_token never;
        if (process.random.one_in(3))
            co_await process.volume.set_lock(*file->ref, file->caller, request, never);
        if (process.random.one_in(2)) co_await process.close(*file);  // or else in the background
    }

    World& world_;
};

}  // namespace

std::unique_ptr<Scenario> scratch_scenario(World& world) {
    return std::make_unique<Scratch>(world);
}

}  // namespace sim
