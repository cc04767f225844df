#include "nfs/proto/compound.h"

#include <bit>

namespace nfs {

namespace {

constexpr size_t kStateidSize = 16, kChangeInfoSize = 20, kBitmapSize = 24;
constexpr size_t kLockDeniedSize = 32 + kMaxOpaque;
// Room for attributes of no fixed size, where the reply cache does not bound them.
constexpr size_t kUnboundedAllowance = kMaxXattr + 2 * kMaxOpaque;

}  // namespace

Compound::Compound(std::string_view name, Kind kind) : name_(name) {
    head_(std::string_view{}, 0U, 0U);  // tag, minor version, count
    if (kind == Kind::in_session) add(Op::sequence, 36).put(SequenceArguments{});
}

Compound& Compound::add(Op op, size_t result_size) {
    operations_.push_back({op});
    head_.patch(kCountAt, static_cast<uint32_t>(operations_.size()));
    max_results_ += 8 + result_size;
    return put(op);
}

void Compound::add_effect(Op op, size_t result_size, Effect effect) {
    effect_ = std::min(effect_, operations_.size());
    wants_cache_ |= effect != Effect::idempotent;
    repeatable_ &= effect != Effect::once;
    add(op, result_size);
}

void Compound::put_state(const std::shared_ptr<State>& state, const Stateid& otherwise) {
    if (state) uses_.push_back({state, operations_.size() - 1, head_.size()});
    put(otherwise);
}

void Compound::put_state(const IoState& state, uint32_t share_access, const Stateid& otherwise) {
    put_state(state.open, otherwise);
    if (!state.open) return;
    uses_.back().lock = state.lock;
    uses_.back().share_access = share_access;
}

void Compound::put_owner(uint64_t owner) {
    client_id_at_ = head_.size();
    put(uint64_t{0}, uint32_t{sizeof owner}, owner);
}

void Compound::put_wanted(const Bitmap& attrs) {
    if (attrs.has(Attr::acl) && attrs.has(Attr::type) && payload_.empty())
        operations_.back().acl_at = head_.size() + 4;
    attrs.encode(out());
}

bool Compound::drop_acl(size_t operation) {
    const uint32_t at = std::exchange(operations_[operation].acl_at, 0);
    if (at == 0) return false;
    const auto word = xprt::Decoder(head_.bytes().subspan(at)).get<uint32_t>();
    head_.patch(at, word & ~Bitmap{Attr::acl}.words[0]);
    return true;
}

// A cached reply is also a bounded one, which spares a GETATTR with an ACL the cost of a Reply chunk.
bool Compound::cache_this() const {
    return (wants_cache_ || unbounded_) && !large_reply_;
}

void Compound::set_sequence(const SequenceArguments& sequence, uint64_t client_id) {
    head_.patch(kSequenceAt, sequence.session.data(), sequence.session.size());
    size_t at = kSequenceAt + sequence.session.size();
    for (const uint32_t word : {sequence.sequence, sequence.slot, sequence.highest_slot,
                                static_cast<uint32_t>(sequence.cache_this)}) {
        head_.patch(std::exchange(at, at + 4), word);
    }
    if (client_id_at_ != 0) {
        head_.patch(client_id_at_, static_cast<uint32_t>(client_id >> 32));
        head_.patch(client_id_at_ + 4, static_cast<uint32_t>(client_id));
    }
    // The seqid stays 0, which means the most recent one (RFC 8881, section 8.2.2).
    for (Use& use : uses_) {
        use.sent_for = (use.carries_lock() ? use.lock : use.state).get();
        use.sent = use.sent_for->id;
        head_.patch(use.offset + 4, use.sent.other.data(), use.sent.other.size());
    }
}

xprt::Call Compound::as_call(const xprt::AuthSys& auth, size_t max_response_cached) const {
    xprt::Call call{kCompoundProcedure, &auth,        head_.bytes(), payload_,
                    tail_.bytes(),      max_results_, read_count_};
    if (cache_this()) {
        if (unbounded_) call.max_results = std::max(max_results_, max_response_cached);
    } else if (unbounded_) {
        // The results need a Reply chunk anyway, so any data goes in it too.
        call.max_results += kUnboundedAllowance + std::exchange(call.max_data, 0);
    }
    return call;
}

Compound& Compound::putfh(const FileHandle& handle) {
    return add(Op::putfh).put(handle);
}

Compound& Compound::lookup(std::string_view name) {
    return add(Op::lookup).put(name);
}

Asked<uint32_t> Compound::access() {
    return add(Op::access, 8).put(access::kAll).last<uint32_t>();
}

Asked<Attributes> Compound::getattr(const Bitmap& attrs) {
    size_t size = kBitmapSize + 4;
    for (const uint32_t word : attrs.words) size += size_t{16} * std::popcount(word);
    unbounded_ |= attrs.has(Attr::acl) || attrs.has(Attr::owner);
    add(Op::getattr, size);
    put_wanted(attrs);
    return last<Attributes>();
}

Asked<FsInfo> Compound::getattr_of_file_system(const Bitmap& attrs) {
    getattr(attrs);
    operations_.back().form = Operation::Form::file_system;
    return last<FsInfo>();
}

Asked<std::string> Compound::getattr_of_acl() {
    getattr({Attr::acl});
    operations_.back().form = Operation::Form::acl;
    return last<std::string>();
}

Asked<NoResult> Compound::setattr(const IoState& state, const NewAttributes& attributes) {
    add_effect(Op::setattr, kBitmapSize, Effect::state);
    put_state(state, share::kWrite);
    attributes.encode(out());
    return last<NoResult>();
}

Asked<std::string> Compound::readlink() {
    large_reply_ = true;
    return add(Op::readlink, 4 + 4096).last<std::string>();
}

Asked<ReaddirResult> Compound::readdir(uint64_t cookie, const Verifier& verifier, uint32_t max_bytes,
                                       const Bitmap& attrs) {
    large_reply_ = true;
    add(Op::readdir, max_bytes + 16).put(cookie, verifier, max_bytes, max_bytes);
    put_wanted(attrs);
    return last<ReaddirResult>();
}

Asked<ChangeInfo> Compound::create(std::string_view name, const NewObject& object,
                                   const NewAttributes& attributes) {
    add_effect(Op::create, kChangeInfoSize + kBitmapSize, Effect::once);
    put(object.type);
    if (object.type == FileType::symlink) put(object.target);
    if (object.type == FileType::block || object.type == FileType::character) {
        put(object.device_major, object.device_minor);
    }
    put(name);
    attributes.encode(out());
    return last<ChangeInfo>();
}

Asked<ChangeInfo> Compound::link(std::string_view name) {
    add_effect(Op::link, kChangeInfoSize, Effect::once);
    return put(name).last<ChangeInfo>();
}

Asked<ChangeInfo> Compound::remove(std::string_view name) {
    add_effect(Op::remove, kChangeInfoSize, Effect::once);
    return put(name).last<ChangeInfo>();
}

Asked<RenameResult> Compound::rename(std::string_view from, std::string_view to) {
    add_effect(Op::rename, 2 * kChangeInfoSize, Effect::once);
    return put(from, to).last<RenameResult>();
}

Asked<OpenResult> Compound::open(const OpenArguments& arguments) {
    constexpr size_t kDelegationSize = 64 + 256;  // servers send no real name in its ACE
    constexpr uint32_t kDenyNone = 0, kGuarded = 1;
    add_effect(Op::open, kStateidSize + kChangeInfoSize + 4 + kBitmapSize + kDelegationSize,
               arguments.create != nullptr ? Effect::once : Effect::state);
    put(0U, arguments.share_access, kDenyNone);
    put_owner(arguments.owner);
    put(arguments.create != nullptr);
    if (arguments.create != nullptr) {
        put(kGuarded);
        arguments.create->encode(out());
    }
    put(arguments.claim);
    switch (arguments.claim) {
        case OpenArguments::Claim::name: return put(arguments.name).last<OpenResult>();
        case OpenArguments::Claim::previous: return put(arguments.held).last<OpenResult>();
        case OpenArguments::Claim::delegation: return put(arguments.delegation).last<OpenResult>();
        case OpenArguments::Claim::handle: break;
    }
    return last<OpenResult>();
}

Asked<NoResult> Compound::close(const Stateid& id) {
    add_effect(Op::close, kStateidSize, Effect::state);
    return put(0U, id).last<NoResult>();
}

Asked<NoResult> Compound::delegreturn(const Stateid& id) {
    add_effect(Op::delegreturn, 0, Effect::state);
    return put(id).last<NoResult>();
}

Asked<ReadResult> Compound::read(const IoState& state, uint64_t offset, uint32_t count) {
    large_reply_ = true;
    read_count_ = count;
    add(Op::read, 12);
    put_state(state, share::kRead, state.open ? kAnonymousStateid : kCurrentStateid);
    return put(offset, count).last<ReadResult>();
}

Asked<WriteResult> Compound::write(const IoState& state, uint64_t offset, Stability stability,
                                   xprt::Buffer data) {
    add_effect(Op::write, 16, Effect::idempotent);
    put_state(state, share::kWrite);
    put(offset, stability, static_cast<uint32_t>(data.size()));
    payload_ = std::move(data);
    return last<WriteResult>();
}

Asked<Verifier> Compound::commit() {
    add_effect(Op::commit, 8, Effect::idempotent);
    return put(uint64_t{0}, 0U).last<Verifier>();  // the whole file
}

Asked<NoResult> Compound::allocate(const IoState& state, uint64_t offset, uint64_t length, bool punch) {
    add_effect(punch ? Op::deallocate : Op::allocate, 0, Effect::state);
    put_state(state, share::kWrite);
    return put(offset, length).last<NoResult>();
}

Asked<uint64_t> Compound::seek(const IoState& state, uint64_t offset, bool hole) {
    add(Op::seek, 12);
    put_state(state, share::kRead);
    return put(offset, hole).last<uint64_t>();
}

Asked<WriteResult> Compound::copy(const IoState& from, const IoState& to, uint64_t from_offset,
                                  uint64_t to_offset, uint64_t count) {
    add_effect(Op::copy, 32 + kStateidSize, Effect::state);
    put_state(from, share::kRead);
    put_state(to, share::kWrite);
    return put(from_offset, to_offset, count, true, true, 0U)
        .last<WriteResult>();  // consecutive, synchronous, on one server
}

void Compound::put_lock(const LockRange& range, bool wait, bool reclaim) {
    add_effect(Op::lock, kLockDeniedSize, Effect::state);
    put(static_cast<uint32_t>(range.type) + (wait ? 2 : 0), reclaim, range.first, range.length());
}

Asked<Stateid> Compound::first_lock(const LockRange& range, const std::shared_ptr<State>& open,
                                    uint64_t owner, bool wait, bool reclaim) {
    put_lock(range, wait, reclaim);
    put(true, 0U);
    put_state(open, kAnonymousStateid);
    put(0U);
    put_owner(owner);
    return last<Stateid>();
}

Asked<Stateid> Compound::lock(const LockRange& range, const std::shared_ptr<State>& lock, bool wait,
                              bool reclaim) {
    put_lock(range, wait, reclaim);
    put(false);
    put_state(lock, kAnonymousStateid);
    return put(0U).last<Stateid>();
}

Asked<LockRange> Compound::lockt(const LockRange& range, uint64_t owner) {
    add(Op::lockt, kLockDeniedSize).put(range.type, range.first, range.length());
    put_owner(owner);
    return last<LockRange>();
}

Asked<Stateid> Compound::locku(const LockRange& range, const std::shared_ptr<State>& lock) {
    add_effect(Op::locku, kStateidSize, Effect::state);
    put(LockType::write, 0U);
    put_state(lock, kAnonymousStateid);
    return put(range.first, range.length()).last<Stateid>();
}

Asked<std::string> Compound::getxattr(std::string_view name) {
    large_reply_ = true;
    return add(Op::getxattr, 4 + kMaxXattr).put(name).last<std::string>();
}

Asked<ChangeInfo> Compound::setxattr(XattrMode mode, std::string_view name, std::string_view value) {
    add_effect(Op::setxattr, kChangeInfoSize, mode == XattrMode::either ? Effect::state : Effect::once);
    return put(mode, name, value).last<ChangeInfo>();
}

Asked<XattrNames> Compound::listxattrs(uint64_t cookie) {
    large_reply_ = true;
    return add(Op::listxattrs, 16 + kMaxXattr).put(cookie, uint32_t{kMaxXattr}).last<XattrNames>();
}

Asked<ChangeInfo> Compound::removexattr(std::string_view name) {
    add_effect(Op::removexattr, kChangeInfoSize, Effect::once);
    return put(name).last<ChangeInfo>();
}

Asked<ExchangeIdResult> Compound::exchange_id(const Verifier& verifier, std::string_view owner) {
    constexpr uint32_t kUseNonPnfs = 0x10000, kProtectNone = 0;
    return add(Op::exchange_id, 3 * kMaxOpaque)
        .put(verifier, owner, kUseNonPnfs, kProtectNone, 0U)
        .last<ExchangeIdResult>();
}

Asked<SessionResult> Compound::create_session(uint64_t client_id, uint32_t sequence,
                                              const ChannelAttributes& fore, const ChannelAttributes& back) {
    constexpr uint32_t kConnBackChan = 2, kAuthNone = 0;
    add(Op::create_session, 96).put(client_id, sequence, kConnBackChan, fore, 0U, back, 0U);
    return put(kCallbackProgram, 1U, kAuthNone).last<SessionResult>();
}

Asked<SessionResult> Compound::bind_conn_to_session(const SessionId& session) {
    constexpr uint32_t kForeOrBoth = 3;
    return add(Op::bind_conn_to_session, 24).put(session, kForeOrBoth, false).last<SessionResult>();
}

Asked<NoResult> Compound::destroy_session(const SessionId& session) {
    return add(Op::destroy_session).put(session).last<NoResult>();
}

Asked<NoResult> Compound::destroy_clientid(uint64_t client_id) {
    return add(Op::destroy_clientid).put(client_id).last<NoResult>();
}

Asked<NoResult> Compound::reclaim_complete() {
    return add(Op::reclaim_complete).put(false).last<NoResult>();
}

Asked<std::vector<Status>> Compound::test_stateid(std::span<const Stateid> ids) {
    add(Op::test_stateid, 4 + 4 * ids.size()).put(static_cast<uint32_t>(ids.size()));
    for (const Stateid& id : ids) put(0U, id.other);
    return last<std::vector<Status>>();
}

Asked<NoResult> Compound::free_stateid(const Stateid& id) {
    add_effect(Op::free_stateid, 0, Effect::state);
    return put(0U, id.other).last<NoResult>();
}

}  // namespace nfs
