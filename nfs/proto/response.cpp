#include "nfs/proto/response.h"

#include <fmt/core.h>

namespace nfs {

namespace {

// knfsd misplaces a READ's data if the results before it run past the reply's first page.
constexpr size_t kSafeReadOffset = 3968;

bool is_dot(std::string_view name) {
    return name == "." || name == "..";
}

class ResultDecoder {
public:
    ResultDecoder(const Compound& compound, const xprt::Reply& reply, Response& response)
        : compound_(compound), reply_(reply), xdr_(reply.results.bytes()), out_(response) {}

    bool decode() {
        const Compound::Operations& operations = compound_.operations();
        xdr_(out_.status);
        xdr_.opaque(kMaxOpaque);
        const uint32_t count = xdr_.count(8);
        if (count > operations.size()) return false;
        for (; out_.completed < count && xdr_.ok(); ++out_.completed) {
            const Op op = operations[out_.completed];
            const auto answered = xdr_.get<Op>();
            const auto status = xdr_.get<Status>();
            if (status != Status::ok) {
                if (status == Status::denied && (op == Op::lock || op == Op::lockt)) lock_denied();
                return xdr_.ok() && status == out_.status && (answered == op || answered == Op::illegal);
            }
            if (answered != op) return false;
            out_.succeeded.set(static_cast<uint32_t>(op));
            result(op);
        }
        return xdr_.ok() && (out_.status == Status::ok) == (count == operations.size());
    }

private:
    void result(Op op) {
        switch (op) {
            case Op::sequence: xdr_(out_.sequence); break;
            case Op::getfh:
                out_.handle = xdr_.opaque(kMaxFileHandle);
                require(!out_.handle.empty());
                break;
            case Op::getattr: getattr(); break;
            case Op::access:
                out_.access_after_open = out_.done(Op::open);
                out_.allowed = xdr_.get<uint32_t>();
                out_.allowed &= xdr_.get<uint32_t>();
                break;
            case Op::setattr: Bitmap::decode(xdr_); break;
            case Op::create:
                xdr_(out_.change);
                Bitmap::decode(xdr_);
                break;
            case Op::link:
            case Op::remove:
            case Op::setxattr:
            case Op::removexattr: xdr_(out_.change); break;
            case Op::rename: xdr_(out_.change, out_.target_change); break;
            case Op::readlink:
                out_.text = xdr_.opaque(4095);
                require(out_.text.find('\0') == std::string::npos);
                break;
            case Op::getxattr: out_.text = xdr_.opaque(kMaxXattr); break;
            case Op::listxattrs: listxattrs(); break;
            case Op::readdir: readdir(); break;
            case Op::open: open(); break;
            case Op::close: xdr_.fixed(16); break;
            case Op::lock:
            case Op::locku: xdr_(out_.stateid); break;
            case Op::read: read(); break;
            case Op::write:
                out_.count = xdr_.get<uint32_t>();
                xdr_(out_.stability, out_.verifier);
                require(out_.count <= compound_.write_count() && out_.stability <= Stability::file_sync);
                break;
            case Op::commit: xdr_(out_.commit_verifier); break;
            case Op::copy:
                require(xdr_.get<uint32_t>() == 0);  // no callback id: the copy had to be synchronous
                xdr_(out_.count, out_.stability, out_.verifier);
                xdr_.fixed(8);
                break;
            case Op::seek:
                xdr_(out_.eof, out_.count);
                require(out_.count <= INT64_MAX);
                break;
            case Op::test_stateid:
                for (uint32_t left = xdr_.count(); left > 0; --left)
                    out_.statuses.push_back(xdr_.get<Status>());
                break;
            case Op::exchange_id: exchange_id(); break;
            case Op::create_session: create_session(); break;
            case Op::bind_conn_to_session:
                xdr_(handshake().session);
                handshake().backchannel = (xdr_.get<uint32_t>() & kBackDirection) != 0;
                xdr_.fixed(4);
                break;
            default: break;  // nothing but a status
        }
    }

    void require(bool condition) {
        if (!condition) xdr_.fail();
    }

    void getattr() {
        std::string_view acl;
        out_.attributes_after_open = out_.done(Op::open);
        out_.attributes.reserve(3);
        decode_attributes(xdr_, out_.attributes.emplace_back(), out_.info, acl);
        out_.has_names |= out_.attributes.back().has_names();
        if (out_.attributes.back().present == Bitmap{Attr::acl}) out_.text = acl;
    }

