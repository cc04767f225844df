#include "tests/sim/workload/process.h"

namespace sim {

Process::Process(World& home, Who identity)
    : world(home),
      random(home.random),
      who(identity),
      name(fmt::format("m{} u{}", who.machine, who.uid)),
      volume(home.machines[who.machine].volume),
      front_end(home.machines[who.machine].front_end),
      caller{nfs::Identity(xprt::AuthSys{who.uid, who.uid}), who.uid, who.uid, &front_end} {}

Ino Process::number_of(const nfs::NodeRef& node) const {
    return node ? volume.describe(*node).stat.fileid : 0;
}

base::Task<> Process::pause() {
    if (random.one_in(2)) co_return;
    const base::Duration time = random.up_to(world.traits.latency * 4);
    co_await base::sleep(time);
}

std::string Process::fresh_name(std::string_view directory) {
    return fmt::format("{}/m{}u{}-{}", directory, who.machine, who.uid, ++names_made_);
}

Outcome<Place> Process::walk(std::string_view path) {
    nfs::NodeRef directory = volume.root();
    for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/')) {
        const std::string_view step = path.substr(0, slash);
        const base::Result<nfs::Entry> entry = co_await volume.lookup(directory, step, caller);
        if (!entry) co_return base::fail(entry);
        if (!entry->node) co_return base::fail(ENOENT);
        directory = entry->node;
        path.remove_prefix(slash + 1);
    }
    co_return Place{directory, std::string(path), &world.disk.at(number_of(directory))};
}

Outcome<nfs::NodeRef> Process::find(std::string_view path, bool current) {
    const base::Result<Place> place = co_await walk(path);
    if (!place) co_return base::fail(place);
    const nfs::Lookup how{.current = current};
    const base::Result<nfs::Entry> entry = co_await volume.lookup(place->directory, place->name, caller, how);
    if (!entry) co_return base::fail(entry);
    note("{}: finds {} -> #{}", name, path, number_of(entry->node));
    if (!entry->node) co_return base::fail(ENOENT);
    co_return entry->node;
}

Outcome<nfs::Stat> Process::stat(const nfs::NodeRef& node, bool current) {
    const base::Result<> known = co_await volume.stat(node, caller, current);
    if (!known) co_return base::fail(known);
    const nfs::Stat found = volume.describe(*node).stat;
    note("{}: stats #{}: size {}, links {}, mode {:o}", name, found.fileid, found.size, found.links,
         found.mode);
    co_return found;
}

Outcome<nfs::Entry> Process::open_at(const Place& place, Opening how, const nfs::Caller& as, bool direct) {
    const nfs::NodeRef known = volume.peek(*place.directory, place.name).node;
    const nfs::OpenMode mode{.read = how.read,
                             .write = how.write,
                             .direct = direct,
                             .data_at_hand = known && front_end.has_data(known)};
    if (how.create) {
        const nfs::Creation creation{{.mode = 0666}, mode, how.exclusive, how.truncate};
        co_return co_await volume.create(place.directory, place.name, as, creation);
    }
    if (random.one_in(2)) {
        const nfs::Lookup lookup{random.one_in(4), mode};
        base::Result<nfs::Entry> entry = co_await volume.lookup(place.directory, place.name, as, lookup);
        if (entry && entry->file) co_return entry;
    }
    co_return co_await volume.open(place.directory, place.name, as, mode);
}

Outcome<File> Process::open(std::string_view path, Opening how) {
    const base::Time began = base::now();
    File file{.caller = caller, .direct = random.one_in(6)};
    if (file.direct) file.caller.through = nullptr;
    note("{}: opens {}{}{}{}", name, path, how.write ? " to write" : "", how.create ? ", creating" : "",
         file.direct ? ", direct" : "");
    const base::Result<Place> place = co_await walk(path);
    if (!place) co_return base::fail(place);
    base::Result<nfs::Entry> entry = co_await open_at(*place, how, file.caller, file.direct);

    const Ino found = entry ? number_of(entry->node) : 0;
    note("{}: opened {} -> #{}, error {}", name, path, found, error_of(entry));
    if (entry || error_of(entry) == ENOENT) {
        world.check(place->history().was(began, found), "{}: opening {} found #{}, but it leads to #{}", name,
                    path, found, place->history().get());
    }
    if (!entry) co_return base::fail(entry);
    // The export can be lost between a creation and its attributes.
    if (found == 0 && world.network.has_lost_export()) co_return base::fail(EIO);
    require(entry->file != nullptr, "{}: opening {} gave no file", name, path);
    file.node = entry->node;
    file.ref = std::move(entry->file);
    front_end.opened(file);
    co_return file;
}

