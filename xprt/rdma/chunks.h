#pragma once

#include <array>
#include <optional>
#include <vector>

#include "xprt/connection.h"

// RPC-over-RDMA version 1 (RFC 8166, RFC 8797): its messages, and which chunks a call needs. No I/O.

namespace xprt::rdma {

struct Segment {
    uint32_t handle = 0;
    uint32_t length = 0;
    uint64_t offset = 0;

    static void fields(auto& self, auto& xdr) { xdr(self.handle, self.length, self.offset); }
    bool operator==(const Segment&) const = default;
};
using Chunk = std::vector<Segment>;  // empty when absent

enum class Proc : uint32_t { msg = 0, nomsg = 1, error = 4 };

constexpr uint32_t kVersion = 1;
constexpr uint32_t kErrVers = 1;
constexpr uint32_t kErrChunk = 2;
constexpr size_t kFixedHeader = 16;  // the fields that every version has
constexpr size_t kEmptyHeader = 28;  // with three empty chunk lists

// The transport header, with at most one chunk of each kind.
struct Header {
    uint32_t xid = 0;
    uint32_t credits = 0;
    Proc proc = Proc::msg;
    uint32_t position = 0;  // of the Read chunk
    Chunk read;
    Chunk write;
    Chunk reply;
    uint32_t error = 0;  // with Proc::error

    void encode(Encoder& encoder) const;
    // Fails the decoder on anything else. The fixed fields are set even then.
    static Header decode(Decoder& decoder);
    bool operator==(const Header&) const = default;
};

struct Limits {
    size_t inline_send = 1024;
    size_t inline_receive = 1024;
    size_t max_sge = 1;               // pieces that a Send can gather
    size_t max_segment = UINT32_MAX;  // the most that one RDMA Read or Write can move
    size_t max_message = 0;

    [[nodiscard]] size_t segments(size_t size) const { return (size + max_segment - 1) / max_segment; }
};

// The connection's private data, which states the sender's inline thresholds.
[[nodiscard]] std::array<uint8_t, 8> encode_private_data(size_t max_inline);
// Sets the thresholds in `limits` from our offer and the peer's data, which may be absent or foreign.
void negotiate_inline(size_t max_inline, Bytes peer, Limits& limits);

enum class Form {
    gathered,       // wholly in the Send
    read_chunk,     // the payload in a Read chunk
    position_zero,  // the whole message in a Read chunk
};

struct Plan {
    Form form = Form::gathered;
    size_t write_chunk = 0;  // bytes; 0 for none
    size_t reply_chunk = 0;
};
// The cheapest way to send `call`, whose RPC header takes `rpc_header` bytes, and to get its largest reply.
[[nodiscard]] Plan plan(const Limits& limits, size_t rpc_header, const Call& call);

// Appends the segments that cover `memory`.
void add_segments(Chunk& chunk, Bytes memory, uint32_t rkey, const Limits& limits);

// Clearing a large chunk before each call would cost as much as copying it. Instead its start is cleared,
// and a stamp that the server's data must overwrite goes in every page and at the end.
void stamp(std::span<uint8_t> chunk, uint64_t value);

// What a call offered for its reply, with the memory behind each chunk.
struct Offer {
    Header header;
    Buffer write;  // without the round-up, which the chunk includes
    Buffer reply;
    uint64_t stamp = 0;
};
// Checks a reply's header against the offer. `body` is what came inline behind it. The results of the
// Reply are the whole RPC message.
[[nodiscard]] base::Result<Reply> accept(const Offer& offer, const Header& header, const Buffer& body);

}  // namespace xprt::rdma
