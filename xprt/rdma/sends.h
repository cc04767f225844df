#pragma once

#include <deque>
#include <initializer_list>

#include "xprt/rdma/chunks.h"
#include "xprt/rdma/device.h"

namespace xprt::rdma {

// A queue pair's send contexts and its zero padding. Sends wait in a chain until flush(), and few ask for
// a completion: one completion frees every context before it.
class Sends {
public:
    static constexpr size_t kSignalInterval = 8;
    static constexpr size_t kMaxPieces = 4;  // headers, payload, padding, tail

    // `depth` is the send queue's.
    Sends(Device& device, ibv_qp& qp, const Limits& limits, size_t depth)
        : device_(device), qp_(qp), limits_(limits), depth_(depth) {}

    // Allocates the padding, and enough contexts that one of them is always free or about to be.
    [[nodiscard]] base::Result<> start();
    // Makes sure of a context for the next Send, or fails with EAGAIN if fewer than `headroom` places
    // would remain in the queue.
    [[nodiscard]] base::Result<> reserve(size_t headroom);

    // Each of these needs a reserve(). `before` and `after` are copied; the payload is gathered from where
    // it lies, with its round-up.
    void send(std::initializer_list<Bytes> before, Bytes after = {}, Bytes payload = {}, Keys keys = {});
    // A zero-length RDMA Write. It takes no credit, and fails the queue pair unless the peer acknowledges.
    void probe();

    [[nodiscard]] bool has_awaited() const { return awaited_ > 0; }
    [[nodiscard]] bool has_unposted() const { return unposted_ > 0; }
    [[nodiscard]] base::Result<> flush();
    // Takes the send queue's completions.
    [[nodiscard]] base::Result<> reap();

private:
    struct Context {
        Registered memory;
        std::vector<ibv_sge> pieces;
        ibv_send_wr request{};
        Keys payload;  // the device may read it again until the Send completes
    };

    [[nodiscard]] base::Result<> grow();
    Context& chain(ibv_wr_opcode opcode, bool signalled);

    Device& device_;
    ibv_qp& qp_;
    Limits limits_;
    size_t depth_;
    Registered padding_;
    std::vector<std::unique_ptr<Context>> free_;
    std::deque<std::unique_ptr<Context>> busy_;  // oldest first
    size_t unposted_ = 0;                        // at the end of busy_
    size_t unsignalled_ = 0;
    size_t awaited_ = 0;  // completions
    uint64_t next_id_ = 0;
};

}  // namespace xprt::rdma
