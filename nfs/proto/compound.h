#pragma once

#include <boost/container/static_vector.hpp>
#include <memory>
#include <span>
#include <vector>

#include "nfs/proto/attributes.h"
#include "xprt/connection.h"

namespace nfs {

// A stateid that recovery may replace while a COMPOUND waits to be sent.
struct State {
    enum class Health { missing, good, lost };  // missing: it can be had again; lost: for good
    enum class Kind { open, lock };
    Kind kind = Kind::open;
    Stateid id;
    Health health = Health::missing;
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

struct NewObject {
    FileType type = FileType::directory;
    std::string_view target;  // of a symbolic link
    uint32_t device_major = 0;
    uint32_t device_minor = 0;
};

// Builds the arguments of one COMPOUND, and knows how large its reply can be and whether it is safe
// to repeat. It holds one READ or WRITE at most, because knfsd mishandles a second.
class Compound {
public:
    enum class Kind { in_session, alone };  // in_session starts with SEQUENCE

    // `name` is a literal, under which the call is counted.
    explicit Compound(std::string_view name, Kind kind = Kind::in_session);

    Compound& putfh(const FileHandle& handle);
    Compound& putrootfh() { return add(Op::putrootfh); }
    Compound& savefh() { return add(Op::savefh); }
    Compound& restorefh() { return add(Op::restorefh); }
    Compound& getfh() { return add(Op::getfh, 4 + kMaxFileHandle); }
    Compound& lookup(std::string_view name);
    Compound& access();
    Compound& getattr(const Bitmap& attrs);
    Compound& setattr(const std::shared_ptr<State>& state, const NewAttributes& attributes);
    Compound& readlink();
    Compound& readdir(uint64_t cookie, const Verifier& verifier, uint32_t max_bytes, const Bitmap& attrs);
    Compound& create(std::string_view name, const NewObject& object, const NewAttributes& attributes);
    Compound& link(std::string_view name);
    Compound& remove(std::string_view name);
    Compound& rename(std::string_view from, std::string_view to);

    Compound& open(const OpenArguments& arguments);
    Compound& close(const Stateid& id);
    Compound& delegreturn(const Stateid& id);
    // A null state stands for the stateid of the OPEN before it.
    Compound& read(const std::shared_ptr<State>& state, uint64_t offset, uint32_t count);
    Compound& write(const std::shared_ptr<State>& state, uint64_t offset, Stability stability,
                    xprt::Buffer data);
    Compound& commit();
    Compound& allocate(const std::shared_ptr<State>& state, uint64_t offset, uint64_t length, bool punch);
    Compound& seek(const std::shared_ptr<State>& state, uint64_t offset, bool hole);
    Compound& copy(const std::shared_ptr<State>& from, const std::shared_ptr<State>& to, uint64_t from_offset,
                   uint64_t to_offset, uint64_t count);

    Compound& first_lock(const LockRange& range, const std::shared_ptr<State>& open, uint64_t owner,
                         bool wait, bool reclaim);
    Compound& lock(const LockRange& range, const std::shared_ptr<State>& lock, bool wait, bool reclaim);
    Compound& lockt(const LockRange& range, uint64_t owner);
    Compound& locku(const LockRange& range, const std::shared_ptr<State>& lock);

    Compound& getxattr(std::string_view name);
    Compound& setxattr(uint32_t option, std::string_view name, std::string_view value);
    Compound& listxattrs(uint64_t cookie);
    Compound& removexattr(std::string_view name);

    Compound& exchange_id(const Verifier& verifier, std::string_view owner);
    Compound& create_session(uint64_t client_id, uint32_t sequence, const ChannelAttributes& fore,
                             const ChannelAttributes& back);
    Compound& bind_conn_to_session(const SessionId& session);
    Compound& destroy_session(const SessionId& session);
    Compound& destroy_clientid(uint64_t client_id);
    Compound& reclaim_complete();
    Compound& test_stateid(std::span<const Stateid> ids);
    Compound& free_stateid(const Stateid& id);

    // The COMPOUND is not sent once `state`, if there is one, is lost.
    Compound& require(const std::shared_ptr<State>& state);
    // Gives up the reply cache, and with it the bound that it puts on the reply, for a large buffer.
    void allow_large_reply() { large_reply_ = true; }

    // Fills in what can change between transmissions.
    void set_minor_version(uint32_t minor_version) { head_.patch(kMinorVersionAt, minor_version); }
    void set_sequence(const SequenceArguments& sequence, uint64_t client_id);
    [[nodiscard]] xprt::Call as_call(const xprt::AuthSys& auth, size_t max_response_cached) const;

    struct Use {
        std::shared_ptr<State> state;
        size_t operation = 0;  // its index
        size_t offset = 0;     // of the stateid; 0 if it is only required
        Stateid sent;

        [[nodiscard]] bool satisfied() const {
            return state->health == State::Health::good ||
                   (offset == 0 && state->health == State::Health::missing);
        }
    };
    using Uses = boost::container::static_vector<Use, 4>;
    using Operations = boost::container::static_vector<Op, kMaxOperations>;
    [[nodiscard]] const Uses& uses() const { return uses_; }
    [[nodiscard]] std::string_view name() const { return name_; }
    [[nodiscard]] const Operations& operations() const { return operations_; }
    [[nodiscard]] uint32_t read_count() const { return read_count_; }
    [[nodiscard]] size_t write_count() const { return payload_.size(); }
    // The index of the first operation that changes something. Once that has succeeded, a failure
    // further on is no reason to send the COMPOUND again.
    [[nodiscard]] size_t effect() const { return effect_; }
    // False if a second execution could answer differently, or act on something else.
    [[nodiscard]] bool repeatable() const { return repeatable_; }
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
    void put_state(const std::shared_ptr<State>& state, const Stateid& otherwise);
    void put_owner(uint64_t owner);
    void put_lock(const LockRange& range, bool wait, bool reclaim);
    xprt::Encoder& out() { return payload_.empty() ? head_ : tail_; }

    std::string_view name_;
    Operations operations_;
    xprt::Encoder head_, tail_;  // tail_ follows the payload, and holds no stateid or owner
    xprt::Buffer payload_;
    Uses uses_;
    size_t client_id_at_ = 0;
    size_t max_results_ = 16;
    size_t effect_ = SIZE_MAX;
    uint32_t read_count_ = 0;
    bool repeatable_ = true;
    bool wants_cache_ = false;
    bool unbounded_ = false;    // the results include an ACL or names
    bool large_reply_ = false;  // the results cannot fit the reply cache
};

}  // namespace nfs
