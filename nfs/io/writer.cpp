// Taking writes in, and waiting for them. write_back.cpp sends them.

#include "nfs/io/writer.h"

#include <sys/stat.h>

#include <cstring>

#include "nfs/io/write_queue.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr size_t kKeepWithoutCopy = 512 << 10;
constexpr size_t kMaxUnwrittenBytes = 16 << 20;  // a file; it covers the bandwidth-delay product
constexpr size_t kMaxUnwrittenExtents = 128;
constexpr size_t kMaxExtents = 1024;
constexpr base::Duration kSealAfter = 500ms;  // at most, since no front end hears of sync(2)
constexpr base::Duration kCommitAfter = 3s;

}  // namespace

WriteQueue* Writer::queue_of(const Node& node) const {
    const auto found = queues_.find(&node);
    return found == queues_.end() ? nullptr : found->second;
}

void Writer::admit(FileAccess& file) {
    WriteQueue* known = queue_of(*file.node);
    const QueuePtr queue =
        known != nullptr ? known->shared_from_this() : std::make_shared<WriteQueue>(queues_, file.node);
    file.writes = {queue, queue->failures, queue->failures};
}

Outcome<uint64_t> Writer::write(FileAccess& file, Caller caller, uint64_t offset, xprt::Buffer data,
                                WriteMode mode) {
    if (!file.writable()) co_return base::fail(EBADF);
    Node& node = *file.node;
    WriteQueue& queue = *file.writes.queue;
    if (mode.append && queue.unwritten == 0 && !use_.nodes.fresh(node, base::now())) {
        const base::Result<> known = co_await use_.calls.refresh(node, caller);
        if (!known) co_return base::fail(known);
    }
    const std::shared_ptr<Lock> lock = use_.locks.covering(file, caller, offset, data.size());
    if (lock && lock->health == State::Health::lost) co_return base::fail(EIO);
    if (std::exchange(file.writes.seen_by_write, queue.failures) != queue.failures)
        co_return tl::unexpected(queue.failure);
    if (mode.append) offset = size_of(node);
    const uint64_t end = offset + data.size();
    if (end > use_.mounted.info.max_file_size) co_return base::fail(EFBIG);

    // The server clears the set-id bits, and every cache must hear of that before anyone runs the file.
    const bool set_id = (node.stat().mode & S_ISUID) != 0 || (~node.stat().mode & (S_ISGID | S_IXGRP)) == 0;
    mode.stable |= use_.config.sync || set_id;
    use_.monitor.counters.bytes_written += data.size();
    if (mode.direct) use_.monitor.counters.direct_bytes_written += data.size();

    std::vector<ExtentPtr> awaited;
    for (size_t done = 0; done < data.size();) {
        const xprt::Buffer piece = data.slice(done, std::min<size_t>(data.size() - done, use_.mounted.wsize));
        if (mode.stable) {
            awaited.push_back(add(file, caller, offset + done, piece, mode));
        } else if (!merge(file, caller, offset + done, piece, mode)) {
            add(file, caller, offset + done, piece, mode);
        }
        done += piece.size();
    }
    data = {};
    watch(queue);
    use_.events.data_changed(node, Events::made_by(caller), offset, end);

    if (mode.stable) {
        co_await flush(node, caller);
    } else {
        co_await throttle(queue, caller);
    }
    if (set_id) use_.nodes.expire(node, {.own = true});
    co_await use_.events.data_dropped(node, caller);
    for (const ExtentPtr& extent : awaited) {
        if (!extent->outcome) co_return base::fail(extent->outcome);
    }
    co_return offset;
}

