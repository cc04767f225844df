// Close-to-open consistency and durability: everybody reads and changes the same few files.

#include <algorithm>

#include "tests/sim/workload/history.h"
#include "tests/sim/workload/scenario.h"

namespace sim {

namespace {

class Contents final : public Scenario {
public:
    explicit Contents(World& world)
        : busy_files_(world.random.of({1, 1, 2, kFiles})),
          write_odds_(world.random.of({2, 4, 8})),
          plain_(world.random.one_in(2)) {
        Inode& directory = world.add_directory(world.disk.root(), "data");
        for (unsigned index = 0; index < kFiles; ++index) {
            const Cells cells = cells_of_write(1, plain_ ? kPlainSize : world.random.below(8));
            histories_.emplace_back(world, world.add_file(directory, fmt::format("f{}", index), cells));
        }
    }

    base::Task<> step(Process& process) override {
        Random& random = process.random;
        const unsigned index = random.below(busy_files_);
        if (random.one_in(write_odds_)) return plain_ ? rewrite(process, index) : change(process, index);
        if (random.one_in(plain_ ? 2 : 4)) return touch(process, index);
        if (random.one_in(16)) return scan(process);
        return read(process, index);
    }

    void finish() override {
        for (const History& history : histories_) history.check_durability();
    }

private:
    static constexpr int kFiles = 10;
    static constexpr uint32_t kSpan = 16;  // the cells that writes aim at
    static constexpr uint32_t kAll = 64;
    static constexpr uint32_t kPlainSize = 2;

    static std::string path_of(unsigned index) { return fmt::format("data/f{}", index); }

    // These names never change, so a file may also be opened through its node.
    static Outcome<File> open(Process& process, unsigned index, bool write) {
        const std::string path = path_of(index);
        const Opening how{.write = write, .create = process.random.one_in(8)};
        if (!process.random.one_in(4)) co_return co_await process.open(path, how);
        const base::Result<nfs::NodeRef> node = co_await process.find(path);
        if (!node) co_return base::fail(node);
        note("{}: opens the node of {}{}", process.name, path, write ? " to write" : "");
        const nfs::OpenMode mode{.write = write, .data_at_hand = process.front_end.has_data(*node)};
        base::Result<nfs::FileRef> ref = co_await process.volume.open(*node, process.caller, mode);
        if (!ref) co_return base::fail(ref);
        File file{*node, std::move(*ref), process.caller};
        process.front_end.opened(file);
        co_return file;
    }

    static base::Task<> read_some(Process& process, History& history, File& file, const History::Use& use) {
        Random& random = process.random;
        if (random.one_in(3)) co_await history.size(process, file, use);
        const uint64_t first = random.one_in(3) ? random.below(kSpan) : 0;
        const size_t count = random.of({kAll, kAll, 1U, 4U});
        co_await history.read(process, file, use, first, count);
        if (count < kAll) co_await history.read(process, file, use, first + count, count);
    }

    base::Task<> read(Process& process, unsigned index) {
        History& history = histories_[index];
        History::Use& use = history.begin_use(process, false);
        base::Result<File> file = co_await open(process, index, false);
        if (!process.succeeded(file, "open")) co_return;
        do {
            co_await read_some(process, history, *file, use);
            co_await process.pause();
        } while (process.random.one_in(4));
        if (!process.random.one_in(4)) co_await history.close(process, *file, use);
    }

    // Reading a directory's files in order sets off prefetching.
    base::Task<> scan(Process& process) {
        const base::Result<> listed = co_await process.list("data");
        process.succeeded(listed, "listing");
        for (unsigned index = 0; index < kFiles; ++index) co_await read(process, index);
    }

    base::Task<> rewrite(Process& process, unsigned index) {
        History& history = histories_[index];
        History::Use& use = history.begin_use(process, true);
        base::Result<File> file = co_await open(process, index, true);
        if (!process.succeeded(file, "open")) co_return;
        const nfs::WriteMode mode;
        const uint64_t first = process.random.below(kPlainSize);
        co_await history.write(process, *file, use, first, 1, mode);
        co_await history.close(process, *file, use);
    }

