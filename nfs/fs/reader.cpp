#include "nfs/fs/reader.h"

#include <cstring>

#include "nfs/fs/file_system.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

// A lone large read is split, so that several connections and server threads share it.
constexpr uint64_t kSplitSize = 256 << 10;

size_t size_of(const Reader::Data& data) {
    size_t size = 0;
    for (const xprt::Buffer& piece : data) size += piece.size();
    return size;
}

// One buffer of `size` bytes: the server's data, then zeros, with pending writes laid over both.
Reader::Data overlay(const Reader::Data& data, uint64_t offset, size_t size,
                     const std::vector<Writer::Piece>& writes) {
    const xprt::Buffer merged = xprt::Buffer::on_heap(size);
    uint8_t* next = merged.data();
    for (const xprt::Buffer& piece : data) next = std::copy_n(piece.data(), piece.size(), next);
    for (const Writer::Piece& write : writes) {
        std::memcpy(merged.data() + (write.offset - offset), write.data.data(), write.data.size());
    }
    return {merged};
}

}  // namespace

Block::~Block() {
    reader.cached_bytes_ -= charge;
}

base::Task<base::Result<Reader::Data>> Reader::read(Handle& handle, uint64_t offset, size_t size,
                                                    bool direct) {
    // A read holds some buffers while it waits for others, so those in progress must fit the pool together.
    while (demand_bytes_ > 0 && demand_bytes_ + size > fs_.pool.capacity() / 8) co_await demand_done_.wait();
    const std::shared_ptr<Lock> lock = Locker::covering(handle);
    if (lock && lock->health == State::Health::lost) {
        demand_done_.notify_one();
        co_return base::fail(EIO);
    }

    Node& node = *handle.node;
    const uint64_t end = offset + size;
    const std::vector<Writer::Piece> writes = Writer::pending(node, offset, end);
    const uint64_t written_end = node.writes() != nullptr ? std::min(node.writes()->end, end) : 0;
    demand_bytes_ += size;
    demand_done_.notify_one();
    std::vector<BlockPtr> blocks = cover(handle, offset, end, direct);
    if (!direct) read_ahead(handle, offset, end);
    base::Result<Data> data = co_await gather(handle, std::move(blocks), offset, end);
    demand_bytes_ -= size;
    demand_done_.notify_one();
    if (!data) co_return data;

    const size_t got = size_of(*data);
    const size_t length = std::max<uint64_t>(offset + got, written_end) - offset;
    if (!writes.empty() || length > got) data = overlay(*data, offset, length, writes);
    fs_.stats.counters.bytes_read += length;
    if (direct) fs_.stats.counters.direct_bytes_read += length;
    co_return data;
}

// Blocks, in order, that span the range: those that were read ahead, and new ones for the gaps.
std::vector<Reader::BlockPtr> Reader::cover(Handle& handle, uint64_t offset, uint64_t end, bool direct) {
    const auto& cached = handle.node->file().blocks;
    const uint64_t step = reads_on_wire_ == 0 ? std::min<uint64_t>(kSplitSize, fs_.rsize) : fs_.rsize;
    std::vector<BlockPtr> blocks;
    while (offset < end) {
        uint64_t gap_end = end;
        BlockPtr block;
        if (!direct) {
            const auto after = cached.upper_bound(offset);
            if (after != cached.end()) gap_end = std::min(end, after->first);
            if (after != cached.begin()) block = std::prev(after)->second;
        }
        if (!block || block->offset + block->length <= offset) {
            // Past the known end there is probably nothing, and one READ can say so.
            const uint64_t most = offset + step >= handle.node->stat.size ? fs_.rsize : step;
            block = start(handle, offset, std::min(gap_end - offset, most));
        }
        blocks.push_back(block);
        offset = block->offset + block->length;
        if (block->arrived && block->eof) break;
    }
    return blocks;
}

