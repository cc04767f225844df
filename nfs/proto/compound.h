#pragma once

#include <boost/container/static_vector.hpp>
#include <memory>
#include <span>
#include <vector>

#include "nfs/proto/results.h"
#include "xprt/connection.h"

namespace nfs {

// A stateid that recovery may replace while a COMPOUND waits to be sent.
struct State {
    enum class Health { missing, good, lost };  // missing: it can be had again; lost: for good
    enum class Kind { open, lock };
    Kind kind = Kind::open;
    Stateid id;
    Health health = Health::missing;
    uint32_t share_access = 0;  // what I/O the stateid is known to be good for
};

// What an operation on a file's data goes under. It carries the lock's stateid while that is good for it (RFC
// 8881, section 8.2.5), and otherwise the open's. It is not sent once the lock is lost.
struct IoState {
    std::shared_ptr<State> open;
    std::shared_ptr<State> lock;
};

constexpr uint32_t kMaxOperations = 48;  // in a COMPOUND

struct OpenArguments {
    enum class Claim : uint32_t { name = 0, previous = 1, handle = 4, delegation = 5 };
    Claim claim = Claim::handle;
    uint32_t share_access = share::kRead;
    uint64_t owner = 0;
    std::string_view name;                       // Claim::name
    const NewAttributes* create = nullptr;       // Claim::name. Creation is always GUARDED4.
    DelegationType held = DelegationType::none;  // Claim::previous
    Stateid delegation;                          // Claim::delegation
};

// Builds the arguments of one COMPOUND, and knows how large its reply can be and whether it is safe
// to repeat. It holds one READ or WRITE at most, because knfsd mishandles a second.
class Compound {
public:
    enum class Kind { in_session, alone };  // in_session starts with SEQUENCE

    // `name` is a literal, under which the call is counted.
    explicit Compound(std::string_view name, Kind kind = Kind::in_session);

    // Operations that only move between file handles can be chained.
    Compound& putfh(const FileHandle& handle);
    Compound& putrootfh() { return add(Op::putrootfh); }
    Compound& savefh() { return add(Op::savefh); }
    Compound& restorefh() { return add(Op::restorefh); }
    Compound& lookup(std::string_view name);

    Asked<FileHandle> getfh() { return add(Op::getfh, 4 + kMaxFileHandle).last<FileHandle>(); }
    Asked<uint32_t> access();  // the bits that are allowed
    Asked<Attributes> getattr(const Bitmap& attrs);
    Asked<FsInfo> getattr_of_file_system(const Bitmap& attrs);
    Asked<std::string> getattr_of_acl();  // in XDR; empty if the server keeps none
    Asked<NoResult> setattr(const IoState& state, const NewAttributes& attributes);
    Asked<std::string> readlink();
    Asked<ReaddirResult> readdir(uint64_t cookie, const Verifier& verifier, uint32_t max_bytes,
                                 const Bitmap& attrs);
    Asked<ChangeInfo> create(std::string_view name, const NewObject& object, const NewAttributes& attributes);
    Asked<ChangeInfo> link(std::string_view name);
    Asked<ChangeInfo> remove(std::string_view name);
    Asked<RenameResult> rename(std::string_view from, std::string_view to);

    Asked<OpenResult> open(const OpenArguments& arguments);
    Asked<NoResult> close(const Stateid& id);
    Asked<NoResult> delegreturn(const Stateid& id);
    // An empty state stands for the stateid of the OPEN before it.
    Asked<ReadResult> read(const IoState& state, uint64_t offset, uint32_t count);
    Asked<WriteResult> write(const IoState& state, uint64_t offset, Stability stability, xprt::Buffer data);
    Asked<Verifier> commit();
    Asked<NoResult> allocate(const IoState& state, uint64_t offset, uint64_t length, bool punch);
    Asked<uint64_t> seek(const IoState& state, uint64_t offset, bool hole);
    Asked<WriteResult> copy(const IoState& from, const IoState& to, uint64_t from_offset, uint64_t to_offset,
                            uint64_t count);

    Asked<Stateid> first_lock(const LockRange& range, const std::shared_ptr<State>& open, uint64_t owner,
                              bool wait, bool reclaim);
    Asked<Stateid> lock(const LockRange& range, const std::shared_ptr<State>& lock, bool wait, bool reclaim);
    // The conflict, which is given although the operation then fails; of type none if there is none.
    Asked<LockRange> lockt(const LockRange& range, uint64_t owner);
    Asked<Stateid> locku(const LockRange& range, const std::shared_ptr<State>& lock);

    Asked<std::string> getxattr(std::string_view name);
    Asked<ChangeInfo> setxattr(XattrMode mode, std::string_view name, std::string_view value);
    Asked<XattrNames> listxattrs(uint64_t cookie);
    Asked<ChangeInfo> removexattr(std::string_view name);

    Asked<ExchangeIdResult> exchange_id(const Verifier& verifier, std::string_view owner);
    Asked<SessionResult> create_session(uint64_t client_id, uint32_t sequence, const ChannelAttributes& fore,
                                        const ChannelAttributes& back);
    Asked<SessionResult> bind_conn_to_session(const SessionId& session);
    Asked<NoResult> destroy_session(const SessionId& session);
    Asked<NoResult> destroy_clientid(uint64_t client_id);
    Asked<NoResult> reclaim_complete();
    Asked<std::vector<Status>> test_stateid(std::span<const Stateid> ids);
    Asked<NoResult> free_stateid(const Stateid& id);

