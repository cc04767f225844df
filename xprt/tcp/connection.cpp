#include "xprt/tcp/connection.h"

#include <sys/uio.h>

#include <algorithm>

#include "base/log.h"
#include "xprt/requester.h"
#include "xprt/tcp/record.h"
#include "xprt/tcp/socket.h"

namespace xprt::tcp {

namespace {

constexpr size_t kSmallReply = 4096;  // these need no pool memory
constexpr size_t kMaxPieces = 256;    // in one write
constexpr size_t kMaxUnsentAnswers = 64;
constexpr unsigned kReadsPerPass = 4;
constexpr base::Duration kCheckInterval = std::chrono::seconds(1);
constexpr unsigned kMaxUnansweredChecks = 4;
constexpr std::array<uint8_t, 3> kZeros{};

// A record on its way out. A call's pieces are its caller's memory.
struct Outgoing {
    uint32_t mark = 0;
    std::array<Bytes, 6> pieces;  // what is left to write
    bool* written = nullptr;
    std::optional<Encoder> answer;
};

class TcpConnection final : public Requester {
public:
    TcpConnection(const ConnectOptions& options, Pool& pool, const ConnectionInfo& info, bool local,
                  std::unique_ptr<Watched> socket)
        : Requester(options, pool, info, local),
          socket_(std::move(socket)),
          reader_(std::in_place, options.max_message, std::bind_front(&TcpConnection::memory_for, this)) {
        watch_for_input();
    }
    ~TcpConnection() override { close(); }

    base::Task<base::Result<Reply>> call(const Call& call) override {
        const auto self = shared_from_this();
        TcpPending pending(options_, call);
        const size_t largest_reply = std::min(
            rpc::kMaxReplyHeader + call.max_results + xdr_round_up(call.max_data), options_.max_message);
        const size_t memory = largest_reply > kSmallReply ? largest_reply : 0;
        co_await admit(pending, call, memory);
        if (!pending.outcome) {
            const Bytes padding(kZeros.data(), xdr_round_up(call.payload.size()) - call.payload.size());
            Outgoing& record = queue_.emplace_back();
            record.pieces = {mark(record, pending.size),
                             pending.header.bytes(),
                             call.head,
                             call.payload.bytes(),
                             padding,
                             call.tail};
            record.written = &pending.written;
            expect_reply(pending);
            if (!path_check_.pending()) check_path(0);
            co_await pending.changed.wait();
        }
        co_return std::move(*pending.outcome);
    }

    // A loop that sleeps between calls learns of input from the watch, and wastes no read. One that keeps
    // polling looks at watches rarely, so then the socket is asked.
    bool poll() override {
        const bool ask = readable_ || (++quiet_passes_ > 1 && awaited_replies() > 0);
        if (!ask && (queue_.empty() || !writable_)) return false;
        const auto self = shared_from_this();
        bool worked = ask && receive();
        worked |= connected() && flush();
        if (worked) quiet_passes_ = 0;
        return worked;
    }

    bool arm() override {
        quiet_passes_ = 0;
        return readable_ || (writable_ && !queue_.empty());
    }

private:
    struct TcpPending : Pending {
        using Pending::Pending;
        bool written = false;
    };

    void release() override {
        path_check_.cancel();
        socket_.reset();
        queue_.clear();
        reader_.reset();
    }

    // Keepalive rests while there is something to send. TCP_USER_TIMEOUT would cover that, but it also ends a
    // connection whose peer answers every probe and only keeps its window closed, as a busy server does.
    void check_path(unsigned unanswered) {
        path_check_.start(kCheckInterval, [this, unanswered] {
            const auto self = shared_from_this();
            if (awaited_replies() == 0) return;
            if (!is_unanswered(socket_->fd(), kCheckInterval)) return check_path(0);
            if (unanswered + 1 < kMaxUnansweredChecks) return check_path(unanswered + 1);
            lose({ETIMEDOUT, "the server stopped answering"});
        });
    }

    static Bytes mark(Outgoing& record, size_t size) {
        record.mark = htobe32(kLastFragment | static_cast<uint32_t>(size));
        return {reinterpret_cast<const uint8_t*>(&record.mark), sizeof record.mark};
    }

    bool flush() {
        if (queue_.empty() || !writable_) return false;
        vectors_.clear();
        for (auto record = queue_.begin(); record != queue_.end() && vectors_.size() < kMaxPieces; ++record) {
            for (const Bytes piece : record->pieces) {
                if (!piece.empty()) vectors_.push_back({const_cast<uint8_t*>(piece.data()), piece.size()});
            }
        }
        const msghdr message{.msg_iov = vectors_.data(), .msg_iovlen = vectors_.size()};
        const ssize_t written = sendmsg(socket_->fd(), &message, MSG_NOSIGNAL);
        if (written >= 0) {
            advance(written);
        } else if (errno == EAGAIN) {
            writable_ = false;
            socket_->watch().once(base::Watch::For::writing, [this] { writable_ = true; });
        } else {
            lose({errno});
        }
        return true;
    }

