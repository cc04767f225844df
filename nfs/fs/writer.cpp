// Taking writes in, and waiting for them. write_back.cpp sends them.

#include "nfs/fs/writer.h"

#include <sys/stat.h>

#include <cstring>

#include "nfs/fs/file_system.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr size_t kKeepWithoutCopy = 512 << 10;
constexpr size_t kMaxUnwrittenBytes = 16 << 20;  // a file; it covers the bandwidth-delay product
constexpr size_t kMaxUnwrittenExtents = 128;
constexpr size_t kMaxExtents = 1024;
constexpr base::Duration kSealAfter = 500ms;  // at most; sync(2) never reaches a FUSE daemon
constexpr base::Duration kCommitAfter = 3s;

}  // namespace

size_t Writer::budget() const {
    return fs_.pool.capacity() * 3 / 8;
}

base::Task<base::Result<>> Writer::write(Handle& handle, uint64_t offset, xprt::Buffer data, Mode mode) {
    const NodePtr node = handle.node;
    File& file = node->file();
    if (!file.writes) file.writes = std::make_unique<WriteQueue>();
    WriteQueue& queue = *file.writes;
    const std::shared_ptr<Lock> lock = Locker::covering(handle);
    if (lock && lock->health == State::Health::lost) co_return base::fail(EIO);
    if (std::exchange(handle.failures_seen_by_write, queue.failures) != queue.failures) {
        co_return tl::unexpected(queue.failure);
    }
    const uint64_t end = offset + data.size();
    if (end > fs_.info.max_file_size) co_return base::fail(EFBIG);

    // The server clears the set-id bits, and the kernel must hear of that before anyone runs the file.
    const bool set_id = (node->stat.mode & S_ISUID) != 0 || (~node->stat.mode & (S_ISGID | S_IXGRP)) == 0;
    mode.stable |= fs_.config.sync || set_id;
    Reader::drop(file, offset, end);
    node->modified = base::now();
    queue.end = std::max(queue.end, end);
    fs_.stats.counters.bytes_written += data.size();
    if (mode.direct) fs_.stats.counters.direct_bytes_written += data.size();

    std::vector<ExtentPtr> added;
    for (size_t done = 0; done < data.size();) {
        const xprt::Buffer piece = data.slice(done, std::min<size_t>(data.size() - done, fs_.wsize));
        if (mode.stable || !merge(handle, offset + done, piece)) {
            added.push_back(append(handle, offset + done, piece, mode));
        }
        done += piece.size();
    }
    data = {};
    watch(file);
    if (!mode.stable) {
        added.clear();
        co_await throttle(node);
        co_return base::Result<>{};
    }
    co_await flush(node);
    if (set_id) Nodes::expire(*node);
    for (const ExtentPtr& extent : added) {
        if (!extent->outcome) co_return extent->outcome;
    }
    co_return base::Result<>{};
}

// Adds a write to the extent that is filling, if it touches that and fits.
bool Writer::merge(Handle& handle, uint64_t offset, const xprt::Buffer& data) {
    Node& node = *handle.node;
    WriteQueue& queue = *node.writes();
    if (queue.extents.empty() || data.size() >= kKeepWithoutCopy) return false;
    Extent& last = *queue.extents.back();
    if (last.stage != Extent::Stage::filling || last.open != handle.open ||
        last.lock != Locker::covering(handle) || offset < last.offset || offset > last.end()) {
        return false;
    }
    const size_t size = std::max<size_t>(last.size, offset + data.size() - last.offset);
    if (size > fs_.wsize) return false;
    if (size > last.buffer.size()) {
        // Room to spare saves copies, but with many files being written it would use up the budget.
        const size_t room = std::bit_ceil(dirty_bytes_ < budget() / 8 ? size * 4 : size);
        const xprt::Buffer larger = fs_.pool.try_acquire(std::min<size_t>(room, fs_.wsize));
        if (larger.empty()) return false;
        std::memcpy(larger.data(), last.buffer.data(), last.size);
        last.buffer = larger;
        recharge(last, fs_.pool.footprint(larger.size()));
    }
    std::memcpy(last.buffer.data() + (offset - last.offset), data.data(), data.size());
    queue.unwritten_bytes += size - std::exchange(last.size, size);
    if (size == fs_.wsize) seal(node);
    return true;
}

Writer::ExtentPtr Writer::append(Handle& handle, uint64_t offset, const xprt::Buffer& data, Mode mode) {
    Node& node = *handle.node;
    WriteQueue& queue = *node.writes();
    const Extent* last = queue.extents.empty() ? nullptr : queue.extents.back().get();
    const bool streaming =
        last != nullptr && last->end() == offset && last->size >= fs_.wsize / 2 && !mode.stable;
    seal(node);

    auto extent = std::make_shared<Extent>();
    if (data.size() < kKeepWithoutCopy) {
        const size_t room = streaming ? fs_.wsize : std::max<size_t>(std::bit_ceil(data.size()), 4096);
        extent->buffer = fs_.pool.try_acquire(room);
    }
    const bool copied = !extent->buffer.empty();
    if (copied) {
        std::memcpy(extent->buffer.data(), data.data(), data.size());
    } else {
        extent->buffer = data;
    }
    recharge(*extent, copied ? fs_.pool.footprint(extent->buffer.size()) : fs_.pool.largest());
    extent->serial = ++queue.last_serial;
    extent->offset = offset;
    extent->size = data.size();
    extent->awaited = mode.stable;
    if (mode.stable) extent->stability = Stability::file_sync;
    extent->created = node.modified;
    extent->open = handle.open;
    extent->lock = Locker::covering(handle);
    extent->credentials = handle.opener.credentials;
    queue.extents.push_back(extent);
    ++queue.unwritten;
    queue.unwritten_bytes += extent->size;
    // A file's first extent waits in any case: if it is also the last, one stable WRITE does it all.
    const bool full = !copied || extent->size == fs_.wsize;
    if (mode.stable || (full && (last != nullptr || extent->size < kKeepWithoutCopy))) {
        seal(node);
    }
    return extent;
}

