#pragma once

#include <optional>

#include "nfs/proto/types.h"
#include "xprt/xdr.h"

// CB_COMPOUND (RFC 8881, section 20).

namespace nfs {

constexpr ChannelAttributes kBackchannel{0, 4096, 4096, 0, 8, 1};

// What callbacks ask of the client. None of these may wait.
class CallbackTarget {
public:
    struct Version {
        uint64_t change = 0;
        uint64_t size = 0;
    };

    virtual ~CallbackTarget() = default;
    [[nodiscard]] virtual Status check_session(const SessionId& session) = 0;
    virtual void recall(const Stateid& delegation, const FileHandle& file) = 0;
    virtual void recall_any(uint32_t keep) = 0;
    virtual void notify_lock(const FileHandle& file, uint64_t owner) = 0;
    [[nodiscard]] virtual std::optional<Version> delegated_version(const FileHandle& file) = 0;
};

// Executes a CB_COMPOUND. Each operation is idempotent, so a replay is simply executed again.
// False if the arguments are garbage.
[[nodiscard]] bool serve_callback(xprt::Decoder& arguments, xprt::Encoder& results, CallbackTarget& target);

}  // namespace nfs
