#include "xprt/rdma/chunks.h"

#include <algorithm>

#include "xprt/rpc.h"

namespace xprt::rdma {

namespace {

constexpr size_t kSegmentSize = 16;
constexpr size_t kReadSegmentSize = 24;  // with its list marker and position
constexpr uint32_t kPrivateMagic = 0xf6ab0e18;
constexpr size_t kDefaultInline = 1024;
constexpr size_t kCleared = 16384;
constexpr size_t kStampStride = 4096;

void encode_counted(const Chunk& chunk, Encoder& encoder) {
    encoder(true, static_cast<uint32_t>(chunk.size()));
    for (const Segment& segment : chunk) encoder(segment);
}

bool follows(Decoder& decoder) {
    const auto marker = decoder.get<uint32_t>();
    if (marker > 1) decoder.fail();
    return marker == 1;
}

Chunk decode_counted(Decoder& decoder) {
    Chunk chunk(decoder.count(kSegmentSize));
    for (Segment& segment : chunk) decoder(segment);
    return chunk;
}

// What a Write or Reply chunk of `size` bytes adds to an empty header.
size_t write_list_size(const Limits& limits, size_t size) {
    return size == 0 ? 0 : 8 + limits.segments(size) * kSegmentSize;
}
size_t reply_list_size(const Limits& limits, size_t size) {
    return size == 0 ? 0 : 4 + limits.segments(size) * kSegmentSize;
}

template <class Visit>
void each_stamp(size_t chunk_size, size_t limit, Visit visit) {
    if (chunk_size < sizeof(uint64_t)) return;
    limit = std::min(limit, chunk_size);
    for (size_t at = 0; at + sizeof(uint64_t) <= limit; at += kStampStride) visit(at);
    const size_t last = (chunk_size / sizeof(uint64_t) - 1) * sizeof(uint64_t);
    if (last + sizeof(uint64_t) <= limit) visit(last);
}

// The part of `memory` that the server says it has filled. None if it cannot have, or plainly has not.
std::optional<Buffer> filled(const Chunk& offered, const Chunk& returned, const Buffer& memory,
                             uint64_t stamp_value) {
    if (returned.size() > offered.size()) return std::nullopt;
    size_t size = 0;
    bool ended = false;  // segments fill in order, with no gaps
    for (size_t i = 0; i < returned.size(); ++i) {
        if (returned[i].length > (ended ? 0 : offered[i].length)) return std::nullopt;
        if (returned[i].length > 0 && returned[i].handle != offered[i].handle) return std::nullopt;
        size += returned[i].length;
        ended |= returned[i].length < offered[i].length;
    }
    bool untouched = false;
    each_stamp(memory.size(), size, [&](size_t at) {
        untouched |= std::memcmp(memory.data() + at, &stamp_value, sizeof stamp_value) == 0;
    });
    if (untouched) return std::nullopt;
    return memory.slice(0, std::min(size, memory.size()));
}

}  // namespace

void Header::encode(Encoder& encoder) const {
    encoder(xid, kVersion, credits, proc);
    for (const Segment& segment : read) encoder(true, position, segment);
    encoder(false);
    if (!write.empty()) encode_counted(write, encoder);
    encoder(false);
    if (reply.empty()) {
        encoder(false);
    } else {
        encode_counted(reply, encoder);
    }
}

Header Header::decode(Decoder& decoder) {
    Header header;
    uint32_t version = 0;
    decoder(header.xid, version, header.credits, header.proc);
    if (header.proc == Proc::error) {
        decoder(header.error);
        return header;
    }
    if (version != kVersion || (header.proc != Proc::msg && header.proc != Proc::nomsg)) decoder.fail();
    while (follows(decoder)) {
        const auto position = decoder.get<uint32_t>();
        if (!header.read.empty() && position != header.position) decoder.fail();
        header.position = position;
        header.read.push_back(decoder.get<Segment>());
    }
    if (follows(decoder)) {
        header.write = decode_counted(decoder);
        if (follows(decoder)) decoder.fail();
    }
    if (follows(decoder)) header.reply = decode_counted(decoder);
    return header;
}

// The flags are zero: we do not offer remote invalidation.
std::array<uint8_t, 8> encode_private_data(size_t max_inline) {
    const auto size = static_cast<uint8_t>(max_inline / 1024 - 1);
    std::array<uint8_t, 8> data{0, 0, 0, 0, kVersion, 0, size, size};
    const uint32_t magic = htobe32(kPrivateMagic);
    std::memcpy(data.data(), &magic, sizeof magic);
    return data;
}

void negotiate_inline(size_t max_inline, Bytes peer, Limits& limits) {
    Decoder decoder(peer);
    const auto magic = decoder.get<uint32_t>();
    const auto [version, flags, send, receive] = decoder.get<std::array<uint8_t, 4>>();
    const bool stated = magic == kPrivateMagic && version == kVersion;
    limits.inline_send = std::min(max_inline, stated ? (receive + size_t{1}) * 1024 : kDefaultInline);
    limits.inline_receive = std::min(max_inline, stated ? (send + size_t{1}) * 1024 : kDefaultInline);
}

Plan plan(const Limits& limits, size_t rpc_header, const Call& call) {
    Plan chosen;
    const size_t results = rpc::kMaxReplyHeader + call.max_results;
    const size_t data = xdr_round_up(call.max_data);
    // The round-up is part of the Write chunk, for servers that write their padding.
    if (kEmptyHeader + results + data > limits.inline_receive) chosen.write_chunk = data;
    size_t header = kEmptyHeader + write_list_size(limits, chosen.write_chunk);
    if (header + results > limits.inline_receive) {
        const size_t room = limits.max_message - std::min(limits.max_message, chosen.write_chunk);
        chosen.reply_chunk = std::min(results, std::max(room, limits.inline_receive));
    }
    header += reply_list_size(limits, chosen.reply_chunk);

    const size_t payload = call.payload.size();
    const size_t rest = header + rpc_header + call.head.size() + call.tail.size();
    const size_t pieces = payload == 0 ? 1 : 2 + (payload % 4 != 0 ? 1 : 0) + (call.tail.empty() ? 0 : 1);
    if (rest + xdr_round_up(payload) <= limits.inline_send && pieces <= limits.max_sge) {
        chosen.form = Form::gathered;
    } else if (rest + limits.segments(payload) * kReadSegmentSize <= limits.inline_send) {
        chosen.form = Form::read_chunk;
    } else {
        chosen.form = Form::position_zero;
    }
    return chosen;
}

void add_segments(Chunk& chunk, Bytes memory, uint32_t rkey, const Limits& limits) {
    chunk.reserve(chunk.size() + limits.segments(memory.size()));
    while (!memory.empty()) {
        const size_t length = std::min(memory.size(), limits.max_segment);
        chunk.push_back({rkey, static_cast<uint32_t>(length), reinterpret_cast<uintptr_t>(memory.data())});
        memory = memory.subspan(length);
    }
}

void stamp(std::span<uint8_t> chunk, uint64_t value) {
    std::fill_n(chunk.data(), std::min(chunk.size(), kCleared), 0);
    each_stamp(chunk.size(), chunk.size(),
               [&](size_t at) { std::memcpy(chunk.data() + at, &value, sizeof value); });
}

base::Result<Reply> accept(const Offer& offer, const Header& header, const Buffer& body) {
    if (header.proc == Proc::error && header.error == kErrVers) {
        return base::fail(EPROTONOSUPPORT, "the server does not speak RPC-over-RDMA version 1");
    }
    if (header.proc == Proc::error) {
        return base::fail(EMSGSIZE, "the server could not use a call's chunks, or its reply did not fit");
    }
    const auto placed = filled(offer.header.write, header.write, offer.write, offer.stamp);
    const auto message = filled(offer.header.reply, header.reply, offer.reply, offer.stamp);
    if (!header.read.empty() || !placed || !message) {
        return base::fail(EPROTO, "the server's reply claims chunks that were not offered or not filled");
    }
    Reply reply;
    reply.in_receive_buffer = header.proc == Proc::msg;
    reply.results = reply.in_receive_buffer ? body : *message;
    if (!offer.header.write.empty()) reply.placed = placed;
    return reply;
}

}  // namespace xprt::rdma
