// The input is a Send from the server, and also what it has written into the chunks of the call.
// It is tried as a bare RPC message too.

#include "tests/fuzz/message.h"
#include "xprt/rdma/chunks.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace xprt;
    const Buffer message = fuzz::copy_of({data, size});
    rdma::Limits limits{.max_segment = 64};
    rdma::negotiate_inline(4096, message.bytes(), limits);
    fuzz::require(limits.inline_send >= 1024 && limits.inline_send <= 4096);

    fuzz::handle_message({message});

    Decoder decoder(message.bytes());
    const auto header = rdma::Header::decode(decoder);
    if (!decoder.ok()) return 0;
    const Buffer body = message.slice(size - decoder.rest().size(), decoder.rest().size());

    rdma::Offer offer{
        .write = fuzz::copy_of(body.bytes()), .reply = fuzz::copy_of(body.bytes()), .stamp = ~0ULL};
    if (size % 2 == 0) {
        rdma::add_segments(offer.header.write, offer.write.bytes(), 0, limits);
        rdma::add_segments(offer.header.reply, offer.reply.bytes(), 0, limits);
    }
    if (const auto reply = rdma::accept(offer, header, body)) {
        fuzz::require(!reply->placed || reply->placed->size() <= offer.write.size());
        fuzz::handle_message(*reply);
    }
    return 0;
}
