#include "xprt/rdma/connection.h"

#include <algorithm>
#include <random>

#include "base/log.h"
#include "xprt/rdma/endpoint.h"
#include "xprt/requester.h"

namespace xprt::rdma {

namespace {

using namespace std::chrono_literals;

constexpr base::Duration kProbeInterval = 1s;
constexpr base::Duration kShortageInterval = 2ms;
constexpr unsigned kMessagesPerPass = 16;

uint64_t next_stamp() {
    thread_local std::mt19937_64 stamps(std::random_device{}());
    return stamps();
}

class RdmaConnection final : public Requester {
public:
    RdmaConnection(const ConnectOptions& options, Pool& pool, std::unique_ptr<Endpoint> endpoint)
        : Requester(options, pool, endpoint->info(), endpoint->device().software()),
          limits_(endpoint->limits()),
          endpoint_(std::move(endpoint)) {
        endpoint_->cm().on_end([this](const base::Error& cause) {
            const auto self = shared_from_this();
            // Replies that came before the end still count.
            while (connected() && receive().value_or(false)) {
            }
            lose(cause);
        });
    }
    ~RdmaConnection() override { close(); }

    base::Task<base::Result<Reply>> call(const Call& call) override {
        const auto self = shared_from_this();
        RdmaPending pending(options_, call);
        const Plan chosen = plan(limits_, pending.header.bytes().size(), call);
        // One buffer serves both chunks, so no call holds one while it waits for the other.
        co_await admit(pending, call, chosen.write_chunk + chosen.reply_chunk);
        while (!pending.outcome) {
            const auto sent = send(pending, call, chosen);
            if (sent) {
                co_await pending.changed.wait();
                break;
            }
            pending.keys.clear();
            pending.long_call = {};
            if (will_pass(sent.error())) {
                co_await base::sleep(kShortageInterval);
                pending.queued += kShortageInterval;
                if (!connected()) pending.outcome = reset();
            } else {
                complete(pending, base::fail(sent));
            }
        }
        co_return std::move(*pending.outcome);
    }

    bool poll() override { return !idle() && step(); }

    bool step() {
        const auto self = shared_from_this();
        const auto worked = progress();
        if (!worked) lose(worked.error());
        return worked.value_or(true);
    }

    bool arm() override {
        if (endpoint_->sends().has_unposted()) return true;
        if (endpoint_->armed()) return false;
        const auto self = shared_from_this();
        const auto fresh = endpoint_->arm();
        if (!fresh) lose(fresh.error());
        // What arrived before the queue was armed raises no event.
        return !fresh || step();
    }

private:
    struct RdmaPending : Pending {
        using Pending::Pending;
        Offer offer;
        Buffer long_call;
        std::vector<Keys> keys;  // of all that the server may reach
    };

    // Only the server's own calls can arrive, and they raise an event.
    [[nodiscard]] bool idle() const {
        return awaited_replies() == 0 && endpoint_->armed() && !endpoint_->sends().has_unposted() &&
               !endpoint_->sends().has_awaited();
    }

    void release() override {
        probe_timer_.cancel();
        endpoint_.reset();
    }

    // A full send queue drains, and calls in flight give back what they have pinned.
    [[nodiscard]] bool will_pass(const base::Error& shortage) const {
        return shortage.code == EAGAIN ||
               (shortage.code == ENOMEM && (awaited_replies() > 0 || pool_.has_busy_registration()));
    }

    // Memory that a call cannot wait for: the pool's if it has some, and otherwise a regbuf of its own.
    base::Result<Buffer> memory_now(size_t size) {
        if (Buffer pooled = pool_.try_acquire(size); !pooled.empty()) return pooled;
        auto own = Regbuf::allocate(size, endpoint_->device().numa_node(), Access::remote);
        if (!own) return base::fail(own);
        const std::shared_ptr<Regbuf> regbuf = std::move(*own);
        return Buffer(regbuf, regbuf->bytes(), regbuf.get());
    }

    base::Result<Keys> hold_keys(RdmaPending& pending, const Buffer& memory) {
        if (memory.regbuf() == nullptr) return base::fail(EINVAL, "a call's payload is not from the pool");
        auto keys = endpoint_->device().keys(*memory.regbuf());
        if (keys) pending.keys.push_back(*keys);
        return keys;
    }

