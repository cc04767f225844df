// Decides what to read ahead. Reads that follow each other form a stream, and get a window that grows
// with it. Large reads all over a file, as faults on a mapping are, bring in the rest of the file once
// they have covered a fair part of it. Anything else is read as asked.

#include <algorithm>
#include <bit>

#include "nfs/io/reader.h"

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
    return std::min<size_t>(use_.mounted.rsize, std::bit_floor(use_.pool.capacity() / 16));
}

void Reader::read_ahead(const Span& span, FileAccess::Pattern& pattern) {
    const uint64_t offset = span.offset, end = span.end;
    auto& streams = pattern.streams;
    // A front end that reads ahead itself has several requests out at once, and skips what it has.
    auto stream = std::find_if(streams.begin(), streams.end(), [&](const FileAccess::Pattern::Stream& known) {
        const uint64_t slack = std::min<uint64_t>(known.length / 4, 2 << 20);
        return offset <= known.next + slack && end + slack > known.next;
    });
    if (stream == streams.end()) {
        if (streams.size() == kStreamsPerHandle) streams.pop_back();
        streams.insert(streams.begin(), {end, end - offset, end});
        if (offset != 0) follow_scatter(span, pattern);
        return;
    }
    stream->next = std::max(stream->next, end);
    stream->length += end - offset;
    std::rotate(streams.begin(), stream, stream + 1);
    if (!pattern.touched.empty()) {
        follow_scatter(span, pattern);
        if (streams.front().length < kMaxWindow / 2) return;  // neighbours by chance
    }
    follow_stream(span, streams.front());
}

void Reader::follow_stream(const Span& span, FileAccess::Pattern::Stream& stream) {
    // The fuller the cache, the shorter each window, so that many streams all get some.
    const uint64_t window = std::min<uint64_t>({stream.length * 2, kMaxWindow, use_.blocks.room() / 2});
    if (stream.length < kLargeRead) return;
    const uint64_t from = std::max(stream.ahead, stream.next);
    const uint64_t unit = std::min<uint64_t>(block_size(), std::bit_floor(window));
    const uint64_t until = unit < kLargeRead ? 0 : (stream.next + window) / unit * unit;
    if (until > from) stream.ahead = fill(span, from, until);
}

void Reader::follow_scatter(const Span& span, FileAccess::Pattern& pattern) {
    const uint64_t offset = span.offset, end = span.end;
    const uint64_t size = span.file.node->stat().size;
    if ((end - offset < kLargeRead && pattern.touched.empty()) ||
        size > kMaxScatterFile * use_.pool.capacity())
        return;
    pattern.touched.resize(std::max<size_t>(pattern.touched.size(), size / kLargeRead + 1));
    for (uint64_t at = (offset + kLargeRead / 2) / kLargeRead;
         at < (end + kLargeRead / 2) / kLargeRead && at < pattern.touched.size(); ++at) {
        pattern.touched[at] = true;
    }
    pattern.scattered_bytes += end - offset;
    if (pattern.scattered_bytes < std::max<uint64_t>(size / kScatterShare, 4 << 20)) return;

    // One pass over the file, as fast as the budget is freed.
    const uint64_t per_block = std::max<uint64_t>(block_size() / kLargeRead, 1);
    while (pattern.sweep_offset < size && use_.blocks.on_wire() < kMaxScatterOnWire) {
        const uint64_t first = pattern.sweep_offset / kLargeRead;
        uint64_t last = first;
        while (last < pattern.touched.size() && last - first < per_block && !pattern.touched[last]) ++last;
        const uint64_t until = std::max(last, first + 1) * kLargeRead;
        pattern.sweep_offset = last == first ? until : fill(span, pattern.sweep_offset, until);
        if (pattern.sweep_offset < until) break;
    }
}

uint64_t Reader::fill(const Span& span, uint64_t offset, uint64_t end) {
    const Node& node = *span.file.node;
    end = std::min(end, node.stat().size);
    while (offset < end) {
        const Blocks::Found found = use_.blocks.find(node, offset);
        if (found.block) {
            offset = found.block->end();
            continue;
        }
        const uint64_t until = std::min({end, offset + block_size(), found.next});
        if (use_.pool.footprint(until - offset) > use_.blocks.room()) break;
        if (use_.writer.pending(node, offset, until).empty())
            use_.blocks.fetch_ahead(span.file, span.caller, offset, until - offset);
        offset = until;
    }
    return offset;
}

}  // namespace nfs
