#pragma once

#include <algorithm>
#include <cstdlib>

#include "xprt/rpc.h"

namespace fuzz {

inline void require(bool holds) {
    if (!holds) std::abort();
}

// Exactly as large as `bytes`, so that ASan sees any read beyond them.
inline xprt::Buffer copy_of(xprt::Bytes bytes) {
    const auto memory = std::make_shared<std::vector<uint8_t>>(bytes.begin(), bytes.end());
    return {memory, *memory, nullptr};
}

// Handles an RPC message as a connection and its caller would.
inline void handle_message(xprt::Reply reply) {
    constexpr size_t kLimit = 200;
    const auto prefix = xprt::rpc::peek(reply.results.bytes());
    if (!prefix) return;
    if (prefix->is_call) {
        const auto echo = [](uint32_t, xprt::Decoder& arguments, xprt::Encoder& results) {
            results(arguments.opaque());
            return arguments.ok();
        };
        const auto answer = xprt::rpc::answer(reply.results.bytes(), 0, echo, kLimit);
        require(!answer || answer->size() <= kLimit);
    } else if (const auto start = xprt::rpc::decode_reply(reply.results.bytes(), prefix->xid)) {
        require(*start <= reply.results.size());
        xprt::Decoder decoder(reply.results.bytes().subspan(*start));
        require(copy_of(reply.take_data(decoder, kLimit).bytes()).size() <= kLimit);
    }
}

}  // namespace fuzz