    // A failure of the operations that are added after this is not a failure of the call.
    Compound& rest_may_fail() {
        needed_ = std::min(needed_, operations_.size());
        return *this;
    }
    // The COMPOUND is not sent under another client id than this one's, as after a restart of the server.
    void only_in_epoch(uint64_t epoch) { epoch_ = epoch; }
    // Gives up the reply cache, and with it the bound that it puts on the reply, for a large buffer.
    void allow_large_reply() { large_reply_ = true; }

    // Leaves the ACL out of the attributes that an operation asks for. False if it was not among them.
    bool drop_acl(size_t operation);

    // Fills in what can change between transmissions.
    void set_minor_version(uint32_t minor_version) { head_.patch(kMinorVersionAt, minor_version); }
    void set_sequence(const SequenceArguments& sequence, uint64_t client_id);
    [[nodiscard]] xprt::Call as_call(const xprt::AuthSys& auth, size_t max_response_cached) const;

    struct Use {
        std::shared_ptr<State> state;
        size_t operation = 0;         // its index
        size_t offset = 0;            // of the stateid
        std::shared_ptr<State> lock;  // as in IoState
        uint32_t share_access = 0;    // that the lock needs to stand in for `state`
        State* sent_for = nullptr;    // one of the two
        Stateid sent;

        [[nodiscard]] bool lost() const {
            return state->health == State::Health::lost || (lock && lock->health == State::Health::lost);
        }
        [[nodiscard]] bool satisfied() const { return state->health == State::Health::good && !lost(); }
        [[nodiscard]] bool has_lock() const { return lock && lock->health == State::Health::good; }
        [[nodiscard]] bool carries_lock() const {
            return has_lock() && (lock->share_access & share_access) != 0;
        }
    };
    using Uses = boost::container::static_vector<Use, 4>;
    struct Operation {
        enum class Form : uint8_t { usual, file_system, acl };  // of GETATTR's result
        Op op = Op::illegal;
        Form form = Form::usual;
        uint32_t acl_at = 0;  // the word of its bitmap that asks for the ACL among other attributes
    };
    using Operations = boost::container::static_vector<Operation, kMaxOperations>;
    [[nodiscard]] const Uses& uses() const { return uses_; }
    [[nodiscard]] std::string_view name() const { return name_; }
    [[nodiscard]] const Operations& operations() const { return operations_; }
    [[nodiscard]] size_t results() const { return results_; }  // at most, apart from statuses
    [[nodiscard]] uint32_t read_count() const { return read_count_; }
    [[nodiscard]] size_t write_count() const { return payload_.size(); }
    // How many operations there are up to and including the first that changes something. Once those have
    // succeeded, a failure further on is no reason to send the COMPOUND again.
    [[nodiscard]] size_t essential() const { return std::min(effect_, operations_.size() - 1) + 1; }
    // How many must succeed for the call to.
    [[nodiscard]] size_t needed() const { return std::min(needed_, essential()); }
    [[nodiscard]] bool fits_epoch(uint64_t epoch) const { return epoch_.value_or(epoch) == epoch; }
    // False if a second execution could answer differently, or act on something else.
    [[nodiscard]] bool repeatable() const { return repeatable_; }
    [[nodiscard]] bool has_large_reply() const { return large_reply_; }
    [[nodiscard]] bool cache_this() const;

private:
    enum class Effect { idempotent, state, once };
    static constexpr size_t kMinorVersionAt = 4, kCountAt = 8, kSequenceAt = 16;

    Compound& add(Op op, size_t result_size = 0);
    void add_effect(Op op, size_t result_size, Effect effect);
    template <class... T>
    Compound& put(const T&... values) {
        (payload_.empty() ? head_ : tail_)(values...);
        return *this;
    }
    template <class T>
    [[nodiscard]] Asked<T> last() {
        if constexpr (!std::is_same_v<T, NoResult>) ++results_;
        return {operations_.size() - 1};
    }
    void put_state(const std::shared_ptr<State>& state, const Stateid& otherwise);
    void put_state(const IoState& state, uint32_t share_access, const Stateid& otherwise = kAnonymousStateid);
    void put_wanted(const Bitmap& attrs);
    void put_owner(uint64_t owner);
    void put_lock(const LockRange& range, bool wait, bool reclaim);
    xprt::Encoder& out() { return payload_.empty() ? head_ : tail_; }

    std::string_view name_;
    Operations operations_;
    xprt::Encoder head_, tail_;  // tail_ follows the payload, and holds no stateid or owner
    xprt::Buffer payload_;
    Uses uses_;
    size_t client_id_at_ = 0;
    size_t results_ = 0;
    size_t max_results_ = 16;
    size_t effect_ = SIZE_MAX;
    size_t needed_ = SIZE_MAX;
    std::optional<uint64_t> epoch_;
    uint32_t read_count_ = 0;
    bool repeatable_ = true;
    bool wants_cache_ = false;
    bool unbounded_ = false;    // the results include an ACL or names
    bool large_reply_ = false;  // the results cannot fit the reply cache
};

}  // namespace nfs
