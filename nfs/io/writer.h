#pragma once

#include "nfs/io/calls.h"
#include "nfs/io/lock_table.h"

namespace nfs {

struct Extent;

// Write-behind. A file's extents reach the server in parallel, except that overlapping and appended ones keep
// their order. Each is kept until it and all before it are stable, so that they can be sent again.
class Writer {
public:
    struct Uses {
        const Config& config;
        const Export& mounted;
        xprt::Pool& pool;
        Monitor& monitor;
        Chores& chores;
        const Events& events;
        Nodes& nodes;
        Calls& calls;
        const LockTable& locks;
    };
    struct Piece {
        uint64_t offset = 0;
        xprt::Buffer data;
    };

    explicit Writer(Uses uses) : use_(uses) {}

    // Makes the file writable. It must be flushed before it is closed.
    void admit(FileAccess& file);
    // Gives the offset. `data` is pool memory, and is kept if it is large or no other can be had. It waits
    // while too much is pending.
    Outcome<uint64_t> write(FileAccess& file, Caller caller, uint64_t offset, xprt::Buffer data,
                            WriteMode mode);
    // Returns when earlier writes have reached the server, so that its attributes show them.
    base::Task<> drain(const Node& node, const Caller& caller);
    // Returns when earlier writes are stable, or have failed.
    base::Task<> flush(const Node& node, const Caller& caller);
    // Also reports a failure. fsync(2) does so once; close(2) does so unless fsync has.
    Outcome<> sync(FileAccess& file, const Caller& caller, bool closing);
    // Starts everything on its way to stable storage.
    void hurry();

    // The end of the furthest byte that is pending; 0 if none is.
    [[nodiscard]] uint64_t pending_end(const Node& node) const;
    // The size of the file once that has arrived.
    [[nodiscard]] uint64_t size_of(const Node& node) const {
        return std::max(node.stat().size, pending_end(node));
    }
    // What is pending within a range, in the order written.
    [[nodiscard]] std::vector<Piece> pending(const Node& node, uint64_t offset, uint64_t end) const;
    // Whether the server has yet to see some of the file's writes.
    [[nodiscard]] bool has_unsent(const Node& node) const;
    [[nodiscard]] size_t dirty_bytes() const { return dirty_bytes_; }
    [[nodiscard]] uint64_t failures() const { return failures_; }

private:
    using QueuePtr = std::shared_ptr<WriteQueue>;
    using ExtentPtr = std::shared_ptr<Extent>;

    [[nodiscard]] WriteQueue* queue_of(const Node& node) const;
    [[nodiscard]] bool merge(FileAccess& file, const Caller& caller, uint64_t offset,
                             const xprt::Buffer& data, WriteMode mode);
    ExtentPtr add(FileAccess& file, const Caller& caller, uint64_t offset, const xprt::Buffer& data,
                  WriteMode mode);
    void recharge(Extent& extent, size_t charge);
    base::Task<> throttle(WriteQueue& queue, const Caller& caller);
    void seal(WriteQueue& queue);
    void push(WriteQueue& queue);
    void watch(WriteQueue& queue);
    void on_timer();
    [[nodiscard]] size_t budget() const { return use_.pool.capacity() * 3 / 8; }

    // write_back.cpp
    base::Task<> send(QueuePtr queue, ExtentPtr extent);
    Outcome<> write_out(WriteQueue& queue, Extent& extent);
    base::Task<> commit(QueuePtr queue);
    base::Task<> rewrite(WriteQueue& queue, uint64_t first_serial);
    void note_failure(WriteQueue& queue, Extent& extent, const base::Error& error);
    void advance(WriteQueue& queue);

    Uses use_;
    std::unordered_map<const Node*, WriteQueue*> queues_;
    AutoList<AutoUnlink> idle_;  // of WriteQueues
    size_t dirty_bytes_ = 0;
    uint64_t failures_ = 0;
    base::Condition freed_;
    base::Timer timer_;
};

}  // namespace nfs
