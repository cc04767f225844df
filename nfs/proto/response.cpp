#include "nfs/proto/response.h"

#include <fmt/core.h>

namespace nfs {

namespace {

// knfsd misplaces a READ's data if the results before it run past the reply's first page.
constexpr size_t kSafeReadOffset = 3968;

bool is_dot(std::string_view name) {
    return name == "." || name == "..";
}

}  // namespace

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
            const Compound::Operation operation = operations[out_.completed];
            const auto answered = xdr_.get<Op>();
            const auto status = xdr_.get<Status>();
            if (status != Status::ok) {
                if (status == Status::denied && operation.op == Op::lockt) conflict(add<LockRange>());
                return xdr_.ok() && status == out_.status &&
                       (answered == operation.op || answered == Op::illegal);
            }
            if (answered != operation.op) return false;
            result(operation);
        }
        return xdr_.ok() && (out_.status == Status::ok) == (count == operations.size());
    }

private:
    // Makes room for the present operation's result, whose type is the one that Compound promised.
    template <class T>
    T& add() {
        if (out_.results_.empty()) out_.results_.reserve(compound_.results());
        out_.places_[out_.completed] = out_.results_.size() + 1;
        return std::get<T>(out_.results_.emplace_back(std::in_place_type<T>));
    }

    void result(Compound::Operation operation) {
        switch (operation.op) {
            case Op::sequence: xdr_(out_.sequence.emplace()); break;
            case Op::getfh: require(!(add<FileHandle>() = xdr_.opaque(kMaxFileHandle)).empty()); break;
            case Op::getattr: getattr(operation.form); break;
            case Op::access: {
                const auto supported = xdr_.get<uint32_t>();
                add<uint32_t>() = supported & xdr_.get<uint32_t>();
                break;
            }
            case Op::setattr: Bitmap::decode(xdr_); break;
            case Op::create:
                xdr_(add<ChangeInfo>());
                Bitmap::decode(xdr_);
                break;
            case Op::link:
            case Op::remove:
            case Op::setxattr:
            case Op::removexattr: xdr_(add<ChangeInfo>()); break;
            case Op::rename: {
                auto& renamed = add<RenameResult>();
                xdr_(renamed.source, renamed.target);
                break;
            }
            case Op::readlink:
                require((add<std::string>() = xdr_.opaque(4095)).find('\0') == std::string::npos);
                break;
            case Op::getxattr: add<std::string>() = xdr_.opaque(kMaxXattr); break;
            case Op::listxattrs: listxattrs(add<XattrNames>()); break;
            case Op::readdir: readdir(add<ReaddirResult>()); break;
            case Op::open: open(add<OpenResult>()); break;
            case Op::close: xdr_.fixed(16); break;
            case Op::lock:
            case Op::locku: xdr_(add<Stateid>()); break;
            case Op::lockt: add<LockRange>(); break;
            case Op::read: read(); break;
            case Op::write: write(add<WriteResult>()); break;
            case Op::commit: xdr_(add<Verifier>()); break;
            case Op::copy: copy(add<WriteResult>()); break;
            case Op::seek:
                xdr_.fixed(4);  // whether that is the end of the file
                require((add<uint64_t>() = xdr_.get<uint64_t>()) <= INT64_MAX);
                break;
            case Op::test_stateid: test_stateid(add<std::vector<Status>>()); break;
            case Op::exchange_id: exchange_id(add<ExchangeIdResult>()); break;
            case Op::create_session: create_session(add<SessionResult>()); break;
            case Op::bind_conn_to_session: bind_conn_to_session(add<SessionResult>()); break;
            default: break;  // nothing but a status
        }
    }

    void require(bool condition) {
        if (!condition) xdr_.fail();
    }

    void getattr(Compound::Operation::Form form) {
        using Form = Compound::Operation::Form;
        FsInfo info;
        std::string_view acl;
        if (form == Form::usual) return decode_attributes(xdr_, add<Attributes>(), info, acl);
        Attributes unused;
        decode_attributes(xdr_, unused, info, acl);
        if (form == Form::acl) add<std::string>() = acl;
        if (form == Form::file_system) add<FsInfo>() = info;
    }

    void read() {
        const bool misplaced = reply_.results.size() - xdr_.rest().size() > kSafeReadOffset;
        const bool eof = xdr_.get<bool>();
        xprt::Buffer data = reply_.take_data(xdr_, compound_.read_count());
        if (!misplaced) add<ReadResult>() = {std::move(data), eof};
    }

    void write(WriteResult& out) {
        out.count = xdr_.get<uint32_t>();
        xdr_(out.stability, out.verifier);
        require(out.count <= compound_.write_count() && out.stability <= Stability::file_sync);
    }

    void copy(WriteResult& out) {
        require(xdr_.get<uint32_t>() == 0);  // no callback id: the copy had to be synchronous
        xdr_(out.count, out.stability, out.verifier);
        xdr_.fixed(8);
    }

    void readdir(ReaddirResult& out) {
        xdr_(out.verifier);
        out.entries.reserve(xdr_.rest().size() / 200);
        FsInfo unused;
        std::string_view acl;
        while (xdr_.get<bool>()) {
            DirEntry& entry = out.entries.emplace_back();
            xdr_(entry.cookie);
            entry.name = xdr_.opaque(kMaxOpaque);
            decode_attributes(xdr_, entry.attributes, unused, acl);
            if (is_dot(entry.name)) {
                out.entries.pop_back();
                continue;
            }
            require(!entry.name.empty() && entry.cookie > 2 &&
                    entry.name.find_first_of(std::string_view("/\0", 2)) == std::string::npos);
        }
        xdr_(out.eof);
        require(out.eof || !out.entries.empty());
    }

    void listxattrs(XattrNames& out) {
        xdr_(out.cookie);
        for (uint32_t left = xdr_.count(); left > 0; --left) {
            out.names.emplace_back(xdr_.opaque(255));
            require(out.names.back().find('\0') == std::string::npos);
        }
        xdr_(out.eof);
        require(out.eof || !out.names.empty());
    }

    void open(OpenResult& out) {
        xdr_(out.id, out.change);
        xdr_.fixed(4);  // flags
        Bitmap::decode(xdr_);
        xdr_(out.delegation_type);
        switch (out.delegation_type) {
            case DelegationType::none: break;
            case DelegationType::read:
            case DelegationType::write:
                xdr_(out.delegation, out.recalled);
                if (out.delegation_type == DelegationType::write) xdr_.fixed(12);  // space limit
                xdr_.fixed(12);  // an ACE, which ACCESS makes unnecessary
                xdr_.opaque(kMaxOpaque);
                break;
            case DelegationType::none_ext: {
                constexpr uint32_t kContention = 1, kResource = 2;
                const auto why = xdr_.get<uint32_t>();
                if (why == kContention || why == kResource) xdr_.fixed(4);
                out.delegation_type = DelegationType::none;
                break;
            }
            default: xdr_.fail();
        }
    }

    void conflict(LockRange& out) {
        xdr_(out.first);
        const auto length = xdr_.get<uint64_t>();
        out.type = xdr_.get<uint32_t>() % 2 == 1 ? LockType::read : LockType::write;
        out.first = std::min<uint64_t>(out.first, INT64_MAX);
        const bool open_ended = length == 0 || length > INT64_MAX - out.first;
        out.last = open_ended ? kToEndOfFile : out.first + length - 1;
    }

    void test_stateid(std::vector<Status>& out) {
        for (uint32_t left = xdr_.count(); left > 0; --left) out.push_back(xdr_.get<Status>());
    }

    void exchange_id(ExchangeIdResult& out) {
        xdr_(out.client_id, out.sequence);
        xdr_.fixed(4);                       // flags
        require(xdr_.get<uint32_t>() == 0);  // SP4_NONE
        xdr_(out.server);
    }

    void create_session(SessionResult& out) {
        xdr_(out.session);
        xdr_.fixed(4);  // sequence
        out.backchannel = (xdr_.get<uint32_t>() & kBackDirection) != 0;
        xdr_(out.fore);
        require(out.fore.max_requests > 0 && out.fore.max_request >= 8192 && out.fore.max_response >= 8192);
    }

    void bind_conn_to_session(SessionResult& out) {
        xdr_(out.session);
        out.backchannel = (xdr_.get<uint32_t>() & kBackDirection) != 0;
        xdr_.fixed(4);
    }

    static constexpr uint32_t kBackDirection = 2;  // CDFS4_BACK and CREATE_SESSION4_FLAG_CONN_BACK_CHAN
    const Compound& compound_;
    const xprt::Reply& reply_;
    xprt::Decoder xdr_;
    Response& out_;
};

std::vector<Attributes*> Response::with_names() {
    std::vector<Attributes*> found;
    for (Result& result : results_) {
        if (auto* attributes = std::get_if<Attributes>(&result);
            attributes != nullptr && attributes->has_names())
            found.push_back(attributes);
        if (auto* listing = std::get_if<ReaddirResult>(&result)) {
            for (DirEntry& entry : listing->entries) {
                if (entry.attributes.has_names()) found.push_back(&entry.attributes);
            }
        }
    }
    return found;
}

Answer decode_response(const Compound& compound, const xprt::Reply& reply) {
    auto response = std::make_unique<Response>();
    if (!ResultDecoder(compound, reply, *response).decode()) {
        return base::fail(EPROTO, fmt::format("the server's reply to {} is malformed", compound.name()));
    }
    return Answer(std::move(response));
}

}  // namespace nfs
