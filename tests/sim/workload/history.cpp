#include "tests/sim/workload/history.h"

#include <algorithm>

namespace sim {

namespace {

constexpr unsigned kServer = kMaxMachines;  // stands for a machine

}  // namespace

bool History::Change::precedes(const Change& other) const {
    return stable < other.began || (use->machine == other.use->machine && returned < other.began);
}

bool History::View::must_see(const Change& change) const {
    return change.stable < use.opened || (change.use->machine == use.machine && change.returned < began);
}

// The file holds write 1, or nothing.
History::History(World& world, Inode& file) : world_(world), file_(file) {
    Use& use = uses_.emplace_back(Use{kServer});
    changes_.push_back({Change::Kind::truncation, &use, 0, nfs::kToEndOfFile});
    changes_.back().stable = base::now();
    changes_.push_back({Change::Kind::write, &use, 0, file.data.size() / world.traits.cell});
    use.closed = changes_.back().stable = base::now();
}

History::Use& History::begin_use(const Process& process, bool writes) {
    return uses_.emplace_back(Use{process.who.machine, writes});
}

base::Task<bool> History::write(Process& process, File& file, const Use& use, uint64_t first, size_t count,
                                nfs::WriteMode mode) {
    const View view{process.name, use};
    const size_t number = changes_.size();
    const Cells cells = cells_of_write(number, count);
    Change& change =
        changes_.emplace_back(Change{Change::Kind::write, &use, first, first + count, !mode.append});
    note("{}: begins write {} to #{}", process.name, number, file_.number);
    const base::Result<uint64_t> at = co_await process.front_end.write(file, first, cells, mode);
    if (!process.succeeded(at, "write")) co_return false;
    note("{}: write {} to #{} is at cells [{}, {}){}{}", process.name, number, file_.number, *at, *at + count,
         mode.append ? ", appended" : "", mode.stable ? ", stable" : "");
    change.placed = true;
    change.first = change.end = 0;  // its own offset must be explained without it
    if (mode.append) check_size(view, *at);
    change.first = *at;
    change.end = *at + count;
    change.returned = base::now();
    if (mode.stable) {
        change.stable = change.returned;
        check_durability();
    }
    co_return true;
}

base::Task<bool> History::truncate(Process& process, File& file, const Use& use, uint64_t size) {
    Change& change = changes_.emplace_back(Change{Change::Kind::truncation, &use, size, nfs::kToEndOfFile});
    note("{}: truncates #{} to {} cells", process.name, file_.number, size);
    const base::Result<> done = co_await process.front_end.truncate(file, size);
    note("{}: truncated #{}", process.name, file_.number);
    change.stable = change.returned = base::now();
    co_return process.succeeded(done, "truncate");
}

Outcome<File> History::open_truncated(Process& process, std::string_view path, const Use& use) {
    Change& change = changes_.emplace_back(Change{Change::Kind::truncation, &use, 0, nfs::kToEndOfFile});
    const Opening how{.write = true, .create = true, .truncate = true};
    note("{}: truncates #{} by opening it", process.name, file_.number);
    base::Result<File> file = co_await process.open(path, how);
    change.stable = change.returned = base::now();
    co_return file;
}

base::Task<bool> History::punch(Process& process, File& file, const Use& use, uint64_t first, size_t count) {
    Change& change = changes_.emplace_back(Change{Change::Kind::hole, &use, first, first + count});
    note("{}: punches cells [{}, {}) of #{}", process.name, first, first + count, file_.number);
    const base::Result<> done = co_await process.front_end.punch(file, first, count);
    note("{}: punched #{}", process.name, file_.number);
    change.stable = change.returned = base::now();
    co_return process.succeeded(done, "punching a hole");
}

base::Task<bool> History::sync(Process& process, File& file, const Use& use) {
    const base::Result<> done = co_await process.volume.sync(*file.ref, file.caller);
    note("{}: synced #{}", process.name, file_.number);
    settle(use);
    co_return process.succeeded(done, "fsync");
}

base::Task<> History::close(Process& process, File& file, Use& use) {
    co_await process.close(file);
    use.closed = base::now();
    settle(use);
}

void History::settle(const Use& use) {
    bool any = false;
    for (Change& change : changes_) {
        if (change.use != &use || change.stable != kNever) continue;
        change.stable = base::now();
        any = true;
    }
    if (any) check_durability();
}

Outcome<Cells> History::read(Process& process, File& file, const Use& use, uint64_t first, size_t count) {
    const View view{process.name, use};
    note("{}: reads cells [{}, {}) of #{}", process.name, first, first + count, file_.number);
    base::Result<Cells> cells = co_await process.front_end.read(file, first, count);
    if (process.succeeded(cells, "read")) check_cells(view, first, *cells, cells->size() < count);
    co_return cells;
}

Outcome<uint64_t> History::size(Process& process, File& file, const Use& use) {
    const View view{process.name, use};
    const bool by_seeking = process.random.one_in(8);
    base::Result<uint64_t> cells = co_await process.front_end.size(file, by_seeking);
    if (!process.succeeded(cells, "fstat")) co_return cells;
    check_size(view, *cells);
    const uint64_t actual = file_.data.size() / world_.traits.cell;
    world_.check(!is_quiet(view) || *cells == actual, "{}: #{} seems to have {} cells, and has {}",
                 view.reader, file_.number, *cells, actual);
    co_return cells;
}

// Whether two machines had the file open for writing together. Ours has it for as long as any of its opens
// do.
bool History::overlap(const Use& ours, const Use& theirs) const {
    base::Time until = ours.closed;
    for (const Use& use : uses_) {
        if (use.machine == ours.machine && use.writes && use.opened < until)
            until = std::max(until, use.closed);
    }
    return ours.machine != theirs.machine && ours.opened < theirs.closed && theirs.opened < until;
}

// Nothing has changed since before the open. However earlier races went, the server then has the only answer.
bool History::is_quiet(const View& view) const {
    return std::all_of(changes_.begin(), changes_.end(),
                       [&](const Change& change) { return change.stable < view.use.opened; });
}

bool History::may_be_empty(const View& view, uint64_t cell) const {
    return std::any_of(changes_.rbegin(), changes_.rend(), [&](const Change& gap) {
        if (gap.kind == Change::Kind::write || !gap.covers(cell)) return false;
        return std::none_of(changes_.rbegin(), changes_.rend(), [&](const Change& later) {
            return later.kind == Change::Kind::write && later.covers(cell) && gap.precedes(later) &&
                   view.must_see(later);
        });
    });
}

bool History::may_reach(const View& view, uint64_t size) const {
    return std::any_of(changes_.rbegin(), changes_.rend(), [&](const Change& growth) {
        const uint64_t reach = growth.kind == Change::Kind::write ? growth.end : growth.first;
        if (growth.kind == Change::Kind::hole || (growth.placed && reach < size)) return false;
        return std::none_of(changes_.rbegin(), changes_.rend(), [&](const Change& later) {
            return later.kind == Change::Kind::truncation && later.first < size && growth.precedes(later) &&
                   view.must_see(later);
        });
    });
}

void History::check_cell(const View& view, uint64_t at, Cell cell, const Cells* exact) const {
    const auto expect = [&](bool holds, std::string_view otherwise) {
        world_.check(holds, "{}: cell {} of #{} shows write {}, {}", view.reader, at, file_.number,
                     cell.write, otherwise);
    };
    bool excused = false;
    if (cell.write == 0) {
        expect(may_be_empty(view, at), "a hole where there is data");
    } else {
        require(cell.write < changes_.size(), "cell {} of #{} is from another file", at, file_.number);
        const Change& write = changes_[cell.write];
        expect(!write.placed || (write.covers(at) && write.first + cell.index == at), "which went elsewhere");
        for (const Change& later : changes_) {
            if (!later.covers(at)) continue;
            // The one exception: a writer may keep seeing its own bytes after an unlocked race for them.
            const bool raced = write.use->machine == view.use.machine && overlap(*write.use, *later.use);
            excused |= raced;
            expect(raced || !write.precedes(later) || !view.must_see(later), "which has been replaced");
        }
    }
    if (exact != nullptr && !excused) expect(at < exact->size() && (*exact)[at] == cell, "unlike the server");
}

void History::check_cells(const View& view, uint64_t first, const Cells& cells, bool at_end) const {
    const bool exact = view.use.machine != kServer && is_quiet(view);
    const Cells actual = exact ? world_.cells_in(file_.data) : Cells{};
    for (size_t index = 0; index < cells.size(); ++index)
        check_cell(view, first + index, cells[index], exact ? &actual : nullptr);

    const uint64_t end = first + cells.size();
    world_.check(cells.empty() || may_reach(view, end), "{}: #{} seems to have {} cells, which is too many",
                 view.reader, file_.number, end);
    if (!at_end) return;
    bool complete = !exact || end >= actual.size();
    for (const Change& change : changes_) {
        if (change.kind == Change::Kind::write && change.end > end && view.must_see(change))
            complete = complete && may_be_empty(view, change.end - 1);
    }
    world_.check(complete, "{}: #{} seems to end at cell {}, before some of its data", view.reader,
                 file_.number, end);
}

void History::check_size(const View& view, uint64_t size) const {
    world_.check(size == 0 || may_reach(view, size), "{}: #{} seems to have {} cells, which is too many",
                 view.reader, file_.number, size);
    check_cells(view, size, {}, true);
}

void History::check_durability() const {
    const Use use{kServer};
    check_cells({"stable storage", use}, 0, world_.cells_in(file_.stable), true);
}

void History::check_all_writes_remain() const {
    const Cells cells = world_.cells_in(file_.stable);
    for (size_t number = 0; number < changes_.size(); ++number) {
        const Change& change = changes_[number];
        for (uint64_t at = change.first; change.kind == Change::Kind::write && at < change.end; ++at) {
            world_.check(at < cells.size() && cells[at].write == number, "write {} is missing from #{}",
                         number, file_.number);
        }
    }
}

}  // namespace sim