    base::Result<> offer_chunks(RdmaPending& pending, const Call& call, const Plan& chosen) {
        const size_t size = chosen.write_chunk + chosen.reply_chunk;
        if (size == 0) return {};
        if (pending.memory.empty()) {
            auto memory = memory_now(size);
            if (!memory) return base::fail(memory);
            pending.memory = std::move(*memory);
        }
        const auto keys = hold_keys(pending, pending.memory);
        if (!keys) return base::fail(keys);
        Offer& offer = pending.offer;
        offer.write = pending.memory.slice(0, std::min(chosen.write_chunk, call.max_data));
        offer.reply = pending.memory.slice(chosen.write_chunk, chosen.reply_chunk);
        offer.stamp = next_stamp();
        stamp(offer.write.bytes(), offer.stamp);
        stamp(offer.reply.bytes(), offer.stamp);
        add_segments(offer.header.write, pending.memory.bytes().first(chosen.write_chunk), (*keys)->rkey,
                     limits_);
        add_segments(offer.header.reply, offer.reply.bytes(), (*keys)->rkey, limits_);
        return {};
    }

    // A position-zero chunk holds the whole padded message. The payload stays where it is.
    base::Result<> offer_long_call(RdmaPending& pending, const Call& call, uint32_t payload_rkey) {
        auto memory = memory_now(pending.size - call.payload.size());
        if (!memory) return base::fail(memory);
        pending.long_call = std::move(*memory);
        const auto keys = hold_keys(pending, pending.long_call);
        if (!keys) return base::fail(keys);

        uint8_t* const start = pending.long_call.data();
        uint8_t* middle = std::ranges::copy(pending.header.bytes(), start).out;
        middle = std::ranges::copy(call.head, middle).out;
        uint8_t* end = std::fill_n(middle, xdr_round_up(call.payload.size()) - call.payload.size(), 0);
        end = std::ranges::copy(call.tail, end).out;
        if (call.payload.empty()) middle = end;

        Header& header = pending.offer.header;
        header.proc = Proc::nomsg;
        add_segments(header.read, {start, middle}, (*keys)->rkey, limits_);
        add_segments(header.read, call.payload.bytes(), payload_rkey, limits_);
        add_segments(header.read, {middle, end}, (*keys)->rkey, limits_);
        return {};
    }

    // Queues the call's Send. After a failure nothing is queued, and it can be tried again.
    base::Result<> send(RdmaPending& pending, const Call& call, const Plan& chosen) {
        Sends& sends = endpoint_->sends();
        if (auto ready = sends.reserve(Endpoint::kSendHeadroom); !ready) return ready;
        if (auto ready = endpoint_->expect(awaited_replies() + 1); !ready) return ready;
        Header& header = pending.offer.header;
        header = {.xid = pending.xid, .credits = endpoint_->max_calls()};
        const auto payload = call.payload.empty() ? Keys() : hold_keys(pending, call.payload);
        if (!payload) return base::fail(payload);
        const uint32_t rkey = *payload ? (*payload)->rkey : 0;
        if (auto offered = offer_chunks(pending, call, chosen); !offered) return offered;
        if (chosen.form == Form::position_zero) {
            if (auto offered = offer_long_call(pending, call, rkey); !offered) return offered;
        } else if (chosen.form == Form::read_chunk) {
            // The round-up is left out of both the chunk and the inline stream.
            header.position = static_cast<uint32_t>(pending.header.bytes().size() + call.head.size());
            add_segments(header.read, call.payload.bytes(), rkey, limits_);
        }

        const Bytes lists = encode(header);
        if (lists.size() > limits_.inline_send) return base::fail(EMSGSIZE, "a call needs too many segments");
        if (chosen.form == Form::position_zero) {
            sends.send({lists});
        } else {
            const Bytes gathered = chosen.form == Form::gathered ? call.payload.bytes() : Bytes();
            sends.send({lists, pending.header.bytes(), call.head}, call.tail, gathered, *payload);
        }
        expect_reply(pending);
        if (!probe_timer_.pending()) await_silence();
        return {};
    }

    Bytes encode(const Header& header) {
        encoder_.clear();
        header.encode(encoder_);
        return encoder_.bytes();
    }

