#include "nfs/io/reader.h"

#include <cstring>

namespace nfs {

namespace {

// A lone large read is split, so that several connections and server threads share it.
constexpr uint64_t kSplitSize = 256 << 10;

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

// A piece keeps all the memory of its extent, which the READ that it waits for may need.
std::vector<Writer::Piece> out_of_pool(std::vector<Writer::Piece> writes) {
    for (Writer::Piece& write : writes) {
        const xprt::Buffer pooled = std::exchange(write.data, xprt::Buffer::on_heap(write.data.size()));
        std::memcpy(write.data.data(), pooled.data(), pooled.size());
    }
    return writes;
}

}  // namespace

// The file may have been written beyond the end that a block found when it was read ahead.
bool Reader::Span::ends_with(const Block& block) const {
    return block.arrived && block.eof &&
           (block.charge == 0 || block.offset + block.data->size() >= file_size);
}

Outcome<Reader::Data> Reader::read(FileAccess& file, Caller caller, uint64_t offset, size_t size,
                                   bool direct) {
    // A read holds some buffers while it waits for others, so those in progress must fit the pool together.
    while (demand_bytes_ > 0 && demand_bytes_ + size > use_.pool.capacity() / 8)
        co_await use_.monitor.wait(demand_done_, caller, Reason::buffers);
    demand_done_.notify_one();
    const std::shared_ptr<Lock> lock = use_.locks.covering(file, caller, offset, size);
    if (lock && lock->health == State::Health::lost) co_return base::fail(EIO);

    // Both come from the same extents at the same moment, so every pending piece lies before `pending_end`.
    const Node& node = *file.node;
    const uint64_t pending_end = use_.writer.pending_end(node);
    const std::vector<Writer::Piece> writes = out_of_pool(use_.writer.pending(node, offset, offset + size));
    const Span span{file, caller, offset, offset + size, std::max(node.stat().size, pending_end)};
    demand_bytes_ += size;
    std::vector<BlockPtr> blocks = cover(span, direct);
    if (!direct) read_ahead(span, file.pattern);
    base::Result<Data> data = co_await gather(span, std::move(blocks));
    demand_bytes_ -= size;
    demand_done_.notify_one();
    if (!data) co_return data;

    size_t got = 0;
    for (const xprt::Buffer& piece : *data) got += piece.size();
    const size_t length = std::max(offset + got, std::min(pending_end, span.end)) - offset;
    if (!writes.empty() || length > got) data = overlay(*data, offset, length, writes);
    use_.monitor.counters.bytes_read += length;
    if (direct) use_.monitor.counters.direct_bytes_read += length;
    co_return data;
}

// Blocks, in order, that span the range: those that were read ahead, and new ones for the gaps.
std::vector<BlockPtr> Reader::cover(const Span& span, bool direct) {
    const uint32_t rsize = use_.mounted.rsize;
    const uint64_t step = use_.blocks.on_wire() == 0 ? std::min<uint64_t>(kSplitSize, rsize) : rsize;
    std::vector<BlockPtr> blocks;
    for (uint64_t offset = span.offset; offset < span.end; offset = blocks.back()->end()) {
        Blocks::Found found = direct ? Blocks::Found{} : use_.blocks.find(*span.file.node, offset);
        if (!found.block) {
            // Past the known end there is probably nothing, and one READ can say so.
            const uint64_t most = offset + step >= span.file.node->stat().size ? rsize : step;
            const uint64_t length = std::min(std::min(span.end, found.next) - offset, most);
            found.block = use_.blocks.fetch(span.file, span.caller, offset, length);
        }
        blocks.push_back(std::move(found.block));
        if (span.ends_with(*blocks.back())) break;
    }
    return blocks;
}

Outcome<Reader::Data> Reader::gather(const Span& span, std::vector<BlockPtr> blocks) {
    Data data;
    uint64_t offset = span.offset;
    for (BlockPtr block : blocks) {
        const uint64_t block_end = std::min(span.end, block->end());
        while (offset < block_end) {
            while (!block->arrived) co_await use_.monitor.wait(block->arrival, span.caller, Reason::server);
            if (!block->data && block->charge == 0) co_return base::fail(block->data);
            const uint64_t data_end = block->offset + (block->data ? block->data->size() : 0);
            if (offset < data_end) {
                data.push_back(use_.blocks.serve(*block, offset, std::min(block_end, data_end) - offset));
                offset += data.back().size();
            } else {
                use_.blocks.drop(*block);
            }
            if (offset >= data_end && span.ends_with(*block)) co_return data;
            // The server sent less than it was asked for, or read-ahead failed, perhaps for another user.
            if (offset < block_end)
                block = use_.blocks.fetch(span.file, span.caller, offset, block_end - offset);
        }
    }
    co_return data;
}

xprt::Buffer Reader::take_whole(const Node& node) {
    const BlockPtr block = use_.blocks.find(node, 0).block;
    if (!block || !block->arrived || !block->data || block->data->size() != use_.writer.size_of(node))
        return {};
    use_.monitor.counters.bytes_read += block->data->size();
    return use_.blocks.serve(*block, 0, block->data->size());
}

}  // namespace nfs