// Adds a write to the extent that is filling, if it touches that and fits.
bool Writer::merge(FileAccess& file, const Caller& caller, uint64_t offset, const xprt::Buffer& data,
                   WriteMode mode) {
    WriteQueue& queue = *file.writes.queue;
    if (queue.extents.empty() || data.size() >= kKeepWithoutCopy) return false;
    Extent& last = *queue.extents.back();
    if (last.stage != Extent::Stage::filling || last.writer.identity != file.opener.identity ||
        last.state.lock != use_.locks.covering(file, caller, offset, data.size()) || offset < last.offset ||
        offset > last.end()) {
        return false;
    }
    const uint32_t wsize = use_.mounted.wsize;
    const size_t size = std::max<size_t>(last.size, offset + data.size() - last.offset);
    if (size > wsize) return false;
    if (size > last.buffer.size()) {
        // Room to spare saves copies, but with many files being written it would use up the budget.
        const size_t room = std::bit_ceil(dirty_bytes_ < budget() / 8 ? size * 4 : size);
        const xprt::Buffer larger = use_.pool.try_acquire(std::min<size_t>(room, wsize));
        if (larger.empty()) return false;
        std::memcpy(larger.data(), last.buffer.data(), last.size);
        last.buffer = larger;
        recharge(last, use_.pool.footprint(larger.size()));
    }
    std::memcpy(last.buffer.data() + (offset - last.offset), data.data(), data.size());
    last.appended |= mode.append;
    queue.unwritten_bytes += size - std::exchange(last.size, size);
    if (size == wsize) seal(queue);
    return true;
}

ExtentPtr Writer::add(FileAccess& file, const Caller& caller, uint64_t offset, const xprt::Buffer& data,
                      WriteMode mode) {
    WriteQueue& queue = *file.writes.queue;
    const uint32_t wsize = use_.mounted.wsize;
    const bool first = queue.extents.empty();
    const bool streaming = !first && queue.extents.back()->end() == offset &&
                           queue.extents.back()->size >= wsize / 2 && !mode.stable;
    seal(queue);

    auto extent = std::make_shared<Extent>();
    if (data.size() < kKeepWithoutCopy) {
        const size_t room = streaming ? wsize : std::max<size_t>(std::bit_ceil(data.size()), 4096);
        extent->buffer = use_.pool.try_acquire(room);
    }
    const bool copied = !extent->buffer.empty();
    if (copied) {
        std::memcpy(extent->buffer.data(), data.data(), data.size());
    } else {
        extent->buffer = data;
    }
    recharge(*extent, copied ? use_.pool.footprint(extent->buffer.size()) : use_.pool.largest());
    extent->serial = ++queue.last_serial;
    extent->offset = offset;
    extent->size = data.size();
    extent->appended = mode.append;
    extent->awaited = mode.stable;
    if (mode.stable) extent->stability = Stability::file_sync;
    extent->created = base::now();
    extent->state = {file.open, use_.locks.covering(file, caller, offset, data.size())};
    extent->writer = caller;
    queue.extents.push_back(extent);
    ++queue.unwritten;
    queue.unwritten_bytes += extent->size;
    // A file's first extent waits in any case: if it is also the last, one stable WRITE does it all.
    const bool full = !copied || extent->size == wsize;
    if (mode.stable || (full && (!first || extent->size < kKeepWithoutCopy))) seal(queue);
    return extent;
}

void Writer::recharge(Extent& extent, size_t charge) {
    dirty_bytes_ += charge - std::exchange(extent.charge, charge);
}

base::Task<> Writer::throttle(WriteQueue& queue, const Caller& caller) {
    if (queue.extents.size() >= kMaxExtents / 2 && queue.commit_wanted < queue.extents.front()->serial)
        push(queue);
    while (queue.unwritten_bytes > kMaxUnwrittenBytes || queue.unwritten > kMaxUnwrittenExtents ||
           queue.extents.size() > kMaxExtents) {
        co_await use_.monitor.wait(queue.progress, caller, Reason::writes);
    }
    if (dirty_bytes_ <= budget()) co_return;
    while (dirty_bytes_ > budget()) {
        hurry();
        co_await use_.monitor.wait(freed_, caller, Reason::buffers);
    }
    freed_.notify_one();
}

