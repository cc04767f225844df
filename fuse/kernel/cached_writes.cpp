// Writes that go through the page cache, and the reads that fill it.
//
// The kernel copies a write into its pages, unlocks them, and only then sends the WRITE. If they are dropped
// and read again in between, they lack the write's bytes, and nothing else would ever put those in. So a READ
// that a WRITE has crossed is made again, and pages that may have been filled too early go before the WRITE
// is answered.

#include <unistd.h>

#include "fuse/kernel/caches.h"

namespace fuse {

namespace {

uint64_t page_of(uint64_t offset) {
    return offset - offset % static_cast<uint64_t>(getpagesize());
}

}  // namespace

nfs::Outcome<std::vector<xprt::Buffer>> Caches::read_pages(const nfs::Node& node, nfs::OpenFile& file,
                                                           const nfs::Caller& caller, uint64_t offset,
                                                           size_t size, bool direct) {
    const Inode* before = find(node);
    const std::shared_ptr<Writing> writing = before != nullptr ? before->writing : nullptr;
    Filling filling;
    filling.range = {offset, offset + size};
    if (writing) writing->fillings.push_back(filling);
    base::Result<std::vector<xprt::Buffer>> data;
    do {
        data->clear();  // the write may be waiting for buffers
        while (writing && writing->arrived.overlaps(filling.range)) co_await writing->taken.wait();
        filling.crossed = false;
        data = co_await volume_.read(file, caller, offset, size, direct);
        if (!data) co_return data;
    } while (filling.crossed);

    if (writing && writing->dropped) writing->refilled.add(filling.range);
    uint64_t end = offset;
    for (const xprt::Buffer& piece : *data) end += piece.size();
    if (Inode* inode = find(node)) {
        inode->read_end = std::max(inode->read_end, end);
        if (end < offset + size) inode->least_size = std::min(inode->least_size, end);
    }
    co_return data;
}

void Caches::begin(const nfs::Node& node, SizeQuery& query) {
    if (const Inode* inode = find(node); inode != nullptr && inode->writing)
        inode->writing->queries.push_back(query);
}

bool Caches::may_lag(const nfs::Node& node, pid_t thread) {
    constexpr std::chrono::milliseconds kWakingTime{100};
    Inode* inode = find(node);
    if (inode == nullptr || inode->opens == 0 || inode->is_directory) return false;
    Writing* writing = inode->writing.get();
    if (writing != nullptr && writing->thread != thread && writing->answered + kWakingTime > base::now()) {
        inode->least_size = std::min(inode->least_size, writing->size_before);
        writing->answered = {};
    }
    return inode->least_size < volume_.describe(node).stat.size;
}

nfs::Outcome<uint64_t> Caches::write_pages(const nfs::Node& node, nfs::OpenFile& file,
                                           const nfs::Caller& caller, pid_t thread, uint64_t offset,
                                           xprt::Buffer data, nfs::WriteMode mode) {
    const std::shared_ptr<Writing> writing = find(node)->writing;
    const ByteRange range{offset, offset + data.size()};
    for (Filling& filling : writing->fillings) filling.crossed |= filling.range.overlaps(range);
    const uint64_t size = volume_.describe(node).stat.size;
    for (SizeQuery& query : writing->queries) {
        if (range.end > size) query.at_most = std::min(query.at_most, size);
    }
    const ByteRange refilled = std::exchange(writing->refilled, {});
    writing->arrived = range;
    writing->answered = {};
    const base::Result<uint64_t> written =
        co_await volume_.write(file, caller, offset, std::move(data), mode);
    writing->arrived = {};
    writing->taken.notify_all();
    const Inode* inode = find(node);
    if (!written || inode == nullptr) co_return written;

    // The kernel puts an append at the size that it remembers, and the file may end elsewhere.
    const bool misplaced = *written != offset;
    // A last page that the write fills in part is invalid unless it had been read. It is then locked until
    // the answer, so it need not be dropped, and cannot be.
    const uint64_t last = page_of(range.end - 1);
    const bool had_been_read = offset > last && (inode->read_end > last || is_dropping_pages(node));
    const bool filled = offset <= last && page_of(range.end) == range.end;
    const ByteRange valid{offset,
                          filled || had_been_read || refilled.overlaps({last, range.end}) ? range.end : last};
    if ((refilled.overlaps(range) || misplaced) && valid.first < valid.end)
        co_await notifier_.try_dropping_pages(inode->id, valid);
    writing->thread = thread;
    writing->size_before = size;
    writing->answered = base::now();
    writing->dropped = !has_current_pages(node);
    if (misplaced) distrust(node);
    co_return written;
}

}  // namespace fuse