    base::Task<> change(Process& process, unsigned index) {
        Random& random = process.random;
        History& history = histories_[index];
        History::Use& use = history.begin_use(process, true);
        const std::string path = path_of(index);
        Outcome<File> opening =
            random.one_in(8) ? history.open_truncated(process, path, use) : open(process, index, true);
        base::Result<File> file = co_await opening;
        if (!process.succeeded(file, "open")) co_return;
        for (unsigned left = random.of({1, 1, 2, 4, 8}); left > 0; --left) {
            const uint32_t choice = random.below(16);
            const uint64_t first = random.one_in(3) ? 0 : random.below(kSpan);
            const size_t count = random.between(1, random.of({2U, kSpan}));
            const nfs::WriteMode mode{.append = choice < 2, .stable = random.one_in(10)};
            if (choice < 9) {
                co_await history.write(process, *file, use, first, count, mode);
            } else if (choice < 11) {
                co_await history.sync(process, *file, use);
            } else if (choice < 13) {
                co_await read_some(process, history, *file, use);
            } else if (choice < 15 || process.world.traits.minor_version < 2) {
                co_await history.truncate(process, *file, use, first);
            } else {
                co_await history.punch(process, *file, use, first, count);
            }
            co_await process.pause();
        }
        co_await history.close(process, *file, use);
    }

    // Neither the creation nor the removal would succeed a second time.
    static Outcome<> try_xattr(Process& process, const nfs::NodeRef& node) {
        nfs::Volume& volume = process.volume;
        const std::string name = process.fresh_name("");
        base::Result<> set =
            co_await volume.set_xattr(node, process.caller, name, name, nfs::XattrMode::create);
        if (!set) co_return set;
        const base::Result<std::string> value = co_await volume.get_xattr(node, process.caller, name);
        const auto names = co_await volume.list_xattrs(node, process.caller);
        process.world.check(
            value && *value == name && names && std::count(names->begin(), names->end(), name) == 1,
            "{}: an extended attribute is missing", process.name);
        co_return co_await volume.remove_xattr(node, process.caller, name);
    }

    // Moves the change attribute without opening the file. That must hide nobody else's change.
    base::Task<> touch(Process& process, unsigned index) {
        const std::string path = path_of(index);
        const base::Result<nfs::NodeRef> node = co_await process.find(path);
        if (!process.succeeded(node, "lookup")) co_return;
        const uint32_t choice = process.random.between(plain_ ? 1 : 0, 7);
        note("{}: touches {} in way {}", process.name, path, choice);
        base::Result<> done;
        if (choice == 0) {
            History::Use& use = histories_[index].begin_use(process, true);
            File file{*node, nullptr, process.caller};
            const uint64_t size = process.random.one_in(2) ? 0 : process.random.below(kSpan);
            co_await histories_[index].truncate(process, file, use, size);
            use.closed = base::now();
        } else if (choice == 1) {
            const std::string other = process.fresh_name("data");
            done = co_await process.link(*node, other);
            if (done) done = co_await process.remove(other);
        } else if (choice == 2 && process.volume.abilities().xattrs) {
            done = co_await try_xattr(process, *node);
        } else {
            nfs::Changes changes;
            if (process.who.uid == kFirstUser) {
                changes.mode = process.random.of({0666, 0766});
            } else {
                changes.atime = changes.mtime = nfs::NewTime{};
            }
            done = co_await process.volume.change(*node, process.caller, changes);
        }
        process.succeeded(done, "changing attributes");
    }

    const unsigned busy_files_;
    const uint32_t write_odds_;
    // Files are only rewritten in place. A change that a client has missed then stays missed for longer,
    // since sizes say nothing and little else comes to drop its caches.
    const bool plain_;
    std::deque<History> histories_;
};

}  // namespace

std::unique_ptr<Scenario> contents_scenario(World& world) {
    return std::make_unique<Contents>(world);
}

}  // namespace sim
