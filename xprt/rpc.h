#pragma once

#include <array>
#include <optional>

#include "xprt/connection.h"

// The ONC RPC envelope (RFC 5531).

namespace xprt::rpc {

// A reply's header, with room for a short verifier.
constexpr size_t kMaxReplyHeader = 64;

class CallHeader {
public:
    CallHeader(uint32_t xid, uint32_t program, uint32_t version, uint32_t procedure, const AuthSys* auth);
    [[nodiscard]] Bytes bytes() const { return {bytes_.data(), size_}; }

private:
    alignas(uint32_t) std::array<uint8_t, 192> bytes_;
    size_t size_ = 0;
};

// What starts every message.
struct Prefix {
    static constexpr size_t kSize = 8;
    uint32_t xid = 0;
    bool is_call = false;
};
[[nodiscard]] std::optional<Prefix> peek(Bytes message);

// Where the results begin, if `message` is a successful reply to `xid`.
[[nodiscard]] base::Result<size_t> decode_reply(Bytes message, uint32_t xid);

// The whole reply to a call from the server, in at most `max_size` bytes. None if it is no RPC call.
[[nodiscard]] std::optional<Encoder> answer(Bytes message, uint32_t program, const CallbackHandler& handler,
                                            size_t max_size);

// Binds a socket to a free port below 1024 at `local`. False, with errno set, if that fails.
[[nodiscard]] bool bind_reserved_port(int socket, Address local);

}  // namespace xprt::rpc