void Writer::seal(WriteQueue& queue) {
    if (queue.extents.empty() || queue.extents.back()->stage != Extent::Stage::filling) return;
    queue.extents.back()->stage = Extent::Stage::queued;
    use_.chores.spawn(send(queue.shared_from_this(), queue.extents.back()));
}

// Starts all of a file's extents on their way to stable storage.
void Writer::push(WriteQueue& queue) {
    queue.unlink();
    queue.commit_wanted = queue.last_serial;
    if (queue.extents.size() == 1 && queue.extents.back()->stage == Extent::Stage::filling) {
        queue.extents.back()->stability = Stability::file_sync;
    }
    seal(queue);
    advance(queue);
}

void Writer::hurry() {
    while (!idle_.empty()) push(static_cast<WriteQueue&>(idle_.front()));
}

// An open file keeps the queue alive meanwhile, and is flushed before it is closed.
void Writer::watch(WriteQueue& queue) {
    if (!queue.is_linked()) idle_.push_back(queue);
    if (!timer_.pending()) timer_.start(kSealAfter, [this] { on_timer(); });
}

void Writer::on_timer() {
    const base::Time now = base::now();
    std::vector<QueuePtr> queues;
    for (AutoUnlink& listed : idle_) queues.push_back(static_cast<WriteQueue&>(listed).shared_from_this());
    for (const QueuePtr& queue : queues) {
        if (queue->extents.empty() || now - queue->extents.front()->created > kCommitAfter) {
            push(*queue);
        } else {
            seal(*queue);
        }
    }
    if (!idle_.empty()) timer_.start(kSealAfter, [this] { on_timer(); });
}

base::Task<> Writer::drain(const Node& node, const Caller& caller) {
    if (!has_unsent(node)) co_return;
    const QueuePtr queue = queue_of(node)->shared_from_this();
    seal(*queue);
    const auto waiting = [serial = queue->last_serial](const ExtentPtr& extent) {
        return extent->serial <= serial && !extent->written();
    };
    while (std::any_of(queue->extents.begin(), queue->extents.end(), waiting))
        co_await use_.monitor.wait(queue->progress, caller, Reason::writes);
}

base::Task<> Writer::flush(const Node& node, const Caller& caller) {
    WriteQueue* found = queue_of(node);
    if (found == nullptr) co_return;
    const QueuePtr queue = found->shared_from_this();
    const uint64_t serial = queue->last_serial;
    push(*queue);
    while (!queue->extents.empty() && queue->extents.front()->serial <= serial)
        co_await use_.monitor.wait(queue->progress, caller, Reason::writes);
}

Outcome<> Writer::sync(FileAccess& file, const Caller& caller, bool closing) {
    co_await flush(*file.node, caller);
    FileAccess::Writes& writes = file.writes;
    if (!writes.queue || writes.seen_by_sync == writes.queue->failures) co_return base::Result<>{};
    if (!closing) writes.seen_by_sync = writes.seen_by_write = writes.queue->failures;
    co_return tl::unexpected(writes.queue->failure);
}

bool Writer::has_unsent(const Node& node) const {
    const WriteQueue* queue = queue_of(node);
    return queue != nullptr && queue->unwritten > 0;
}

uint64_t Writer::pending_end(const Node& node) const {
    uint64_t end = 0;
    if (const WriteQueue* queue = queue_of(node)) {
        for (const ExtentPtr& extent : queue->extents) {
            if (extent->outcome) end = std::max(end, extent->end());
        }
    }
    return end;
}

std::vector<Writer::Piece> Writer::pending(const Node& node, uint64_t offset, uint64_t end) const {
    std::vector<Piece> pieces;
    if (const WriteQueue* queue = queue_of(node)) {
        for (const ExtentPtr& extent : queue->extents) {
            const uint64_t from = std::max(offset, extent->offset);
            const uint64_t until = std::min(end, extent->end());
            if (from < until && extent->outcome)
                pieces.push_back({from, extent->buffer.slice(from - extent->offset, until - from)});
        }
    }
    return pieces;
}

}  // namespace nfs
