#pragma once

#include <map>

#include "tests/unit/xprt/fixture.h"
#include "xprt/rdma/chunks.h"
#include "xprt/rdma/verbs.h"

namespace xprt::test {

// The address of rxe0, on eth0.
constexpr const char* kServerHost = "192.0.2.1";

// An RPC-over-RDMA responder on plain verbs.
class FakeResponder final : public FakeServer {
public:
    FakeResponder();
    ~FakeResponder() override;

    [[nodiscard]] Protocol protocol() const override { return Protocol::rdma; }
    [[nodiscard]] Address address() const override { return address_; }
    void pump() override;
    void reply(uint32_t xid, const std::string& results, const std::optional<std::string>& data) override;
    void send(const std::string& message) override;
    void hang_up() override;

    // An RDMA Write across a chunk's segments. Returns them with the lengths used.
    rdma::Chunk place(rdma::Chunk chunk, const std::string& data);
    void send(const rdma::Header& header, const std::string& body);
    void send_raw(const std::string& message);
    // Stops acknowledging, with no word to the peer, as a machine does that has lost power.
    void die();

    // How it behaves.
    bool accepting = true;
    std::string private_data = xdr(0xf6ab0e18, 0x01000303);
    uint8_t read_depth = 16;
    uint32_t credits = 64;
    bool writes_padding = false;

    // What it saw.
    rdma_conn_param offer{};
    std::string offered_private_data;
    std::map<uint32_t, rdma::Header> headers;  // by XID
    rdma::Header last_header;
    size_t last_send_size = 0;

private:
    struct Link;
    void accept(rdma_cm_id* id);
    void take(const std::string& message);
    // Moves `size` bytes to or from the start of the link's scratch memory.
    void transfer(ibv_wr_opcode opcode, size_t size, const rdma::Segment& remote = {});

    Address address_;
    rdma::Owned<rdma_event_channel, rdma_destroy_event_channel> channel_;
    rdma::Owned<rdma_cm_id, rdma_destroy_id> listener_;
    std::vector<rdma::Owned<rdma_cm_id, rdma_destroy_id>> ignored_;
    std::unique_ptr<Link> link_;
};

}  // namespace xprt::test
