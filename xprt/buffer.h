#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "base/loop.h"
#include "base/result.h"

namespace xprt {

class Domain;
class Regbuf;

// A counted view of memory that usually comes from a Pool. The memory goes back when the last view
// of it is dropped, which must happen on the loop's thread.
class Buffer {
public:
    Buffer() = default;
    Buffer(std::shared_ptr<void> owner, std::span<uint8_t> bytes, Regbuf* regbuf)
        : owner_(std::move(owner)), bytes_(bytes), regbuf_(regbuf) {}
    // Zero-filled memory outside any pool. It cannot be a call's payload.
    static Buffer on_heap(size_t size);

    [[nodiscard]] uint8_t* data() const { return bytes_.data(); }
    [[nodiscard]] size_t size() const { return bytes_.size(); }
    [[nodiscard]] bool empty() const { return bytes_.empty(); }
    [[nodiscard]] std::span<uint8_t> bytes() const { return bytes_; }
    [[nodiscard]] Regbuf* regbuf() const { return regbuf_; }
    [[nodiscard]] Buffer slice(size_t offset, size_t size) const {
        return {owner_, bytes_.subspan(offset, size), regbuf_};
    }

private:
    std::shared_ptr<void> owner_;
    std::span<uint8_t> bytes_;
    Regbuf* regbuf_ = nullptr;
};

struct PoolLimits {
    size_t capacity = size_t{256} << 20;
    size_t largest = (size_t{1} << 20) + 8192;  // the biggest buffer, and the size of each regbuf
};

// Payload memory, shared by every connection of a mount. It grows a regbuf at a time up to its
// capacity, and carves each into page-aligned buffers of one power-of-two size, or hands it out whole.
// A regbuf that goes unused for some seconds is freed.
// Buffers hold whatever their last user left. The pool outlives them, and its connections.
class Pool {
public:
    explicit Pool(PoolLimits limits);
    ~Pool();

    // Empty if that would mean waiting, or overtaking someone who waits.
    [[nodiscard]] Buffer try_acquire(size_t size);
    // Waits its turn. Empty only if `size` exceeds largest(), or after abort() or cancel(owner).
    base::Task<Buffer> acquire(size_t size, const void* owner = nullptr);
    // Ends the present waits of `owner`.
    void cancel(const void* owner);
    // Ends every wait, now and later.
    void abort();

    // Called when acquire() is about to wait, so that caches let go and dirty data starts moving.
    // Called again every so often while the wait lasts.
    void on_pressure(std::function<void()> relieve);

    // The memory that a buffer of `size` bytes takes.
    [[nodiscard]] size_t footprint(size_t size) const;
    [[nodiscard]] size_t largest() const;
    [[nodiscard]] size_t capacity() const;
    [[nodiscard]] size_t allocated() const;
    [[nodiscard]] size_t in_use() const;

    // For transports. The memory stays on its NUMA node while an attached domain is there, and otherwise
    // follows the oldest one that has a node.
    void attach(Domain& domain);
    void detach(Domain& domain);
    // Makes room under the memlock limit by deregistering one regbuf that no call is using, if there is one.
    bool shed_registration();
    [[nodiscard]] bool has_busy_registration() const;

private:
    struct Impl;
    std::unique_ptr<Impl> impl_;
};

// Shrinks `wanted` so that the pool and `connections` RDMA connections fit RLIMIT_MEMLOCK. Fails, saying
// how to raise the limit, if fewer than four of the largest buffers would remain.
[[nodiscard]] base::Result<PoolLimits> fit_memlock(PoolLimits wanted, unsigned connections);

}  // namespace xprt
