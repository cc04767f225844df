// Locks exclude each other, and whoever takes one sees exactly what the last holder left.

#include <list>

#include "tests/sim/workload/scenario.h"

namespace sim {

namespace {

using nfs::LockType;

class Locks final : public Scenario {
public:
    explicit Locks(World& world)
        : world_(world),
          contents_(cells_of_write(++writes_, kSpan)),
          file_(world.add_file(world.add_directory(world.disk.root(), "locks"), "f", contents_)) {}

    base::Task<> step(Process& process) override {
        Random& random = process.random;
        const Opening how{.write = !random.one_in(3)};
        base::Result<File> file = co_await process.open("locks/f", how);
        if (!process.succeeded(file, "open")) co_return;
        // The lock may be taken through another descriptor, which a writer cannot even read through.
        base::Result<File> second = base::fail(ENOENT);
        const Opening narrower{.write = how.write, .read = !how.write};
        if (random.one_in(3)) second = co_await process.open("locks/f", narrower);
        contenders_.set(contenders_.get() + 1);
        do {
            // This leaves data in the caches, which the lock must not trust.
            if (random.one_in(2)) co_await process.front_end.read(*file, 0, kSpan);
            const bool still_held = co_await hold_lock(process, *file, second ? *second : *file, how.write);
            if (still_held) break;
        } while (random.one_in(3));
        if (second) co_await process.close(*second);
        co_await process.close(*file);
        contenders_.set(contenders_.get() - 1);
    }

    void finish() override {
        world_.check(world_.cells_in(file_.stable) == contents_, "a write under a lock was lost");
        const bool held = world_.server.find([](State& state) { return !state.ranges.empty(); }) != nullptr;
        world_.check(!held, "the server still holds a lock");
        world_.check(world_.server.lock_waiters.empty(), "the server still has {} waiters for a lock",
                     world_.server.lock_waiters.size());
    }

private:
    static constexpr uint32_t kSpan = 8;

    // True if the lock is left for the close to release.
    base::Task<bool> hold_lock(Process& process, File& file, File& locked, bool exclusive) {
        Random& random = process.random;
        const uint64_t cell = world_.traits.cell;
        const bool whole = random.one_in(3);
        const uint64_t first = whole ? 0 : random.below(kSpan);
        const size_t count = whole ? contents_.size() : random.between(1, kSpan - first);
        nfs::LockRequest request{
            {process.who.uid, whole && random.one_in(2)},
            {exclusive ? LockType::write : LockType::read, first * cell, (first + count) * cell - 1},
            !random.one_in(4)};
        if (random.one_in(2)) request.patience = 50ms;
        if (whole) request.range.last = nfs::kToEndOfFile;
        const bool granted = co_await acquire(process, locked, request);
        if (!granted) co_return false;

        for (const nfs::LockRange& other : held_) {
            const bool apart = other.last < request.range.first || request.range.last < other.first;
            world_.check(apart || (!exclusive && other.type == LockType::read),
                         "{}: was given a lock that conflicts with another", process.name);
        }
        const auto entry = held_.insert(held_.end(), request.range);
        co_await verify(process, file, first, count);
        if (exclusive) co_await modify(process, file, first, std::min<size_t>(count, kSpan), whole);
        co_await process.pause();
        const std::stop_token never;
        if (exclusive && random.one_in(4)) {
            entry->type = request.range.type = LockType::read;
            note("{}: downgrades", process.name);
            const base::Result<> kept =
                co_await process.volume.set_lock(*locked.ref, locked.caller, request, never);
            if (process.succeeded(kept, "downgrade")) co_await verify(process, file, first, count);
        }
        held_.erase(entry);

        if (random.one_in(3)) co_return true;
        request.range.type = LockType::none;
        note("{}: unlocks", process.name);
        const base::Result<> released =
            co_await process.volume.set_lock(*locked.ref, locked.caller, request, never);
        co_return !process.succeeded(released, "unlock");
    }

    base::Task<bool> acquire(Process& process, File& file, const nfs::LockRequest& request) {
        const base::Time began = base::now();
        std::stop_source signal;
        base::Timer alarm;
        if (process.random.one_in(6))
            alarm.start(process.random.up_to(world_.traits.latency * 8),
                        [&signal] { signal.request_stop(); });
        const std::stop_token interrupt = signal.get_token();
        note("{}: locks from byte {}", process.name, request.range.first);
        const base::Result<> locked =
            co_await process.volume.set_lock(*file.ref, file.caller, request, interrupt);
        note("{}: locked, error {}", process.name, error_of(locked));
        if (error_of(locked) == EINTR && signal.stop_requested()) co_return false;
        const bool contended = contenders_.ever(began, [](unsigned count) { return count > 1; });
        if (error_of(locked) == EAGAIN && !request.wait && contended) co_return false;
        co_return process.succeeded(locked, "lock");
    }

    base::Task<> verify(Process& process, File& file, uint64_t first, size_t count) {
        const base::Result<Cells> cells = co_await process.front_end.read(file, first, count);
        if (!process.succeeded(cells, "read")) co_return;
        const auto expected = std::span(contents_).subspan(first, count);
        world_.check(std::equal(cells->begin(), cells->end(), expected.begin(), expected.end()),
                     "{}: under a lock, cells [{}, {}) are not what the last holder left", process.name,
                     first, first + count);
    }

    base::Task<> modify(Process& process, File& file, uint64_t first, size_t count, bool may_append) {
        const nfs::WriteMode mode{.append = may_append && process.random.one_in(2)};
        const Cells cells = cells_of_write(++writes_, mode.append ? 1 : count);
        const base::Result<uint64_t> at = co_await process.front_end.write(file, first, cells, mode);
        if (!process.succeeded(at, "write")) co_return;
        note("{}: wrote {} cells at {}", process.name, cells.size(), *at);
        world_.check(!mode.append || *at == contents_.size(), "{}: appended under a lock at cell {}, not {}",
                     process.name, *at, contents_.size());
        contents_.resize(std::max(contents_.size(), *at + cells.size()));
        std::copy(cells.begin(), cells.end(), contents_.begin() + static_cast<ptrdiff_t>(*at));
    }

    World& world_;
    uint16_t writes_ = 0;
    Cells contents_;
    Inode& file_;
    std::list<nfs::LockRange> held_;  // from the grant until the release begins
    Timeline<unsigned> contenders_;
};

}  // namespace

std::unique_ptr<Scenario> locks_scenario(World& world) {
    return std::make_unique<Locks>(world);
}

}  // namespace sim
