// Everybody fights over a few names. Each change that succeeds happens once, one that fails not at all, and
// a cached name is never older than what its machine has done or seen.

#include <algorithm>

#include "tests/sim/workload/scenario.h"

namespace sim {

namespace {

class Names final : public Scenario {
public:
    explicit Names(World& world) : world_(world), choices_(world.random.of({2, 3, 8})) {
        Inode& top = world.add_directory(world.disk.root(), "names");
        directories_ = {&world.add_directory(top, "0"), &world.add_directory(top, "1")};
    }

    base::Task<> step(Process& process) override {
        Random& random = process.random;
        const char kind = random.of({'f', 'f', 'f', 'd', 's'});
        const Name name = pick(kind);
        switch (random.below(10)) {
            case 0:
            case 1: return create(process, name);
            case 2: return remove(process, name);
            case 3: return rename(process, name, pick(kind));
            case 4: return kind == 'f' ? link(process, name, pick(kind)) : remove(process, name);
            case 5: return list(process, name);
            case 6: return kind == 'f' ? open(process, name) : look(process, name);
            default: return look(process, name);
        }
    }

private:
    // Its first letter gives the type of all that it ever leads to.
    struct Name {
        Inode* directory;
        std::string text, parent, path;

        [[nodiscard]] const Timeline<Ino>& history() const { return directory->names[text].target; }
        [[nodiscard]] bool existed(base::Time since) const {
            return history().ever(since, [](Ino target) { return target != 0; });
        }
    };

    Name pick(char kind) {
        const uint32_t directory = world_.random.one_in(4) ? 1 : 0;
        const std::string text = fmt::format("{}{}", kind, world_.random.below(choices_));
        const std::string parent = fmt::format("names/{}", directory);
        return {directories_.at(directory), text, parent, parent + "/" + text};
    }

    // From now on, the machine may not show `path`, or any name in it, as it was before `time`.
    void learn(const Process& process, const std::string& path, base::Time time) {
        base::Time& known = known_[{process.who.machine, path}];
        known = std::max(known, time);
    }

    // After a restart only the directory can tell whether a change was made, and others may have been there.
    [[nodiscard]] bool is_in_doubt(const Process& process, const Name& name, base::Time began) const {
        const auto& journal = world_.disk.journal();
        return world_.restarted_since(began) &&
               std::any_of(journal.begin(), journal.end(), [&](const Disk::Binding& entry) {
                   return entry.time > began && entry.who != process.who && is_about(entry, name);
               });
    }
    static bool is_about(const Disk::Binding& entry, const Name& name) {
        return entry.directory == name.directory->number && entry.name == name.text;
    }

    // The process has bound the name, or unbound it, once if it was told so, and otherwise never.
    void check_once(const Process& process, const Name& name, base::Time began, bool binds, int error) {
        const auto& journal = world_.disk.journal();
        const auto times = std::count_if(journal.begin(), journal.end(), [&](const Disk::Binding& entry) {
            return entry.time > began && entry.who == process.who && is_about(entry, name) &&
                   (entry.target != 0) == binds;
        });
        if (is_in_doubt(process, name, began)) return;
        world_.check(times == (error == 0 ? 1 : 0), "{}: {} was {} {} times, and the answer was error {}",
                     process.name, name.path, binds ? "made" : "removed", times, error);
        if (error == 0) learn(process, name.path, began);
    }

    // Whether a creation in doubt would take what is there for its own. The client has no clock of the
    // server's, so it can rule out only what is older than the directory as it last saw that, or was known to
    // it.
    [[nodiscard]] bool looks_new(const Process& process, const Place& place) const {
        const Ino there = place.history().get();
        if (there == 0 || there == process.number_of(process.volume.peek(*place.directory, place.name).node))
            return false;
        const Inode& inode = world_.disk.at(there);
        return inode.uid == process.who.uid || !process.volume.config().local_permissions;
    }

    base::Task<> create(Process& process, Name name) {
        const base::Result<Place> place = co_await process.walk(name.path);
        if (!process.succeeded(place, "lookup")) co_return;
        const base::Time began = base::now();
        const Ino lookalike = looks_new(process, *place) ? name.history().get() : 0;
        const nfs::Timestamp last_seen = process.volume.describe(*place->directory).stat.mtime;
        base::Result<> made;
        if (name.text[0] == 'f') {
            const Opening how{.write = true, .create = true, .exclusive = true};
            const base::Result<File> file = co_await process.open(name.path, how);
            if (!file) made = base::fail(file);
        } else {
            const FileType type = name.text[0] == 'd' ? FileType::directory : FileType::symlink;
            made = co_await process.make(name.path, type);
        }
        if (error_of(made) != EEXIST || !name.existed(began)) process.succeeded(made, "creation");
        const bool mistakable = lookalike != 0 && world_.disk.at(lookalike).ctime >= last_seen;
        if (!mistakable || !world_.restarted_since(began))
            check_once(process, name, began, true, error_of(made));
    }