base::Task<> Process::close(File& file) {
    note("{}: closes #{}", name, number_of(file.node));
    if (!random.one_in(4)) {
        const nfs::LockOwner owner{who.uid};
        const base::Result<> flushed = co_await volume.flush(*file.ref, file.caller, owner);
        succeeded(flushed, "close");
    }
    base::Task<> closing = volume.close(std::move(file.ref));
    co_await closing;
    note("{}: closed #{}", name, number_of(file.node));
    if (random.one_in(16)) front_end.forget(file.node);
}

// A name that was there all along is listed once, and one that never was is not.
Outcome<> Process::list(std::string_view path) {
    const base::Result<nfs::NodeRef> node = co_await find(path);
    if (!node) co_return base::fail(node);
    const base::Time began = base::now();
    note("{}: lists {}", name, path);
    const base::Result<nfs::DirectoryRef> directory = co_await volume.open_directory(*node, caller);
    if (!directory) co_return base::fail(directory);

    Inode& on_disk = world.disk.at(number_of(*node));
    std::map<std::string, unsigned> listed;
    for (uint64_t cookie = 0;;) {
        const auto entries = co_await volume.read_directory(**directory, cookie);
        if (!entries) co_return base::fail(entries);
        if (entries->empty()) break;
        for (const nfs::Listed& entry : entries->first(random.between(1, entries->size()))) {
            world.check(on_disk.names[entry.name].target.was(began, entry.inode_number),
                        "{}: {} lists {} as #{}, which it is not", name, path, entry.name,
                        entry.inode_number);
            ++listed[entry.name];
            cookie = entry.cookie;
        }
        co_await pause();
    }
    for (const auto& [text, entry] : on_disk.names) {
        if (entry.target.was(began, 0) || is_hidden(text)) continue;
        world.check(listed[text] == 1, "{}: {} lists {} {} times", name, path, text, listed[text]);
    }
    co_return base::Result<>{};
}

Outcome<> Process::link(const nfs::NodeRef& node, std::string_view path) {
    const base::Result<Place> place = co_await walk(path);
    if (!place) co_return base::fail(place);
    note("{}: links #{} as {}", name, number_of(node), path);
    const base::Result<nfs::Entry> entry = co_await volume.link(node, place->directory, place->name, caller);
    note("{}: linked {}, error {}", name, path, error_of(entry));
    if (!entry) co_return base::fail(entry);
    co_return base::Result<>{};
}

Outcome<> Process::make(std::string_view path, FileType type) {
    const base::Result<Place> place = co_await walk(path);
    if (!place) co_return base::fail(place);
    note("{}: makes {}", name, path);
    const nfs::NewObject object{type, type == FileType::symlink ? "target" : ""};
    const nfs::Permissions permissions{.mode = 0777};
    const base::Result<nfs::Entry> entry =
        co_await volume.make(place->directory, place->name, caller, object, permissions);
    note("{}: made {}, error {}", name, path, error_of(entry));
    if (!entry) co_return base::fail(entry);
    co_return base::Result<>{};
}

Outcome<> Process::remove(std::string_view path) {
    const base::Result<Place> place = co_await walk(path);
    if (!place) co_return base::fail(place);
    note("{}: removes {}", name, path);
    base::Result<> removed = co_await volume.remove(place->directory, place->name, caller);
    note("{}: removed {}, error {}", name, path, error_of(removed));
    co_return removed;
}

Outcome<> Process::rename(std::string_view from, std::string_view to) {
    const base::Result<Place> source = co_await walk(from);
    if (!source) co_return base::fail(source);
    const base::Result<Place> target = co_await walk(to);
    if (!target) co_return base::fail(target);
    note("{}: renames {} to {}", name, from, to);
    const base::Result<nfs::Entry> entry =
        co_await volume.rename(source->directory, source->name, target->directory, target->name, caller);
    note("{}: renamed {} to {}, error {}", name, from, to, error_of(entry));
    if (!entry) co_return base::fail(entry);
    co_return base::Result<>{};
}

}  // namespace sim
