#include "nfs/io/blocks.h"

namespace nfs {

using namespace std::chrono_literals;

Blocks::Blocks(Uses uses) : use_(uses) {
    use_.events.add(*this);
    use_.chores.add([this](base::Time now) { return sweep(now); });
}

BlockPtr Blocks::fetch(const FileAccess& file, const Caller& caller, uint64_t offset, uint64_t length) {
    auto block = std::make_shared<Block>(cached_bytes_, offset, length);
    const IoState state{file.open, use_.locks.covering(file, caller, offset, length)};
    use_.chores.spawn(send(block, file.node, state, caller));
    return block;
}

void Blocks::fetch_ahead(const FileAccess& file, const Caller& caller, uint64_t offset, uint64_t length) {
    cache(*file.node, fetch(file, caller, offset, length));
}

base::Task<> Blocks::send(BlockPtr block, NodeRef node, IoState state, Caller caller) {
    Compound compound("READ");
    const auto asked = compound.putfh(node->handle()).read(state, block->offset, block->length);
    ++on_wire_;
    const Answer response = co_await use_.calls.call(*node, compound, caller);
    --on_wire_;
    const ReadResult* read = response ? response[asked] : nullptr;
    if (!response) {
        block->data = base::fail(response);
    } else if (read == nullptr || (read->data.empty() && !read->eof)) {
        block->data = base::fail(EIO, "the server's READ made no progress");
    } else {
        block->data = read->data;
        block->eof = read->eof;
        use_.monitor.counters.server_bytes_read += read->data.size();
        Nodes::note_read(*node, response->sent);
    }
    block->arrived = true;
    block->arrival.notify_all();
}

void Blocks::keep(Node& node, const ReadResult& read, base::Time sent) {
    if (read.data.empty() || has_any(node) || base::now() < paused_until_) return;
    const auto block = std::make_shared<Block>(cached_bytes_, 0, read.data.size());
    block->data = read.data;
    block->arrived = true;
    block->eof = read.eof;
    Nodes::note_read(node, sent);
    cache(node, block);
}

void Blocks::cache(const Node& node, const BlockPtr& block) {
    block->cached_for = &node;
    block->started = base::now();
    block->charge = use_.pool.footprint(block->length);
    cached_bytes_ += block->charge;
    use_.monitor.counters.read_ahead_bytes += block->length;
    cached_[&node][block->offset] = block;
    by_age_.push_back(*block);
    use_.chores.schedule_sweep();
}

Blocks::Found Blocks::find(const Node& node, uint64_t offset) const {
    Found found;
    const auto blocks = cached_.find(&node);
    if (blocks == cached_.end()) return found;
    const auto after = blocks->second.upper_bound(offset);
    if (after != blocks->second.end()) found.next = after->first;
    if (after != blocks->second.begin() && std::prev(after)->second->end() > offset)
        found.block = std::prev(after)->second;
    return found;
}

xprt::Buffer Blocks::serve(Block& block, uint64_t offset, size_t size) {
    if (block.charge > 0) use_.monitor.counters.read_ahead_bytes_used += size;
    block.served += size;
    xprt::Buffer piece = block.data->slice(offset - block.offset, size);
    if (block.served >= block.data->size()) drop(block);
    return piece;
}

void Blocks::drop(Block& block) {
    const auto blocks = cached_.find(std::exchange(block.cached_for, nullptr));
    if (blocks == cached_.end()) return;
    block.unlink();
    blocks->second.erase(uint64_t{block.offset});
    if (blocks->second.empty()) cached_.erase(blocks);
}

void Blocks::drop(const Node& node, uint64_t first, uint64_t end) {
    while (first < end) {
        const Found found = find(node, first);
        if (found.block) drop(*found.block);
        first = found.next;
    }
}

size_t Blocks::room() const {
    const size_t budget = use_.pool.capacity() * 3 / 8;
    return cached_bytes_ < budget && base::now() >= paused_until_ ? budget - cached_bytes_ : 0;
}

void Blocks::relieve() {
    paused_until_ = base::now() + 100ms;
    sweep(base::Time::max());
}

bool Blocks::sweep(base::Time now) {
    constexpr base::Duration kKeepUnused = 20s;
    while (!by_age_.empty() && by_age_.front().started < now - kKeepUnused) drop(by_age_.front());
    return !by_age_.empty();
}

}  // namespace nfs
