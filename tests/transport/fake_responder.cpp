#include "tests/transport/fake_responder.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <rdma/rdma_verbs.h>

namespace xprt::test {

namespace {

constexpr size_t kReceives = 80;
constexpr size_t kReceiveSize = 8192;
constexpr size_t kScratchSize = 4 * kMiB + 8192;

void require(bool succeeded, const char* step) {
    if (!succeeded) throw std::runtime_error(std::string("the fake responder failed to ") + step);
}

}  // namespace

struct FakeResponder::Link {
    explicit Link(rdma_cm_id* accepted) : id(accepted) {
        ibv_qp_init_attr wanted{.cap = {4, kReceives, 1, 1}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
        require(rdma_create_qp(accepted, nullptr, &wanted) == 0, "create a queue pair");
        region.reset(rdma_reg_msgs(accepted, memory.get(), kScratchSize + kReceives * kReceiveSize));
        require(region != nullptr, "register memory");
        for (size_t i = 0; i < kReceives; ++i) post(memory.get() + kScratchSize + i * kReceiveSize);
    }
    ~Link() { rdma_destroy_qp(id.get()); }
    void post(char* buffer) const { rdma_post_recv(id.get(), buffer, buffer, kReceiveSize, region.get()); }

    rdma::Owned<rdma_cm_id, rdma_destroy_id> id;
    rdma::Owned<char, free> memory{static_cast<char*>(malloc(kScratchSize + kReceives * kReceiveSize))};
    rdma::Owned<ibv_mr, ibv_dereg_mr> region;
};

FakeResponder::FakeResponder() : channel_(rdma_create_event_channel()) {
    require(channel_ != nullptr, "find a device");
    fcntl(channel_->fd, F_SETFL, O_NONBLOCK);
    rdma_cm_id* id = nullptr;
    require(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) == 0, "create an id");
    listener_.reset(id);
    sockaddr_in any_port{AF_INET, 0, {inet_addr(kServerHost)}};
    require(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&any_port)) == 0 && rdma_listen(id, 8) == 0,
            "listen");
    address_.storage = id->route.addr.src_storage;
}

FakeResponder::~FakeResponder() = default;

void FakeResponder::accept(rdma_cm_id* id) {
    link_ = std::make_unique<Link>(id);
    rdma_conn_param answer{.private_data = private_data.data(),
                           .private_data_len = static_cast<uint8_t>(private_data.size()),
                           .responder_resources = std::min(read_depth, offer.responder_resources),
                           .initiator_depth = std::min(read_depth, offer.initiator_depth)};
    require(rdma_accept(id, &answer) == 0, "accept");
}

void FakeResponder::pump() {
    for (rdma_cm_event* event = nullptr; rdma_get_cm_event(channel_.get(), &event) == 0;) {
        rdma_cm_id* requester = event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->id : nullptr;
        if (requester != nullptr) {
            offer = event->param.conn;
            offered_private_data.assign(static_cast<const char*>(offer.private_data), 8);
        }
        rdma_ack_cm_event(event);
        if (requester != nullptr && accepting) accept(requester);
        if (requester != nullptr && !accepting) ignored_.emplace_back(requester);
    }
    for (ibv_wc done; link_ && ibv_poll_cq(link_->id->recv_cq, 1, &done) == 1;) {
        if (done.status != IBV_WC_SUCCESS) continue;
        auto* buffer = reinterpret_cast<char*>(done.wr_id);
        const std::string message(buffer, done.byte_len);
        link_->post(buffer);
        take(message);
    }
}

void FakeResponder::take(const std::string& message) {
    Decoder decoder(bytes(message));
    last_header = rdma::Header::decode(decoder);
    require(decoder.ok(), "decode a header");
    last_send_size = message.size();
    std::string pulled;
    for (const rdma::Segment& segment : last_header.read) {
        transfer(IBV_WR_RDMA_READ, segment.length, segment);
        pulled.append(link_->memory.get(), segment.length);
    }
    // Only a chunk inside the message has its round-up left out.
    if (last_header.position > 0) pulled = padded(pulled);
    inbox.push_back({last_header.xid, text(decoder.rest()).insert(last_header.position, pulled)});
    headers.emplace(last_header.xid, last_header);
}

void FakeResponder::transfer(ibv_wr_opcode opcode, size_t size, const rdma::Segment& remote) {
    ibv_sge piece{reinterpret_cast<uintptr_t>(link_->memory.get()), static_cast<uint32_t>(size),
                  link_->region->lkey};
    ibv_send_wr request{.sg_list = &piece, .num_sge = 1, .opcode = opcode};
    request.wr.rdma = {remote.offset, remote.handle};
    ibv_send_wr* refused = nullptr;
    require(ibv_post_send(link_->id->qp, &request, &refused) == 0, "post");
    // The client shares this thread, and may have to post a Receive before this can complete.
    ibv_wc done;
    while (ibv_poll_cq(link_->id->send_cq, 1, &done) == 0) base::Loop::current().run(base::sleep(200us));
}

rdma::Chunk FakeResponder::place(rdma::Chunk chunk, const std::string& data) {
    size_t at = 0;
    for (rdma::Segment& segment : chunk) {
        segment.length = data.copy(link_->memory.get(), segment.length, at);
        if (segment.length > 0) transfer(IBV_WR_RDMA_WRITE, segment.length, segment);
        at += segment.length;
    }
    require(at == data.size(), "fit its reply in a chunk");
    return chunk;
}

void FakeResponder::reply(uint32_t xid, const std::string& results, const std::optional<std::string>& data) {
    const rdma::Header& call = headers.at(xid);
    rdma::Header header{xid, credits};
    std::string message = reply_header(xid) + results;
    if (data) message += call.write.empty() ? xdr(*data) : xdr(static_cast<uint32_t>(data->size()));
    if (!call.write.empty()) {
        const std::string placed = data.value_or("");
        header.write = place(call.write, writes_padding ? padded(placed) : placed);
    }
    if (!call.reply.empty()) {
        header.proc = rdma::Proc::nomsg;
        header.reply = place(call.reply, std::exchange(message, {}));
    }
    send(header, message);
}

void FakeResponder::send(const std::string& message) {
    send({Decoder(bytes(message)).get<uint32_t>(), credits}, message);
}

void FakeResponder::send(const rdma::Header& header, const std::string& body) {
    Encoder encoder;
    header.encode(encoder);
    send_raw(text(encoder.bytes()) + body);
}

void FakeResponder::send_raw(const std::string& message) {
    transfer(IBV_WR_SEND, message.copy(link_->memory.get(), kScratchSize));
}

void FakeResponder::hang_up() {
    link_.reset();
}

void FakeResponder::die() {
    ibv_qp_attr attributes{.qp_state = IBV_QPS_ERR};
    require(ibv_modify_qp(link_->id->qp, &attributes, IBV_QP_STATE) == 0, "stop its queue pair");
}

std::unique_ptr<FakeServer> make_server() {
    return std::make_unique<FakeResponder>();
}

}  // namespace xprt::test
