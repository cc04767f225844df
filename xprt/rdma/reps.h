#pragma once

#include "xprt/rdma/device.h"

namespace xprt::rdma {

// A queue pair's reps: receive buffers with their work requests. A rep is posted, lent to whoever handles
// its message, or spare. They are made as the number of calls in flight grows.
class Reps : public std::enable_shared_from_this<Reps> {
public:
    Reps(Device& device, ibv_qp& qp, size_t size, size_t max_spare)
        : device_(device), qp_(qp), size_(size), max_spare_(max_spare) {}
    // The queue pair must be gone. A rep that is lent keeps its memory, but not its registration.
    ~Reps();

    // Posts Receives until there are `count`.
    [[nodiscard]] base::Result<> post(size_t count);
    // The message of a completed Receive. If the Receive failed or was flushed, its rep is destroyed.
    [[nodiscard]] base::Result<Buffer> completed(const ibv_wc& completion);

private:
    struct Rep {
        Registered memory;
        ibv_sge sge{};
        ibv_recv_wr request{};
    };
    struct Loan;

    [[nodiscard]] base::Result<> grow();

    Device& device_;
    ibv_qp& qp_;
    size_t size_;
    size_t max_spare_;
    uint64_t next_id_ = 0;
    std::unordered_map<uint64_t, Rep> all_;  // by wr_id
    std::vector<Rep*> spare_;
    size_t posted_ = 0;
};

// What a failed completion means for the connection.
[[nodiscard]] tl::unexpected<base::Error> completion_failure(const ibv_wc& completion);

}  // namespace xprt::rdma
