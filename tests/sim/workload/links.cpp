// Link counts, and files that lose their names while they are open. Only one machine changes the links of
// each file here, so it knows their number exactly.

#include <algorithm>

#include "tests/sim/workload/scenario.h"

namespace sim {

namespace {

class Links final : public Scenario {
public:
    explicit Links(World& world) : world_(world) {
        Inode& top = world.add_directory(world.disk.root(), "links");
        for (unsigned machine = 0; machine < kMaxMachines; ++machine) {
            Home& home = homes_.at(machine);
            home.directory = fmt::format("links/m{}", machine);
            home.path = home.directory + "/x";
            Inode& directory = world.add_directory(top, fmt::format("m{}", machine));
            home.file = world.add_file(directory, "x", cells_of_write(1, 1)).number;
        }
    }

    base::Task<> step(Process& process) override {
        Random& random = process.random;
        Home& own = homes_.at(process.who.machine);
        if (random.one_in(5)) return orphan(process, own);
        if (!own.busy && random.one_in(2)) return churn(process, own);
        return disturb(process, random.one_in(5) ? random.among(homes_) : own);
    }

private:
    static constexpr uint32_t kChanging = 0;

    struct Home {
        std::string directory, path;
        Ino file = 0;
        Timeline<uint32_t> links{1};
        bool busy = false;
    };

    base::Task<> check_links(Process& process, Home& home, std::string_view path, bool current) {
        const base::Time began = base::now();
        const base::Result<nfs::NodeRef> node = co_await process.find(path, current);
        if (!process.succeeded(node, "lookup")) co_return;
        const base::Result<nfs::Stat> stat = co_await process.stat(*node, current);
        if (!process.succeeded(stat, "stat") || &home != &homes_.at(process.who.machine)) co_return;
        world_.check(home.links.was(began, kChanging) || stat->links == home.links.get(),
                     "{}: {} seems to have {} links, and has {}", process.name, path, stat->links,
                     home.links.get());
    }

    [[nodiscard]] bool was_hidden(Ino file) const {
        const auto& journal = world_.disk.journal();
        return std::any_of(journal.begin(), journal.end(), [file](const Disk::Binding& entry) {
            return entry.target == file && is_hidden(entry.name);
        });
    }

    // Removes the name, or renames a new file over it and removes that.
    static base::Task<> take_name(Process& process, const Home& home, std::string path) {
        base::Result<> done;
        if (process.random.one_in(3)) {
            const std::string other = process.fresh_name(home.directory);
            done = co_await process.make(other, FileType::symlink);
            if (done) done = co_await process.rename(other, path);
        }
        if (done) done = co_await process.remove(path);
        process.succeeded(done, "taking a name away");
    }

    // Gives the file a second link for a moment, perhaps in a directory that is then removed.
    base::Task<> churn(Process& process, Home& home) {
        home.busy = true;
        const bool apart = process.random.one_in(2);
        const std::string directory = apart ? process.fresh_name(home.directory) : home.directory;
        const std::string second = directory + "/y";
        base::Result<> done;
        if (apart) done = co_await process.make(directory, FileType::directory);
        const base::Result<nfs::NodeRef> node = co_await process.find(home.path);
        if (!process.succeeded(done, "mkdir") || !process.succeeded(node, "lookup")) co_return;

        home.links.set(kChanging);
        done = co_await process.link(*node, second);
        process.succeeded(done, "link");
        home.links.set(2);
        co_await check_links(process, home, home.path, false);
        if (process.random.one_in(2)) co_await check_links(process, home, second, false);
        base::Result<File> held;
        if (process.random.one_in(2)) held = co_await process.open(home.path);
        process.succeeded(held, "open");

        home.links.set(kChanging);
        base::TaskGroup stats;  // whose replies may come after the removal's
        for (unsigned left = process.random.below(4); left > 0; --left)
            stats.spawn(check_links(process, home, home.path, true));
        co_await take_name(process, home, second);
        home.links.set(1);
        co_await stats.join();
        world_.check(!was_hidden(home.file), "{}: {} was hidden, though it has another link", process.name,
                     second);
        co_await process.pause();
        co_await check_links(process, home, home.path, false);
        if (apart) done = co_await process.remove(directory);
        process.succeeded(done, "rmdir");
        home.busy = false;
    }

    // Causes replies with attributes, which may cross those of a change.
    base::Task<> disturb(Process& process, Home& home) {
        const uint32_t choice = process.random.below(6);
        if (choice < 3) {
            const bool current = process.random.one_in(2);
            co_return co_await check_links(process, home, home.path, current);
        }
        if (choice == 3) {
            const base::Result<> listed = co_await process.list(home.directory);
            process.succeeded(listed, "listing");
            co_return;
        }
        const Opening how{.write = process.random.one_in(3)};
        base::Result<File> file = co_await process.open(home.path, how);
        if (!process.succeeded(file, "open")) co_return;
        if (how.write) co_await write_cell(process, *file, 0);
        co_await process.pause();
        co_await process.close(*file);
    }

    static base::Task<> write_cell(Process& process, File& file, uint16_t at) {
        const Cells cells{{1, at}};
        const nfs::WriteMode mode;
        const base::Result<uint64_t> written = co_await process.front_end.write(file, at, cells, mode);
        process.succeeded(written, "write");
    }

    // A file that loses all of its names, one by one or together, stays usable until its last close.
    base::Task<> orphan(Process& process, Home& home) {
        Random& random = process.random;
        std::vector<std::string> paths{process.fresh_name(home.directory)};
        const Opening how{.write = true, .create = true, .exclusive = true};
        base::Result<File> writer = co_await process.open(paths[0], how);
        if (!process.succeeded(writer, "creation")) co_return;
        co_await write_cell(process, *writer, 0);
        base::Result<File> reader = co_await process.open(paths[0]);
        if (!process.succeeded(reader, "open")) co_return;
        if (random.one_in(2)) {
            paths.push_back(process.fresh_name(home.directory));
            const base::Result<> linked = co_await process.link(writer->node, paths[1]);
            process.succeeded(linked, "link");
        }
        base::TaskGroup removals;
        for (const std::string& path : paths) {
            removals.spawn(take_name(process, home, path));
            if (random.one_in(2)) co_await removals.join();
        }
        co_await removals.join();

        const Inode& inode = world_.disk.at(process.number_of(writer->node));
        const base::Result<nfs::Stat> stat = co_await process.stat(writer->node);
        if (process.succeeded(stat, "fstat of a removed file"))
            world_.check(stat->links == 0, "{}: a removed file seems to have {} links", process.name,
                         stat->links);
        co_await write_cell(process, *writer, 1);
        co_await process.close(*writer);
        process.front_end.forget(reader->node);
        const base::Result<Cells> cells = co_await process.front_end.read(*reader, 0, 4);
        if (process.succeeded(cells, "reading a removed file"))
            world_.check(*cells == cells_of_write(1, 2), "{}: a removed file has lost data", process.name);
        co_await process.close(*reader);
        world_.check(inode.links == 0, "{}: #{} keeps a name after its last close", process.name,
                     inode.number);
    }

    World& world_;
    std::array<Home, kMaxMachines> homes_;
};

}  // namespace

std::unique_ptr<Scenario> links_scenario(World& world) {
    return std::make_unique<Links>(world);
}

}  // namespace sim
