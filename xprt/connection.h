#pragma once

#include <sys/socket.h>

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/log.h"
#include "base/loop.h"
#include "base/result.h"
#include "xprt/buffer.h"
#include "xprt/xdr.h"

// The transport interface: one ONC RPC connection, over RDMA or TCP. A connection never reconnects
// or retransmits. Its user replaces it whole.

namespace xprt {

// A call that moves this much data counts as bulk.
constexpr size_t kBulkBytes = 96 << 10;

enum class Protocol { rdma, tcp };

struct Address {
    sockaddr_storage storage{};

    [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
    [[nodiscard]] socklen_t size() const;
    [[nodiscard]] std::string host() const;       // numeric
    [[nodiscard]] std::string to_string() const;  // 192.0.2.1:20049 or [2001:db8::1]:20049
};

// Every address of a host name or numeric address. `family` is AF_INET, AF_INET6 or AF_UNSPEC.
base::Task<base::Result<std::vector<Address>>> resolve(const std::string& host, uint16_t port, int family);

// AUTH_SYS (RFC 5531, appendix A).
struct AuthSys {
    static constexpr size_t kMaxGroups = 16;
    uint32_t uid = 0;
    uint32_t gid = 0;
    std::vector<uint32_t> groups;  // only the first kMaxGroups are sent

    bool operator==(const AuthSys&) const = default;
};

// The arguments are `head`, then `payload` with its XDR round-up, then `tail`. The payload's length
// word ends `head`. All of it stays valid and unchanged until the call returns.
struct Call {
    uint32_t procedure = 0;
    const AuthSys* auth = nullptr;  // null for AUTH_NONE
    Bytes head;
    Buffer payload;  // from the pool; eligible for direct placement (RFC 8267)
    Bytes tail;
    size_t max_results = 0;  // the most that the results can take, leaving out `max_data`
    size_t max_data = 0;     // the most that their one item eligible for direct placement can take
};

// An accepted, successful reply. It keeps the memory that it arrived in.
struct Reply {
    Buffer results;                  // what follows the RPC header
    std::optional<Buffer> placed;    // what the server put in a Write chunk, if one was offered
    base::Duration queued{};         // spent waiting for a credit or a buffer
    bool in_receive_buffer = false;  // `results` holds one of the connection's own buffers: drop it soon

    // Decodes an opaque<> of file data at `decoder`, which reads `results`: from the Write chunk if there
    // was one, and otherwise in place. Fails the decoder if the length exceeds `max_size` or disagrees
    // with the chunk. The result may be kept for long: it never holds a receive buffer.
    [[nodiscard]] Buffer take_data(Decoder& decoder, size_t max_size) const;
};

// Answers a call from the server (RFC 8167) at once, by appending the results. False means that the
// arguments were garbage. The NULL procedure is answered without it.
using CallbackHandler = std::function<bool(uint32_t procedure, Decoder& arguments, Encoder& results)>;

struct ConnectOptions {
    Protocol protocol = Protocol::rdma;
    Address remote;
    std::optional<Address> local;
    bool reserved_port = true;  // TCP: bind below port 1024 if this process may
    uint32_t program = 0;
    uint32_t version = 0;
    size_t max_message = (size_t{1} << 20) + 4096;  // of any call or reply; at most the pool's largest()
    unsigned max_calls = 64;                        // the credits to ask for
    size_t max_inline = 4096;                       // RDMA: the thresholds to offer; whole KiB, from 1 to 256
    base::Duration timeout = std::chrono::seconds(5);     // for each step that waits for the network
    std::stop_token stop;                                 // ends the attempt as if its time were up
    base::log::Level log_level = base::log::Level::info;  // of the line that describes the connection
    uint32_t callback_program = 0;
    CallbackHandler on_callback;
    // Called once, from the loop, when the connection breaks. Not called after close().
    std::function<void(const base::Error&)> on_lost;
};

struct ConnectionInfo {
    std::string local;   // address
    std::string remote;  // address and port
    std::string device;  // empty for TCP
    int numa_node = -1;
    unsigned responder_resources = 0;
    unsigned initiator_depth = 0;
    size_t inline_send = 0;
    size_t inline_receive = 0;
    unsigned credits = 0;
    uint64_t credit_waits = 0;
};

class Connection {
public:
    virtual ~Connection() = default;

    // Sends a call as soon as credits allow. When this returns, the server can no longer reach the call's
    // memory. The caller holds a reference to the connection meanwhile. Errors:
    //   ECONNRESET  the connection is gone, and the server may or may not have executed the call
    //   EMSGSIZE    the call or its reply did not fit (ERR_CHUNK); the server may have executed it
    //   EACCES      the server rejected the credentials
    //   ENOMEM      its memory could not be registered, so it was not sent
    //   others      the server did not accept the call, or its reply was malformed
    virtual base::Task<base::Result<Reply>> call(const Call& call) = 0;

    // Fails every call with ECONNRESET and releases the hardware.
    virtual void close() = 0;
    [[nodiscard]] virtual bool connected() const = 0;
    [[nodiscard]] virtual ConnectionInfo info() const = 0;
};

// The kernel ties RDMA descriptors to the credentials that opened them: the thread must not change its
// ids or capabilities after its first connect().
// A failure's message is one line that says what to do. Its code is ENODEV (no RDMA device),
// EHOSTUNREACH (no route through one), ECONNREFUSED, ETIMEDOUT, ENOMEM (memlock) or the system's own.
base::Task<base::Result<std::shared_ptr<Connection>>> connect(const ConnectOptions& options, Pool& pool);

}  // namespace xprt