    base::Task<> remove(Process& process, Name name) {
        const base::Time began = base::now();
        // A kernel looks first. Of a name that was never there, nobody could tell after a restart who removed
        // it.
        const base::Result<nfs::NodeRef> node = co_await process.find(name.path, true);
        if (!node) co_return;
        const base::Result<> removed = co_await process.remove(name.path);
        if (error_of(removed) != ENOENT || !name.history().was(began, 0))
            process.succeeded(removed, "remove");
        check_once(process, name, began, false, error_of(removed));
    }

    base::Task<> rename(Process& process, Name from, Name to) {
        const base::Time began = base::now();
        const base::Result<nfs::NodeRef> node = co_await process.find(from.path, true);
        if (!node || from.path == to.path) co_return;
        const base::Result<> renamed = co_await process.rename(from.path, to.path);
        if (error_of(renamed) != ENOENT || !from.history().was(began, 0))
            process.succeeded(renamed, "rename");
        // Between two links of one file, it does nothing.
        const bool same =
            from.history().ever(began, [&](Ino ino) { return ino && to.history().was(began, ino); });
        if (is_in_doubt(process, from, began) || is_in_doubt(process, to, began)) co_return;
        const auto& journal = world_.disk.journal();
        const bool acted = std::any_of(journal.begin(), journal.end(), [&](const Disk::Binding& entry) {
            return entry.time > began && entry.who == process.who && is_about(entry, from);
        });
        if (same && !acted) co_return;
        check_once(process, from, began, false, error_of(renamed));
        check_once(process, to, began, true, error_of(renamed));
    }

    base::Task<> link(Process& process, Name from, Name to) {
        const base::Time began = base::now();
        const base::Result<nfs::NodeRef> node = co_await process.find(from.path);
        if (!node) co_return;
        const Ino file = process.number_of(*node);
        const bool was_there = to.history().get() == file;
        const base::Result<> linked = co_await process.link(*node, to.path);
        const int error = error_of(linked);
        const bool gone = (error == ESTALE || error == ENOENT) && world_.disk.at(file).links == 0;
        if (!gone && (error != EEXIST || !to.existed(began))) process.succeeded(linked, "link");
        // After a restart, a link that was there already cannot be told from a new one.
        if (!was_there || !world_.restarted_since(began)) check_once(process, to, began, true, error);
    }

    base::Task<> open(Process& process, Name name) {
        const base::Time began = base::now();
        const Opening how{.create = process.random.one_in(4)};
        base::Result<File> file = co_await process.open(name.path, how);
        if (error_of(file) == ENOENT && !how.create) co_return;
        if (!process.succeeded(file, "open")) co_return;
        learn(process, name.path, began);
        co_await process.pause();
        co_await process.close(*file);
    }

    base::Task<> list(Process& process, Name name) {
        const base::Time began = base::now();
        const base::Result<> listed = co_await process.list(name.parent);
        if (process.succeeded(listed, "listing")) learn(process, name.parent, began);
    }

    base::Task<> look(Process& process, Name name) {
        const bool current = process.random.one_in(4);
        const base::Time began = base::now();
        const unsigned machine = process.who.machine;
        const base::Time oldest =
            current ? began
                    : std::max({began - process.volume.config().acdirmax, known_[{machine, name.path}],
                                known_[{machine, name.parent}]});
        const base::Result<nfs::NodeRef> node = co_await process.find(name.path, current);
        if (error_of(node) != ENOENT && !process.succeeded(node, "lookup")) co_return;
        const Ino found = node ? process.number_of(*node) : 0;
        world_.check(name.history().was(oldest, found), "{}: {} seems to lead to #{}, and leads to #{}",
                     process.name, name.path, found, name.history().get());
        if (current) learn(process, name.path, began);
        if (!node || name.text[0] != 's') co_return;
        const base::Result<std::string> target = co_await process.volume.read_link(*node, process.caller);
        if (error_of(target) == ESTALE && world_.disk.at(found).links == 0) co_return;
        if (process.succeeded(target, "readlink"))
            world_.check(*target == "target", "{} leads elsewhere", name.path);
    }

    World& world_;
    const uint32_t choices_;
    std::array<Inode*, 2> directories_{};
    std::map<std::pair<unsigned, std::string>, base::Time> known_;
};

}  // namespace

std::unique_ptr<Scenario> names_scenario(World& world) {
    return std::make_unique<Names>(world);
}

}  // namespace sim