base::Task<base::Result<Reader::Data>> Reader::gather(Handle& handle, std::vector<BlockPtr> blocks,
                                                      uint64_t offset, uint64_t end) {
    Data data;
    for (BlockPtr block : blocks) {
        const uint64_t block_end = std::min(end, block->offset + block->length);
        while (offset < block_end) {
            while (!block->arrived) co_await block->arrival.wait();
            if (!block->data && block->charge == 0) co_return base::fail(block->data);
            const uint64_t data_end = block->offset + (block->data ? block->data->size() : 0);
            if (offset < data_end) {
                const size_t count = std::min(block_end, data_end) - offset;
                data.push_back(block->data->slice(offset - block->offset, count));
                offset += count;
                block->served += count;
                if (block->charge > 0) fs_.stats.counters.read_ahead_bytes_used += count;
            }
            if (block->served >= data_end - block->offset) uncache(*block);
            if (block->eof && offset >= data_end) co_return data;
            // The server sent less than it was asked for, or read-ahead failed, perhaps for another user.
            if (offset < block_end) block = start(handle, offset, block_end - offset);
        }
    }
    co_return data;
}

Reader::BlockPtr Reader::start(Handle& handle, uint64_t offset, uint64_t length) {
    auto block = std::make_shared<Block>(*this, offset, length);
    fs_.tasks.spawn(
        fetch(block, handle.node, handle.open, Locker::covering(handle), handle.opener.credentials));
    return block;
}

base::Task<> Reader::fetch(BlockPtr block, NodePtr node, std::shared_ptr<Open> open,
                           std::shared_ptr<Lock> lock, Credentials credentials) {
    Compound compound("READ");
    compound.putfh(node->handle).read(open, block->offset, block->length).require(lock);
    ++reads_on_wire_;
    const Answer response = co_await fs_.call(*node, compound, credentials);
    --reads_on_wire_;
    if (!response) {
        block->data = base::fail(response);
    } else if (!response->done(Op::read) || (response->data.empty() && !response->eof)) {
        block->data = base::fail(EIO, "the server's READ made no progress");
    } else {
        block->data = response->data;
        block->eof = response->eof;
        fs_.stats.counters.server_bytes_read += response->data.size();
    }
    block->arrived = true;
    block->arrival.notify_all();
}

void Reader::cache(File& file, const BlockPtr& block) {
    block->file = &file;
    block->started = base::now();
    block->charge = fs_.pool.footprint(block->length);
    cached_bytes_ += block->charge;
    fs_.stats.counters.read_ahead_bytes += block->length;
    file.blocks[block->offset] = block;
    by_age_.push_back(*block);
    fs_.schedule_sweep();
}

void Reader::uncache(Block& block) {
    if (block.file == nullptr) return;
    block.unlink();
    const uint64_t offset = block.offset;
    std::exchange(block.file, nullptr)->blocks.erase(offset);
}

void Reader::keep(File& file, const xprt::Buffer& data, bool eof) {
    fs_.stats.counters.server_bytes_read += data.size();
    if (data.empty() || !file.blocks.empty() || (file.writes && !file.writes->extents.empty())) return;
    if (base::now() < paused_until_) return;
    const auto block = std::make_shared<Block>(*this, 0, data.size());
    block->data = data;
    block->arrived = true;
    block->eof = eof;
    cache(file, block);
}

xprt::Buffer Reader::take_whole(File& file) {
    if (file.blocks.empty()) return {};
    const BlockPtr block = file.blocks.begin()->second;
    if (block->offset != 0 || !block->arrived || !block->data || block->data->size() != file.node.stat.size)
        return {};
    uncache(*block);
    Counters& counters = block->reader.fs_.stats.counters;
    counters.read_ahead_bytes_used += block->length;
    counters.bytes_read += block->length;
    return *block->data;
}

void Reader::drop(File& file, uint64_t offset, uint64_t end) {
    auto next = file.blocks.upper_bound(offset);
    if (next != file.blocks.begin()) --next;
    while (next != file.blocks.end() && next->first < end) {
        Block& block = *(next++)->second;
        if (block.offset + block.length > offset) uncache(block);
    }
}

size_t Reader::room() const {
    const size_t budget = fs_.pool.capacity() * 3 / 8;
    return cached_bytes_ < budget && base::now() >= paused_until_ ? budget - cached_bytes_ : 0;
}

void Reader::relieve() {
    paused_until_ = base::now() + 100ms;
    sweep(base::Time::max());
}

bool Reader::sweep(base::Time started_before) {
    while (!by_age_.empty() && by_age_.front().started < started_before) uncache(by_age_.front());
    return !by_age_.empty();
}

}  // namespace nfs