    void read() {
        const bool misplaced = reply_.results.size() - xdr_.rest().size() > kSafeReadOffset;
        xdr_(out_.eof);
        out_.data = reply_.take_data(xdr_, compound_.read_count());
        if (misplaced) out_.succeeded.reset(static_cast<uint32_t>(Op::read));
    }

    void readdir() {
        xdr_(out_.verifier);
        out_.entries.reserve(xdr_.rest().size() / 200);
        FsInfo unused;
        std::string_view acl;
        while (xdr_.get<bool>()) {
            DirEntry& entry = out_.entries.emplace_back();
            xdr_(entry.cookie);
            entry.name = xdr_.opaque(kMaxOpaque);
            decode_attributes(xdr_, entry.attributes, unused, acl);
            out_.has_names |= entry.attributes.has_names();
            if (is_dot(entry.name)) {
                out_.entries.pop_back();
                continue;
            }
            require(!entry.name.empty() && entry.cookie > 2 &&
                    entry.name.find_first_of(std::string_view("/\0", 2)) == std::string::npos);
        }
        xdr_(out_.eof);
        require(out_.eof || !out_.entries.empty());
    }

    void listxattrs() {
        xdr_(out_.count);
        for (uint32_t left = xdr_.count(); left > 0; --left) {
            out_.names.emplace_back(xdr_.opaque(255));
            require(out_.names.back().find('\0') == std::string::npos);
        }
        xdr_(out_.eof);
        require(out_.eof || !out_.names.empty());
    }

    void open() {
        OpenResult& open = out_.open;
        xdr_(out_.stateid, out_.change);
        xdr_.fixed(4);  // flags
        Bitmap::decode(xdr_);
        xdr_(open.delegation_type);
        switch (open.delegation_type) {
            case DelegationType::none: break;
            case DelegationType::read:
            case DelegationType::write:
                xdr_(open.delegation, open.recalled);
                if (open.delegation_type == DelegationType::write) xdr_.fixed(12);  // space limit
                xdr_.fixed(12);  // an ACE, which ACCESS makes unnecessary
                xdr_.opaque(kMaxOpaque);
                break;
            case DelegationType::none_ext: {
                constexpr uint32_t kContention = 1, kResource = 2;
                const auto why = xdr_.get<uint32_t>();
                if (why == kContention || why == kResource) xdr_.fixed(4);
                open.delegation_type = DelegationType::none;
                break;
            }
            default: xdr_.fail();
        }
    }

    void lock_denied() {
        LockRange& conflict = out_.conflict;
        xdr_(conflict.first);
        const auto length = xdr_.get<uint64_t>();
        conflict.type = xdr_.get<uint32_t>() % 2 == 1 ? LockType::read : LockType::write;
        conflict.first = std::min<uint64_t>(conflict.first, INT64_MAX);
        const bool open_ended = length == 0 || length > INT64_MAX - conflict.first;
        conflict.last = open_ended ? kToEndOfFile : conflict.first + length - 1;
    }

    void exchange_id() {
        xdr_(handshake().client_id, handshake().sequence);
        xdr_.fixed(4);                       // flags
        require(xdr_.get<uint32_t>() == 0);  // SP4_NONE
        xdr_(handshake().server);
    }

    void create_session() {
        xdr_(handshake().session);
        xdr_.fixed(4);  // sequence
        handshake().backchannel = (xdr_.get<uint32_t>() & kBackDirection) != 0;
        xdr_(handshake().fore);
        const ChannelAttributes& fore = handshake().fore;
        require(fore.max_requests > 0 && fore.max_request >= 8192 && fore.max_response >= 8192);
    }

    Handshake& handshake() {
        if (!out_.handshake) out_.handshake = std::make_unique<Handshake>();
        return *out_.handshake;
    }

    static constexpr uint32_t kBackDirection = 2;  // CDFS4_BACK and CREATE_SESSION4_FLAG_CONN_BACK_CHAN
    const Compound& compound_;
    const xprt::Reply& reply_;
    xprt::Decoder xdr_;
    Response& out_;
};

}  // namespace

Answer decode_response(const Compound& compound, const xprt::Reply& reply) {
    auto response = std::make_unique<Response>();
    if (!ResultDecoder(compound, reply, *response).decode()) {
        return base::fail(EPROTO, fmt::format("the server's reply to {} is malformed", compound.name()));
    }
    return Answer(std::move(response));
}

}  // namespace nfs
