#include "tests/sim/front_end.h"

#include "tests/sim/server/server.h"

namespace sim {

// Holds the inode's lock, unless the file is direct, and drops the range that is changing.
class FrontEnd::Change {
public:
    Change(FrontEnd& front_end, const File& file)
        : cache_(file.direct ? std::make_shared<Cache>() : front_end.cache_of(file.node)) {}
    ~Change() {
        cache_->drop(first_, end_);
        cache_->keep(first_, written_);
        cache_->changing = false;
        cache_->unlocked.notify_all();
    }

    base::Task<> begin() {
        while (cache_->changing) co_await cache_->unlocked.wait();
        cache_->changing = true;
        drops_ = cache_->drops;
    }
    void covers(uint64_t first, uint64_t end) { std::tie(first_, end_) = std::pair(first, end); }
    void keep(const Cells& cells) {
        if (cache_->drops == drops_) written_ = cells;
    }

private:
    std::shared_ptr<Cache> cache_;
    uint64_t first_ = 0, end_ = 0, drops_ = 0;
    Cells written_;
};

void FrontEnd::Cache::drop(uint64_t first, uint64_t end) {
    cells.erase(cells.lower_bound(first), cells.lower_bound(end));
    ++drops;
}

void FrontEnd::Cache::keep(uint64_t first, const Cells& fresh) {
    for (const Cell& cell : fresh) cells[first++] = cell;
}

FrontEnd::FrontEnd(nfs::Volume& volume, unsigned machine, size_t cell_size)
    : volume_(volume), machine_(machine), cell_size_(cell_size) {
    volume.observe(*this);
}

std::shared_ptr<FrontEnd::Cache> FrontEnd::cache_of(const nfs::NodeRef& node) {
    std::shared_ptr<Cache>& cache = caches_[node.get()];
    if (!cache) {
        cache = std::make_shared<Cache>(Cache{node});
        volume_.pin(*node);
    }
    return cache;
}

bool FrontEnd::has_data(const nfs::NodeRef& node) const {
    const auto found = caches_.find(node.get());
    return found != caches_.end() && !found->second->cells.empty();
}

void FrontEnd::forget(const nfs::NodeRef& node) {
    const auto found = caches_.find(node.get());
    if (found == caches_.end() || found->second.use_count() > 1) return;
    volume_.unpin(*node);
    caches_.erase(found);
}

void FrontEnd::forget_all() {
    std::map<base::Time, nfs::NodeRef> by_age;  // addresses differ between runs
    for (const auto& [node, cache] : caches_) by_age[cache->made] = cache->node;
    for (const auto& [made, node] : by_age) forget(node);
}

void FrontEnd::data_changed(const nfs::Node& node, uint64_t first, uint64_t end, nfs::Origin origin) {
    const auto found = caches_.find(&node);
    if (found == caches_.end() || (origin.own && origin.through == this)) return;
    note("m{}: drops bytes {} to {} of #{}", machine_, first, static_cast<int64_t>(end),
         volume_.describe(node).stat.fileid);
    found->second->drop(first / cell_size_, end / cell_size_ + (end % cell_size_ != 0 ? 1 : 0));
}

void FrontEnd::opened(File& file) {
    if (file.direct) return;
    const std::shared_ptr<Cache> cache = cache_of(file.node);
    const xprt::Buffer contents = volume_.take_contents(*file.ref);
    if (!cache->changing) cache->keep(0, to_cells(as_text(contents.bytes()), cell_size_));
}

Outcome<uint64_t> FrontEnd::size(File& file, bool by_seeking) {
    if (by_seeking) {  // the server finds no hole before the end
        const base::Result<uint64_t> end = co_await volume_.seek(*file.ref, file.caller, 0, true);
        if (!end && end.error().code != ENXIO) co_return end;
        co_return end.value_or(0) / cell_size_;
    }
    const base::Result<> known = co_await volume_.stat(file.node, file.caller);
    if (!known) co_return base::fail(known);
    co_return volume_.describe(*file.node).stat.size / cell_size_;
}

Outcome<Cells> FrontEnd::fetch(File& file, uint64_t first, size_t count) {
    const auto pieces =
        co_await volume_.read(*file.ref, file.caller, first * cell_size_, count * cell_size_, file.direct);
    if (!pieces) co_return base::fail(pieces);
    std::string bytes;
    for (const xprt::Buffer& piece : *pieces) bytes += as_text(piece.bytes());
    require(bytes.size() <= count * cell_size_, "a read gave more than was asked for");
    co_return to_cells(bytes, cell_size_);
}

// Nothing is kept past the size that is known, but a read that begins there still goes to the Volume.
Outcome<Cells> FrontEnd::read(File& file, uint64_t first, size_t count) {
    if (file.direct) co_return co_await fetch(file, first, count);
    const std::shared_ptr<Cache> cache = cache_of(file.node);
    const uint64_t end = first + count;
    Cells cells;
    for (uint64_t next = first; next < end; next = first + cells.size()) {
        const uint64_t size = volume_.describe(*file.node).stat.size / cell_size_;
        if (next >= size && !cells.empty()) break;
        cache->cells.erase(cache->cells.lower_bound(size), cache->cells.end());
        const auto cached = cache->cells.lower_bound(next);
        if (cached != cache->cells.end() && cached->first == next) {
            cells.push_back(cached->second);
            continue;
        }
        const size_t gap = (cached == cache->cells.end() ? end : std::min(end, cached->first)) - next;
        const uint64_t drops = cache->drops;
        const base::Result<Cells> fetched = co_await fetch(file, next, gap);
        if (!fetched) co_return fetched;
        if (cache->drops == drops && !cache->changing) cache->keep(next, *fetched);
        cells.insert(cells.end(), fetched->begin(), fetched->end());
        if (fetched->size() < gap) break;
    }
    co_return cells;
}

Outcome<uint64_t> FrontEnd::write(File& file, uint64_t first, const Cells& cells, nfs::WriteMode mode) {
    Change change(*this, file);
    co_await change.begin();
    const std::string bytes = to_bytes(cells, cell_size_);
    xprt::Buffer data = co_await volume_.pool().acquire(bytes.size());
    if (data.empty()) co_return base::fail(EIO);
    std::memcpy(data.data(), bytes.data(), bytes.size());
    mode.direct = file.direct;
    Outcome<uint64_t> writing =
        volume_.write(*file.ref, file.caller, first * cell_size_, std::move(data), mode);
    const base::Result<uint64_t> offset = co_await writing;
    if (!offset) co_return offset;
    require(mode.append || *offset == first * cell_size_, "a write went to another offset");
    first = *offset / cell_size_;
    change.covers(first, first + cells.size());
    if (!mode.append) change.keep(cells);
    co_return first;
}

Outcome<> FrontEnd::truncate(File& file, uint64_t size) {
    Change change(*this, file);
    co_await change.begin();
    change.covers(size, nfs::kToEndOfFile);
    const nfs::Changes changes{.size = size * cell_size_};
    co_return co_await volume_.change(file.node, file.caller, changes, file.ref.get());
}

Outcome<> FrontEnd::punch(File& file, uint64_t first, size_t count) {
    Change change(*this, file);
    co_await change.begin();
    change.covers(first, first + count);
    co_return co_await volume_.allocate(*file.ref, file.caller, first * cell_size_, count * cell_size_, true);
}

}  // namespace sim
