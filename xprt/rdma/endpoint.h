#pragma once

#include "xprt/rdma/cm.h"
#include "xprt/rdma/reps.h"
#include "xprt/rdma/sends.h"

namespace xprt::rdma {

// Everything of a connection that is tied to a device.
class Endpoint {
public:
    static constexpr unsigned kCallbackCredits = 2;
    // Places in the send queue that calls leave for probes and for replies to callbacks.
    static constexpr size_t kSendHeadroom = 16;

    // Whatever step fails, nothing is left behind.
    static base::Task<base::Result<std::unique_ptr<Endpoint>>> connect(const ConnectOptions& options,
                                                                       Pool& pool);
    ~Endpoint();

    [[nodiscard]] CmId& cm() { return *cm_; }
    [[nodiscard]] Device& device() { return *device_; }
    [[nodiscard]] Sends& sends() { return *sends_; }
    [[nodiscard]] const Limits& limits() const { return limits_; }
    [[nodiscard]] unsigned max_calls() const { return max_calls_; }
    [[nodiscard]] ConnectionInfo info() const;

    // Makes sure of a Receive for that many replies, and for the server's own calls.
    [[nodiscard]] base::Result<> expect(size_t replies);
    // The next message, if one has arrived.
    [[nodiscard]] base::Result<std::optional<Buffer>> receive();
    // Has the next message wake the loop.
    [[nodiscard]] base::Result<> arm();
    [[nodiscard]] bool armed() const { return armed_; }

private:
    Endpoint() = default;
    [[nodiscard]] base::Result<> create_queue_pair(const ConnectOptions& options, Pool& pool);
    [[nodiscard]] base::Result<> start(const ConnectOptions& options, Bytes private_data);

    Limits limits_;
    unsigned max_calls_ = 0;
    size_t send_depth_ = 0;
    ibv_qp_attr attributes_{};  // as they are once connected
    bool armed_ = false;

    // The drain order is this list from the bottom up, after the queue pair.
    std::unique_ptr<CmId> cm_;
    std::shared_ptr<Device> device_;
    Owned<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
    std::optional<base::Watch> watch_;
    Owned<ibv_cq, ibv_destroy_cq> receive_queue_;
    Owned<ibv_cq, ibv_destroy_cq> send_queue_;
    std::shared_ptr<Reps> reps_;
    std::optional<Sends> sends_;
};

}  // namespace xprt::rdma
