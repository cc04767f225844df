#pragma once

#include "base/task_group.h"
#include "fuse/kernel/libfuse.h"
#include "xprt/buffer.h"

namespace fuse {

// Reads requests from /dev/fuse into pool memory, so that the server can pull a WRITE from where it landed.
// While the pool is empty, requests wait in the kernel. If it stays empty they are read into other memory, up
// to a limit, since a killed writer cannot exit until the FLUSH that it queues behind them has been answered.
class Channel final : base::Poller {
public:
    // `copiers` is null, or `copy_threads` threads that take over the reading while large WRITEs arrive.
    Channel(fuse_session* session, xprt::Pool& pool, base::Workers* copiers, unsigned copy_threads);
    ~Channel() override;

    // A view of bytes of the request being handled, which keeps them.
    [[nodiscard]] xprt::Buffer keep(const char* bytes, size_t size);
    // What keep() gave, in pool memory. Empty if the pool's waits for `owner` are cancelled.
    base::Task<xprt::Buffer> in_pool(xprt::Buffer kept, const void* owner);

    // From now on every request is answered with ENOTCONN.
    void refuse();
    // Returns when nothing here uses the pool or the session. Call refuse() first.
    base::Task<> join() { return tasks_.join(); }

    [[nodiscard]] bool gone() const { return gone_; }  // unmounted or aborted
    base::Condition changed;

private:
    using Storage = std::shared_ptr<xprt::Buffer>;

    bool poll() override;
    bool arm() override;
    [[nodiscard]] bool has_room() const;
    [[nodiscard]] bool read_one();
    void use_heap();
    // Handles what read(2) gave. True if it was a large WRITE.
    bool dispatch(const Storage& storage, ssize_t size, int error);
    base::Task<> replenish();
    base::Task<> read_on_copier();

    fuse_session* session_;
    int fd_;
    xprt::Pool& pool_;
    base::Workers* copiers_;
    unsigned copy_threads_;
    unsigned copying_ = 0;
    base::Watch watch_;
    Storage storage_;                    // for the next request; null while the pool is awaited
    const Storage* handling_ = nullptr;  // that of the request being handled
    base::Timer starved_;
    size_t overflow_ = 0;  // bytes of WRITEs that are waiting for pool memory
    bool backlog_ = false;
    bool refusing_ = false;
    bool gone_ = false;
    base::TaskGroup tasks_;
};

}  // namespace fuse
