// The owner changes modes, and the server changes who is in a group, which leaves no trace on any file.
//
// A refusal is always the server's present answer. A grant may be an old one, but not older than the
// attributes are believed, than a mode that the machine has seen, or than a refusal of the same thing.

#include "tests/sim/workload/scenario.h"

namespace sim {

namespace {

class Permissions final : public Scenario {
public:
    explicit Permissions(World& world) : world_(world) {
        Inode& top = world.add_directory(world.disk.root(), "guarded");
        file_ = {"guarded/f", &world.add_file(top, "f", cells_of_write(1, 1))};
        directory_ = {"guarded/d", &world.add_directory(top, "d")};
        world.add_file(*directory_.inode, "g");
        for (Inode* inode : {file_.inode, directory_.inode}) {
            inode->uid = kFirstUser;
            inode->gid = kStaff;
            inode->mode.set(0770);
        }
    }

    base::Task<> step(Process& process) override {
        Random& random = process.random;
        if (random.one_in(8)) {
            const uint32_t uid = kFirstUser + random.between(1, 3);
            Timeline<bool>& member = world_.disk.in_staff(uid);
            member.set(!member.get());
            note("server: u{} {} the group", uid, member.get() ? "joins" : "leaves");
        }
        Object& object = random.one_in(2) ? file_ : directory_;
        if (random.one_in(process.who.uid == kFirstUser ? 2 : 20)) return chmod(process, object);
        if (random.one_in(6)) return observe(process, object);
        const uint32_t right = &object == &file_
                                   ? random.of({kMayRead, kMayWrite})
                                   : random.of({kMayRead, kMaySearch, kMaySearch, kMayWrite | kMaySearch});
        return attempt(process, object, right);
    }

private:
    struct Object {
        std::string path;
        Inode* inode = nullptr;
        std::array<base::Time, kMaxMachines> seen{};             // the mode, no earlier than this
        std::map<std::pair<Who, uint32_t>, base::Time> refused;  // by caller and right
    };

    static void note_seen(const Process& process, Object& object, base::Time time) {
        base::Time& seen = object.seen.at(process.who.machine);
        seen = std::max(seen, time);
    }

    base::Task<> chmod(Process& process, Object& object) {
        const base::Result<nfs::NodeRef> node = co_await process.find(object.path);
        if (!process.succeeded(node, "lookup")) co_return;
        const base::Time began = base::now();
        const nfs::Changes changes{.mode = process.random.of({0700, 0710, 0750, 0770, 0770, 0755, 0777})};
        note("{}: sets the mode of {} to {:o}", process.name, object.path, *changes.mode);
        const base::Result<> changed = co_await process.volume.change(*node, process.caller, changes);
        if (process.who.uid != kFirstUser) {
            world_.check(error_of(changed) == EPERM, "{}: chmod of another's file gave error {}",
                         process.name, error_of(changed));
        } else if (process.succeeded(changed, "chmod")) {
            note_seen(process, object, began);
        }
    }

    base::Task<> observe(Process& process, Object& object) {
        const base::Result<nfs::NodeRef> node = co_await process.find(object.path);
        if (!process.succeeded(node, "lookup")) co_return;
        const bool current = process.random.one_in(2);
        const base::Time oldest = current ? base::now() : object.seen.at(process.who.machine);
        const base::Result<nfs::Stat> stat = co_await process.stat(*node, current);
        if (!process.succeeded(stat, "stat")) co_return;
        world_.check(object.inode->mode.was(oldest, stat->mode),
                     "{}: {} seems to have mode {:o}, and has {:o}", process.name, object.path, stat->mode,
                     object.inode->mode.get());
        note_seen(process, object, oldest);
    }

    // Does something that needs the right. `opens` says whether that checks the mode anew.
    Outcome<> exercise(Process& process, const Object& object, uint32_t right, bool& opens) {
        Random& random = process.random;
        if (random.one_in(2)) {
            const base::Result<nfs::NodeRef> node = co_await process.find(object.path);
            if (!node) co_return base::fail(node);
            using namespace nfs::access;
            const uint32_t wanted = right == kMayRead ? kRead : right == kMaySearch ? kLookup : kModify;
            co_return co_await process.volume.check_access(*node, process.caller, wanted);
        }
        if (right == (kMayWrite | kMaySearch)) {
            const std::string path = process.fresh_name(object.path);
            co_return co_await process.make(path, FileType::fifo);
        }
        base::Result<File> file;
        if (right == kMaySearch && random.one_in(2)) {
            const base::Result<nfs::NodeRef> node = co_await process.find("guarded/d/g");
            if (!node) co_return base::fail(node);
        } else if (right == kMaySearch) {
            file = co_await process.open("guarded/d/g");
        } else if (&object == &directory_) {
            opens = true;
            co_return co_await process.list(object.path);
        } else {
            opens = true;
            const Opening how{.write = right == kMayWrite};
            file = co_await process.open(object.path, how);
        }
        if (!file) co_return base::fail(file);
        co_return base::Result<>{};
    }

    base::Task<> attempt(Process& process, Object& object, uint32_t right) {
        const base::Time began = base::now();
        const nfs::Config& config = process.volume.config();
        base::Time& refused = object.refused[{process.who, right}];
        const base::Time groups_since =
            std::max(refused, began - (&object == &file_ ? config.acregmax : config.acdirmax));
        const base::Time mode_since = std::max(groups_since, object.seen.at(process.who.machine));
        note("{}: needs right {} to {}", process.name, right, object.path);
        bool opens = false;
        const base::Result<> outcome = co_await exercise(process, object, right, opens);
        note("{}: needed right {} to {}, error {}", process.name, right, object.path, error_of(outcome));

        const auto had = [&](bool allowed, base::Time mode_from, base::Time groups_from) {
            return object.inode->mode.ever(mode_from, [&](uint32_t mode) {
                return world_.disk.in_staff(process.who.uid).ever(groups_from, [&](bool member) {
                    return ((object.inode->rights(process.who.uid, mode, member) & right) == right) ==
                           allowed;
                });
            });
        };
        if (error_of(outcome) == EACCES) {
            world_.check(had(false, began, began), "{}: was refused right {} to {}, which it has",
                         process.name, right, object.path);
            refused = began;
        } else if (process.succeeded(outcome, "using a right")) {
            world_.check(had(true, opens ? began : mode_since, groups_since),
                         "{}: keeps right {} to {}, which has been revoked", process.name, right,
                         object.path);
            if (opens) note_seen(process, object, began);
        }
    }

    World& world_;
    Object file_, directory_;
};

}  // namespace

std::unique_ptr<Scenario> permissions_scenario(World& world) {
    return std::make_unique<Permissions>(world);
}

}  // namespace sim
