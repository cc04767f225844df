#include "xprt/rdma/endpoint.h"

#include <fcntl.h>

#include <algorithm>

namespace xprt::rdma {

namespace {

// Beyond one for each reply: for callbacks, and for the moment before a callback's Receive is replaced.
constexpr size_t kExtraReceives = size_t{2} * Endpoint::kCallbackCredits;
constexpr size_t kExtraSends = Sends::kSignalInterval + Endpoint::kSendHeadroom;
constexpr uint8_t kRetries = 6;  // 7 would mean for ever, for RNR and on soft-RoCE

uint8_t read_depth(int device_limit) {
    return static_cast<uint8_t>(std::clamp(device_limit, 0, UINT8_MAX));
}

}  // namespace

base::Task<base::Result<std::unique_ptr<Endpoint>>> Endpoint::connect(const ConnectOptions& options,
                                                                      Pool& pool) {
    auto cm = CmId::create();
    if (!cm) co_return base::fail(cm);
    std::unique_ptr<Endpoint> endpoint(new Endpoint);
    endpoint->cm_ = std::move(*cm);
    const auto resolved = co_await endpoint->cm_->resolve(options);
    if (!resolved) co_return base::fail(resolved);
    if (const auto created = endpoint->create_queue_pair(options, pool); !created)
        co_return base::fail(created);

    const auto offer = encode_private_data(options.max_inline);
    const ibv_device_attr& device = endpoint->device_->attributes();
    rdma_conn_param parameters{.private_data = offer.data(),
                               .private_data_len = sizeof offer,
                               .responder_resources = read_depth(device.max_qp_rd_atom),
                               .initiator_depth = read_depth(device.max_qp_init_rd_atom),
                               .retry_count = kRetries,
                               .rnr_retry_count = kRetries};
    const auto answer = co_await endpoint->cm_->connect(parameters, options);
    if (!answer) co_return base::fail(answer);
    if (const auto started = endpoint->start(options, *answer); !started) co_return base::fail(started);
    co_return endpoint;
}

// Destroying the queue pair is the fence: after it, the device touches none of our memory.
Endpoint::~Endpoint() {
    if (cm_->id().qp == nullptr) return;
    rdma_disconnect(&cm_->id());
    rdma_destroy_qp(&cm_->id());
}

base::Result<> Endpoint::create_queue_pair(const ConnectOptions& options, Pool& pool) {
    rdma_cm_id& id = cm_->id();
    auto device = Device::of(id, pool);
    if (!device) return base::fail(device);
    device_ = std::move(*device);
    ibv_port_attr port{};
    errno = ibv_query_port(id.verbs, id.port_num, &port);
    if (errno != 0) return verb_failure("query the RDMA port");

    const ibv_device_attr& most = device_->attributes();
    const auto deepest = static_cast<size_t>(std::min(most.max_qp_wr, most.max_cqe));
    if (deepest <= kExtraSends) return base::fail(ENODEV, "the RDMA device's queues are too short");
    max_calls_ = std::clamp<size_t>(options.max_calls, 1, deepest - kExtraSends);
    send_depth_ = max_calls_ + kExtraSends;
    const size_t receive_depth = max_calls_ + kExtraReceives;
    limits_.max_sge = std::min<size_t>(most.max_sge, Sends::kMaxPieces);
    if (port.max_msg_sz >= sizeof(uint32_t)) limits_.max_segment = port.max_msg_sz & ~uint32_t{3};
    limits_.max_message = options.max_message;

    channel_.reset(ibv_create_comp_channel(id.verbs));
    if (!channel_) return verb_failure("create a completion channel");
    fcntl(channel_->fd, F_SETFL, O_NONBLOCK);
    watch_.emplace(channel_->fd);
    receive_queue_.reset(
        ibv_create_cq(id.verbs, static_cast<int>(receive_depth), nullptr, channel_.get(), 0));
    if (!receive_queue_) return verb_failure("create a completion queue");
    // Sends never wake the loop. One that fails flushes the Receives, which do.
    send_queue_.reset(ibv_create_cq(id.verbs, static_cast<int>(send_depth_), nullptr, nullptr, 0));
    if (!send_queue_) return verb_failure("create a completion queue");

    ibv_qp_init_attr wanted{.send_cq = send_queue_.get(),
                            .recv_cq = receive_queue_.get(),
                            .cap = {.max_send_wr = static_cast<uint32_t>(send_depth_),
                                    .max_recv_wr = static_cast<uint32_t>(receive_depth),
                                    .max_send_sge = static_cast<uint32_t>(limits_.max_sge),
                                    .max_recv_sge = 1},
                            .qp_type = IBV_QPT_RC};
    if (rdma_create_qp(&id, device_->pd(), &wanted) != 0) return verb_failure("create a queue pair");
    return {};
}

// The server sends nothing before our first call, so buffers wait until now: their sizes are known, and an
// attempt that gets no answer pins none.
base::Result<> Endpoint::start(const ConnectOptions& options, Bytes private_data) {
    ibv_qp& qp = *cm_->id().qp;
    ibv_qp_init_attr initial{};
    errno = ibv_query_qp(&qp, &attributes_, IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_CAP,
                         &initial);
    if (errno != 0) return verb_failure("query the queue pair");
    negotiate_inline(options.max_inline, private_data, limits_);
    if (auto started = sends_.emplace(*device_, qp, limits_, send_depth_).start(); !started) return started;
    reps_ = std::make_shared<Reps>(*device_, qp, options.max_inline, max_calls_);
    return expect(1);
}

ConnectionInfo Endpoint::info() const {
    const rdma_addr& route = cm_->id().route.addr;
    return {.local = Address{route.src_storage}.host(),
            .remote = Address{route.dst_storage}.to_string(),
            .device = device_->name(),
            .numa_node = device_->numa_node(),
            .responder_resources = attributes_.max_dest_rd_atomic,
            .initiator_depth = attributes_.max_rd_atomic,
            .inline_send = limits_.inline_send,
            .inline_receive = limits_.inline_receive,
            .credits = 1};
}

base::Result<> Endpoint::expect(size_t replies) {
    return reps_->post(replies + kExtraReceives);
}

base::Result<std::optional<Buffer>> Endpoint::receive() {
    ibv_wc completion;
    const int found = ibv_poll_cq(receive_queue_.get(), 1, &completion);
    if (found < 0) return base::fail(EIO, "the RDMA device failed");
    if (found == 0) return std::nullopt;
    auto message = reps_->completed(completion);
    if (message) return std::move(*message);
    // A failed Send says more than the flush that followed it.
    const auto sent = sends_->reap();
    return completion.status == IBV_WC_WR_FLUSH_ERR && !sent ? base::fail(sent) : base::fail(message);
}

base::Result<> Endpoint::arm() {
    errno = ibv_req_notify_cq(receive_queue_.get(), 0);
    if (errno != 0) return system_failure("arm a completion queue");
    armed_ = true;
    watch_->once(base::Watch::For::reading, [this] {
        ibv_cq* queue = nullptr;
        void* context = nullptr;
        if (ibv_get_cq_event(channel_.get(), &queue, &context) == 0) ibv_ack_cq_events(queue, 1);
        armed_ = false;
    });
    return {};
}

}  // namespace xprt::rdma