    // Once its calls are acknowledged a queue pair is silent, and would never learn that the peer has died.
    void await_silence() {
        heard_ = false;
        probe_timer_.start(kProbeInterval, [this] {
            if (awaited_replies() == 0) return;
            Sends& sends = endpoint_->sends();
            if (!heard_ && sends.reserve(Endpoint::kSendHeadroom / 2)) sends.probe();
            await_silence();
        });
    }

    base::Result<bool> progress() {
        if (const auto reaped = endpoint_->sends().reap(); !reaped) {
            while (connected() && receive().value_or(false)) {
            }
            return base::fail(reaped);
        }
        unsigned messages = 0;
        for (; messages < kMessagesPerPass; ++messages) {
            auto received = receive();
            if (!received || !connected()) return received;
            if (!*received) break;
        }
        if (!endpoint_->sends().has_unposted()) return messages > 0;
        if (const auto posted = endpoint_->sends().flush(); !posted) return base::fail(posted);
        return true;
    }

    // Handles one message, if there is one.
    base::Result<bool> receive() {
        auto message = endpoint_->receive();
        if (!message) return base::fail(message);
        if (!*message) return false;
        heard_ = true;
        auto handled = handle(**message);
        message->reset();
        // A callback or a stray reply has taken a Receive that no call will replace.
        if (handled && connected()) handled = endpoint_->expect(awaited_replies());
        if (!handled) return base::fail(handled);
        return true;
    }

    base::Result<> handle(const Buffer& message) {
        if (message.size() < kFixedHeader) return base::fail(EPROTO, "the server sent a truncated message");
        Decoder decoder(message.bytes());
        const Header header = Header::decode(decoder);
        const Buffer body = message.slice(message.size() - decoder.rest().size(), decoder.rest().size());
        // The two directions choose their XIDs independently (RFC 8167, section 2.4).
        const auto prefix = header.proc == Proc::msg ? rpc::peek(body.bytes()) : std::nullopt;
        if (prefix && prefix->is_call) return answer(header, body);

        auto* pending = static_cast<RdmaPending*>(find(header.xid));
        if (pending == nullptr) {
            base::log::debug("dropped a reply to unknown XID {:#x}", header.xid);
        } else if (decoder.ok()) {
            set_credits(std::clamp(header.credits, 1U, endpoint_->max_calls()));
            complete(*pending, accept(pending->offer, header, body));
        } else {
            complete(*pending, base::fail(EPROTO, "the server sent a malformed RPC-over-RDMA header"));
        }
        return {};
    }

    base::Result<> answer(const Header& header, const Buffer& call) {
        std::optional<Encoder> reply;
        if (header.read.empty() && header.write.empty() && header.reply.empty()) {
            reply = rpc::answer(call.bytes(), options_.callback_program, options_.on_callback,
                                limits_.inline_send - kEmptyHeader);
        }
        if (!connected()) return {};
        if (!reply) return base::fail(EPROTO, "the server sent a malformed callback");
        auto ready = endpoint_->sends().reserve(0);
        if (!ready && ready.error().code == EAGAIN) {
            return base::fail(EPROTO, "the server sends more callbacks than it has credits for");
        }
        if (!ready) return ready;
        endpoint_->sends().send({encode({header.xid, Endpoint::kCallbackCredits}), reply->bytes()});
        return {};
    }

    const Limits limits_;
    std::unique_ptr<Endpoint> endpoint_;  // null once closed
    Encoder encoder_;
    base::Timer probe_timer_;
    bool heard_ = false;  // since the probe timer started
};

}  // namespace

base::Task<base::Result<std::shared_ptr<Connection>>> connect(ConnectOptions options, Pool& pool) {
    auto endpoint = co_await Endpoint::connect(options, pool);
    if (!endpoint) co_return base::fail(endpoint);
    const ConnectionInfo info = (*endpoint)->info();
    base::log::at(
        options.log_level,
        "connected to {} over RDMA: device {}, NUMA node {}, responder resources {}, initiator depth {}, "
        "inline send {}, inline receive {}",
        info.remote, info.device, info.numa_node, info.responder_resources, info.initiator_depth,
        info.inline_send, info.inline_receive);
    co_return std::make_shared<RdmaConnection>(options, pool, std::move(*endpoint));
}

}  // namespace xprt::rdma
