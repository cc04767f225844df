#include "nfs/proto/callback.h"

#include "nfs/proto/attributes.h"

namespace nfs {

namespace {

enum class CallbackOp : uint32_t {
    getattr = 3,
    recall = 4,
    recall_any = 8,
    recall_slot = 10,
    sequence = 11,
    notify_lock = 13,
    offload = 15,
    illegal = 10044,
};

constexpr auto kSequencePos = static_cast<Status>(10064);
constexpr auto kTooManyOps = static_cast<Status>(10070);
constexpr auto kOpNotInSession = static_cast<Status>(10071);

Status sequence(xprt::Decoder& in, xprt::Encoder& out, CallbackTarget& target) {
    const auto arguments = in.get<SequenceArguments>();
    for (uint32_t lists = in.count(20); lists > 0; --lists) {  // referring calls
        in.fixed(sizeof(SessionId));
        in.fixed(size_t{8} * in.count(8));
    }
    if (!in.ok()) return Status::badxdr;
    if (arguments.slot >= kBackchannel.max_requests) return Status::badslot;
    const Status status = target.check_session(arguments.session);
    if (status == Status::ok) out(arguments.session, arguments.sequence, arguments.slot, 0U, 0U);
    return status;
}

Status getattr(xprt::Decoder& in, xprt::Encoder& out, CallbackTarget& target) {
    const FileHandle file(in.opaque(kMaxFileHandle));
    const Bitmap wanted = Bitmap::decode(in);
    if (!in.ok()) return Status::badxdr;
    const std::optional<CallbackTarget::Version> version = target.delegated_version(file);
    if (!version) return Status::badhandle;
    Bitmap given;
    for (const Attr attr : {Attr::change, Attr::size}) {
        if (wanted.has(attr)) given.set(attr);
    }
    given.encode(out);
    out((given.has(Attr::change) ? 8U : 0U) + (given.has(Attr::size) ? 8U : 0U));
    if (given.has(Attr::change)) out(version->change);
    if (given.has(Attr::size)) out(version->size);
    return Status::ok;
}

Status execute(CallbackOp op, xprt::Decoder& in, xprt::Encoder& out, CallbackTarget& target) {
    switch (op) {
        case CallbackOp::sequence: return sequence(in, out, target);
        case CallbackOp::getattr: return getattr(in, out, target);
        case CallbackOp::recall: {
            const auto delegation = in.get<Stateid>();
            in.fixed(4);  // truncate
            const FileHandle file(in.opaque(kMaxFileHandle));
            if (in.ok()) target.recall(delegation, file);
            break;
        }
        case CallbackOp::recall_any: {
            const auto keep = in.get<uint32_t>();
            const bool delegations = (Bitmap::decode(in).words[0] & 3) != 0;
            if (in.ok() && delegations) target.recall_any(keep);
            break;
        }
        case CallbackOp::notify_lock: {
            const FileHandle file(in.opaque(kMaxFileHandle));
            in.fixed(8);
            xprt::Decoder owner(in.fixed(in.get<uint32_t>()));
            if (in.ok()) target.notify_lock(file, owner.get<uint64_t>());
            break;
        }
        case CallbackOp::recall_slot: in.fixed(4); break;  // the next SEQUENCE reply has the same target
        case CallbackOp::illegal: return Status::op_illegal;
        default: return Status::notsupp;
    }
    return in.ok() ? Status::ok : Status::badxdr;
}

}  // namespace

bool serve_callback(xprt::Decoder& arguments, xprt::Encoder& results, CallbackTarget& target) {
    const std::string_view tag = arguments.opaque(128);
    const auto minor_version = arguments.get<uint32_t>();
    arguments.fixed(4);  // callback_ident
    const uint32_t count = arguments.count();
    if (!arguments.ok()) return false;

    const size_t status_at = results.size();
    results(Status::ok, tag, 0U);
    const size_t count_at = results.size() - 4;
    Status status = minor_version == 1 || minor_version == 2 ? Status::ok : Status::minor_vers_mismatch;
    for (uint32_t index = 0; index < count && status == Status::ok; ++index) {
        auto op = arguments.get<CallbackOp>();
        if (op < CallbackOp::getattr || op > CallbackOp::offload) op = CallbackOp::illegal;
        results(op, Status::ok);
        const size_t op_status_at = results.size() - 4;
        if (index >= kBackchannel.max_operations) {
            status = kTooManyOps;
        } else if ((index == 0) != (op == CallbackOp::sequence)) {
            status = index == 0 ? kOpNotInSession : kSequencePos;
        } else {
            status = execute(op, arguments, results, target);
        }
        results.patch(op_status_at, static_cast<uint32_t>(status));
        results.patch(count_at, index + 1);
    }
    results.patch(status_at, static_cast<uint32_t>(status));
    return true;
}

}  // namespace nfs
