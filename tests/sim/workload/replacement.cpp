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

    static base::Task<> write(Process& process, File& file, const Cells& cells) {
        const nfs::WriteMode mode;
        const base::Result<uint64_t> written = co_await process.front_end.write(file, 0, cells, mode);
        process.succeeded(written, "write");
    }

    // Allocates the file, and has the server fill it from another.
    base::Task<> copy_in(Process& process, File& file, const Cells& cells) {
        const std::string path = process.fresh_name("latest");
        const Opening how{.write = true, .create = true};
        base::Result<File> source = co_await process.open(path, how);
        if (!process.succeeded(source, "creation")) co_return;
        co_await write(process, *source, cells);
        const uint64_t size = cells.size() * world_.traits.cell;
        const base::Result<> allocated =
            co_await process.volume.allocate(*file.ref, file.caller, 0, size, false);
        process.succeeded(allocated, "fallocate");
        for (uint64_t done = 0; done < size;) {
            const base::Result<uint64_t> copied =
                co_await process.volume.copy(*source->ref, done, *file.ref, done, size - done, file.caller);
            if (!process.succeeded(copied, "copy") || *copied == 0) break;
            done += *copied;
        }
    }

    base::Task<> publish(Process& process) {
        const std::string path = process.fresh_name("latest");
        const Opening how{.write = true, .create = true, .exclusive = process.random.one_in(2)};
        base::Result<File> file = co_await process.open(path, how);
        if (!process.succeeded(file, "creation")) co_return;
        Cells& cells = versions_[process.number_of(file->node)];
        cells = cells_of_write(versions_.size(), process.random.between(1, kLongest));
        if (world_.traits.minor_version >= 2 && process.random.one_in(4)) {
            co_await copy_in(process, *file, cells);
        } else {
            co_await write(process, *file, cells);
        }
        co_await process.close(*file);
        const Inode& inode = world_.disk.at(process.number_of(file->node));
        world_.check(world_.cells_in(inode.stable) == cells, "{}: {} is not stable after its close",
                     process.name, path);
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
