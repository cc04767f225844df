// Decides what to read ahead. Reads that follow each other form a stream, and get a window that grows
// with it. Large reads all over a file, as faults on a mapping are, bring in the rest of the file once
// they have covered a fair part of it. Anything else is read as asked.

#include <algorithm>
#include <bit>

#include "nfs/fs/file_system.h"

namespace nfs {

namespace {

constexpr size_t kStreamsPerHandle = 16;
constexpr uint64_t kMaxWindow = 16 << 20;
constexpr uint64_t kLargeRead = 64 << 10;
constexpr uint64_t kScatterShare = 32;      // of the file, before the rest is read
constexpr uint64_t kMaxScatterFile = 32;    // times the pool, beyond which too few reads would hit
constexpr unsigned kMaxScatterOnWire = 12;  // leaves the link to the reads that someone waits for

}  // namespace

uint32_t Reader::block_size() const {
    return std::min<size_t>(fs_.rsize, std::bit_floor(fs_.pool.capacity() / 16));
}

void Reader::read_ahead(Handle& handle, uint64_t offset, uint64_t end) {
    auto& streams = handle.streams;
    // The kernel's own read-ahead has several requests out at once, and skips pages that it has.
    auto stream = std::find_if(streams.begin(), streams.end(), [&](const Handle::Stream& known) {
        const uint64_t slack = std::min<uint64_t>(known.length / 4, 2 << 20);
        return offset <= known.next + slack && end + slack > known.next;
    });
    if (stream == streams.end()) {
        if (streams.size() == kStreamsPerHandle) streams.pop_back();
        streams.insert(streams.begin(), {end, end - offset, end});
        if (offset != 0) follow_scatter(handle, offset, end);
        return;
    }
    stream->next = std::max(stream->next, end);
    stream->length += end - offset;
    std::rotate(streams.begin(), stream, stream + 1);
    if (!handle.touched.empty()) {
        follow_scatter(handle, offset, end);
        if (streams.front().length < kMaxWindow / 2) return;  // neighbours by chance
    }
    follow_stream(handle, streams.front());
}

void Reader::follow_stream(Handle& handle, Handle::Stream& stream) {
    // The fuller the cache, the shorter each window, so that many streams all get some.
    const uint64_t window = std::min<uint64_t>({stream.length * 2, kMaxWindow, room() / 2});
    if (stream.length < kLargeRead) return;
    const uint64_t from = std::max(stream.ahead, stream.next);
    const uint64_t unit = std::min<uint64_t>(block_size(), std::bit_floor(window));
    const uint64_t until = unit < kLargeRead ? 0 : (stream.next + window) / unit * unit;
    if (until > from) stream.ahead = fill(handle, from, until);
}

void Reader::follow_scatter(Handle& handle, uint64_t offset, uint64_t end) {
    const uint64_t size = handle.node->stat.size;
    if ((end - offset < kLargeRead && handle.touched.empty()) || size > kMaxScatterFile * fs_.pool.capacity())
        return;
    handle.touched.resize(std::max<size_t>(handle.touched.size(), size / kLargeRead + 1));
    for (uint64_t at = (offset + kLargeRead / 2) / kLargeRead;
         at < (end + kLargeRead / 2) / kLargeRead && at < handle.touched.size(); ++at) {
        handle.touched[at] = true;
    }
    handle.scattered_bytes += end - offset;
    if (handle.scattered_bytes < std::max<uint64_t>(size / kScatterShare, 4 << 20)) return;

    // One pass over the file, as fast as the budget is freed.
    const uint64_t per_block = std::max<uint64_t>(block_size() / kLargeRead, 1);
    while (handle.sweep_offset < size && reads_on_wire_ < kMaxScatterOnWire) {
        const uint64_t first = handle.sweep_offset / kLargeRead;
        uint64_t last = first;
        while (last < handle.touched.size() && last - first < per_block && !handle.touched[last]) ++last;
        const uint64_t until = std::max(last, first + 1) * kLargeRead;
        handle.sweep_offset = last == first ? until : fill(handle, handle.sweep_offset, until);
        if (handle.sweep_offset < until) break;
    }
}

uint64_t Reader::fill(Handle& handle, uint64_t offset, uint64_t end) {
    Node& node = *handle.node;
    File& file = node.file();
    end = std::min(end, node.stat.size);
    while (offset < end) {
        const auto after = file.blocks.upper_bound(offset);
        if (after != file.blocks.begin()) {
            const Block& before = *std::prev(after)->second;
            if (before.offset + before.length > offset) {
                offset = before.offset + before.length;
                continue;
            }
        }
        const uint64_t until =
            std::min({end, offset + block_size(), after == file.blocks.end() ? end : after->first});
        if (fs_.pool.footprint(until - offset) > room()) break;
        if (Writer::pending(node, offset, until).empty()) cache(file, start(handle, offset, until - offset));
        offset = until;
    }
    return offset;
}

}  // namespace nfs