    void advance(size_t written) {
        for (; !queue_.empty(); queue_.pop_front()) {
            Outgoing& record = queue_.front();
            for (Bytes& piece : record.pieces) {
                const size_t taken = std::min(written, piece.size());
                piece = piece.subspan(taken);
                written -= taken;
                if (!piece.empty()) return;
            }
            if (record.answer) {
                --unsent_answers_;
            } else {
                *record.written = true;
            }
        }
    }

    void watch_for_input() {
        readable_ = false;
        socket_->watch().once(base::Watch::For::reading, [this] { readable_ = true; });
    }

    bool receive() {
        for (unsigned reads = 0; reads < kReadsPerPass; ++reads) {
            const auto [body, staging] = reader_->spaces();
            const std::array<iovec, 2> vectors{
                {{body.data(), body.size()}, {staging.data(), staging.size()}}};
            const ssize_t size = readv(socket_->fd(), vectors.data(), vectors.size());
            if (size < 0 && errno == EAGAIN) {
                watch_for_input();
                return reads > 0;
            }
            if (size < 0) lose({errno});
            if (size == 0) lose({ECONNRESET, "the server closed the connection"});
            if (size > 0) take_records(size);
            if (!connected()) break;
            if (static_cast<size_t>(size) < body.size() + staging.size()) {
                watch_for_input();
                break;
            }
        }
        return true;
    }

    void take_records(size_t arrived) {
        reader_->filled(arrived);
        while (connected()) {
            const auto record = reader_->next();
            if (!record) return lose(record.error());
            if (!*record) return;
            handle(**record);
        }
    }

    Buffer memory_for(const rpc::Prefix& prefix, size_t size) const {
        const Pending* pending = prefix.is_call || size <= kSmallReply ? nullptr : find(prefix.xid);
        return pending == nullptr ? Buffer() : pending->memory;
    }

    void handle(const Buffer& record) {
        const auto prefix = rpc::peek(record.bytes());
        if (!prefix) return lose({EPROTO, "the server sent a truncated RPC message"});
        if (prefix->is_call) return answer(record);
        auto* pending = static_cast<TcpPending*>(find(prefix->xid));
        if (pending == nullptr) return base::log::debug("dropped a reply to unknown XID {:#x}", prefix->xid);
        // The queue still points into that call's memory.
        if (!pending->written) return lose({EPROTO, "the server answered a call before receiving it"});
        complete(*pending, Reply{record});
    }

    void answer(const Buffer& call) {
        auto reply = rpc::answer(call.bytes(), options_.callback_program, options_.on_callback, kSmallReply);
        if (!connected()) return;
        if (!reply) return lose({EPROTO, "the server sent a malformed callback"});
        if (++unsent_answers_ > kMaxUnsentAnswers) {
            return lose({EPROTO, "the server sends callbacks without reading the replies"});
        }
        Outgoing& record = queue_.emplace_back();
        const Encoder& encoded = record.answer.emplace(std::move(*reply));
        record.pieces = {mark(record, encoded.size()), encoded.bytes()};
    }

    std::unique_ptr<Watched> socket_;
    std::optional<RecordReader> reader_;
    std::deque<Outgoing> queue_;
    std::vector<iovec> vectors_;
    base::Timer path_check_;
    size_t unsent_answers_ = 0;
    bool readable_ = false;
    bool writable_ = true;
    uint64_t quiet_passes_ = 0;
};

}  // namespace

base::Task<base::Result<std::shared_ptr<Connection>>> connect(ConnectOptions options, Pool& pool) {
    auto socket = co_await open_socket(options);
    if (!socket) co_return base::fail(socket);
    Address local;
    socklen_t size = sizeof local.storage;
    getsockname((*socket)->fd(), reinterpret_cast<sockaddr*>(&local.storage), &size);
    const ConnectionInfo info{
        .local = local.host(), .remote = options.remote.to_string(), .credits = options.max_calls};
    const bool same_machine = info.local == options.remote.host() || info.remote.starts_with("127.");
    base::log::at(options.log_level, "connected to {} over TCP from {}", info.remote, info.local);
    co_return std::make_shared<TcpConnection>(options, pool, info, same_machine, std::move(*socket));
}

}  // namespace xprt::tcp
