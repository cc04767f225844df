// New files are renamed over one name, again and again. Opening it always works, and gives a whole file.

#include "tests/sim/workload/scenario.h"

namespace sim {

namespace {

class Replacement final : public Scenario {
public:
    explicit Replacement(World& world) : world_(world) {
        Inode& directory = world.add_directory(world.disk.root(), "latest");
        const Cells cells = cells_of_write(1, 2);
        versions_[world.add_file(directory, "f", cells).number] = cells;
    }

    base::Task<> step(Process& process) override {
        return process.random.one_in(3) ? publish(process) : fetch(process);
    }

private:
    static constexpr uint32_t kLongest = 10;

    base::Task<> publish(Process& process) {
        const std::string path = process.fresh_name("latest");
        const Opening how{.write = true, .create = true, .exclusive = process.random.one_in(2)};
        base::Result<File> file = co_await process.open(path, how);
        if (!process.succeeded(file, "creation")) co_return;
        Cells& cells = versions_[process.number_of(file->node)];
        cells = cells_of_write(versions_.size(), process.random.between(1, kLongest));
        const nfs::WriteMode mode;
        const base::Result<uint64_t> written = co_await process.front_end.write(*file, 0, cells, mode);
        process.succeeded(written, "write");
        co_await process.close(*file);
        const base::Result<> renamed = co_await process.rename(path, "latest/f");
        process.succeeded(renamed, "rename");
    }

    base::Task<> fetch(Process& process) {
        base::Result<File> file = co_await process.open("latest/f");
        if (!process.succeeded(file, "opening a name that always exists")) co_return;
        co_await process.pause();
        const Ino number = process.number_of(file->node);
        const base::Result<Cells> cells = co_await process.front_end.read(*file, 0, kLongest);
        // NFS cannot keep a file that another client replaces.
        const bool replaced = error_of(cells) == ESTALE && world_.disk.at(number).links == 0;
        if (!replaced && process.succeeded(cells, "read"))
            world_.check(*cells == versions_[number], "{}: #{} is not as it was published", process.name,
                         number);
        co_await process.close(*file);
    }

    World& world_;
    std::map<Ino, Cells> versions_;
};

}  // namespace

std::unique_ptr<Scenario> replacement_scenario(World& world) {
    return std::make_unique<Replacement>(world);
}

}  // namespace sim