void Writer::recharge(Extent& extent, size_t charge) {
    dirty_bytes_ += charge - std::exchange(extent.charge, charge);
}

base::Task<> Writer::throttle(NodePtr node) {
    WriteQueue& queue = *node->writes();
    if (queue.extents.size() >= kMaxExtents / 2 && queue.commit_wanted < queue.extents.front()->serial)
        push(*node);
    while (queue.unwritten_bytes > kMaxUnwrittenBytes || queue.unwritten > kMaxUnwrittenExtents ||
           queue.extents.size() > kMaxExtents) {
        co_await queue.progress.wait();
    }
    if (dirty_bytes_ <= budget()) co_return;
    while (dirty_bytes_ > budget()) {
        hurry();
        co_await freed_.wait();
    }
    freed_.notify_one();
}

void Writer::seal(Node& node) {
    WriteQueue& queue = *node.writes();
    if (queue.extents.empty() || queue.extents.back()->stage != Extent::Stage::filling) return;
    queue.extents.back()->stage = Extent::Stage::queued;
    fs_.tasks.spawn(send(node.shared_from_this(), queue.extents.back()));
}

// Starts all of a file's extents on their way to stable storage.
void Writer::push(Node& node) {
    WriteQueue& queue = *node.writes();
    node.file().Hook<Dirty>::unlink();
    queue.commit_wanted = queue.last_serial;
    if (queue.extents.size() == 1 && queue.extents.back()->stage == Extent::Stage::filling) {
        queue.extents.back()->stability = Stability::file_sync;
    }
    seal(node);
    advance(node);
}

void Writer::hurry() {
    while (!idle_.empty()) {
        const NodePtr node = idle_.front().node.shared_from_this();
        push(*node);
    }
}

// An open handle keeps the node alive meanwhile, and its release flushes.
void Writer::watch(File& file) {
    if (!file.Hook<Dirty>::is_linked()) idle_.push_back(file);
    if (!timer_.pending()) timer_.start(kSealAfter, [this] { on_timer(); });
}

void Writer::on_timer() {
    const base::Time now = base::now();
    std::vector<NodePtr> nodes;
    for (File& file : idle_) nodes.push_back(file.node.shared_from_this());
    for (const NodePtr& node : nodes) {
        const auto& extents = node->writes()->extents;
        if (extents.empty() || now - extents.front()->created > kCommitAfter) {
            push(*node);
        } else {
            seal(*node);
        }
    }
    if (!idle_.empty()) timer_.start(kSealAfter, [this] { on_timer(); });
}

base::Task<> Writer::drain(NodePtr node) {
    WriteQueue* queue = node->writes();
    if (queue == nullptr || queue->unwritten == 0) co_return;
    seal(*node);
    const auto waiting = [serial = queue->last_serial](const ExtentPtr& extent) {
        return extent->serial <= serial && !extent->written();
    };
    while (std::any_of(queue->extents.begin(), queue->extents.end(), waiting))
        co_await queue->progress.wait();
}

base::Task<> Writer::flush(NodePtr node) {
    WriteQueue* queue = node->writes();
    if (queue == nullptr) co_return;
    const uint64_t serial = queue->last_serial;
    push(*node);
    while (!queue->extents.empty() && queue->extents.front()->serial <= serial)
        co_await queue->progress.wait();
}

base::Task<base::Result<>> Writer::sync(Handle& handle, bool closing) {
    co_await flush(handle.node);
    const WriteQueue* queue = handle.node->writes();
    if (queue == nullptr || handle.failures_seen_by_sync == queue->failures) co_return base::Result<>{};
    if (!closing) handle.failures_seen_by_sync = handle.failures_seen_by_write = queue->failures;
    co_return tl::unexpected(queue->failure);
}

base::Task<> Writer::flush_all() {
    while (dirty_bytes_ > 0) {
        hurry();
        co_await freed_.wait_for(100ms);
    }
}

std::vector<Writer::Piece> Writer::pending(const Node& node, uint64_t offset, uint64_t end) {
    std::vector<Piece> pieces;
    if (node.writes() == nullptr) return pieces;
    for (const ExtentPtr& extent : node.writes()->extents) {
        const uint64_t from = std::max(offset, extent->offset);
        const uint64_t until = std::min(end, extent->end());
        if (from < until && extent->outcome)
            pieces.push_back({from, extent->buffer.slice(from - extent->offset, until - from)});
    }
    return pieces;
}

}  // namespace nfs
