#pragma once

#include <set>

#include "base/task_group.h"
#include "tests/sim/server/disk.h"
#include "tests/sim/traits.h"
#include "xprt/xdr.h"

// An NFSv4.1 and 4.2 server (RFC 8881, 7862, 8276). It shares no encoding with the client. Where the
// protocol leaves a choice, it does what knfsd does, unless a trait says otherwise.

namespace sim {

using nfs::Status;

[[nodiscard]] inline std::string_view as_text(xprt::Bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}
[[nodiscard]] inline xprt::Bytes as_bytes(std::string_view text) {
    return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

// The server's end of a connection.
class Peer {
public:
    virtual ~Peer() = default;
    [[nodiscard]] virtual unsigned machine() const = 0;
    [[nodiscard]] virtual bool alive() const = 0;
    // Sends a CB_COMPOUND. True if the client's answer came back, and was NFS4_OK.
    virtual base::Task<bool> call_back(std::string arguments) = 0;
};

struct Session {
    struct Slot {
        uint32_t sequence = 0;
        bool busy = false;
        uint32_t uid = 0, operations = 0;  // of the last call
        std::optional<std::string> reply;
    };
    nfs::SessionId id{};
    uint64_t client = 0;
    std::vector<Slot> slots;
    std::vector<std::shared_ptr<Peer>> backchannel;
    uint32_t callbacks = 0;

    [[nodiscard]] std::shared_ptr<Peer> callback_path() const;
};

struct Client {
    std::string owner;
    unsigned machine = 0;
    uint32_t minor_version = 0;
    uint32_t create_sequence = 1;
    bool reclaim_complete = false;
    std::shared_ptr<Session> session;   // its latest
    std::set<std::string> open_owners;  // all that it has used
};

// What a stateid stands for.
struct State {
    enum class Kind { open, lock, delegation };
    Kind kind = Kind::open;
    uint64_t client = 0;
    Ino file = 0;
    std::string owner;
    uint32_t access = 0;
    uint64_t open = 0;  // that a lock was taken under
    std::vector<nfs::LockRange> ranges;
    bool recalled = false;
    uint64_t id = 0;
    uint32_t uid = 0;  // that took a lock

    [[nodiscard]] nfs::Stateid stateid() const;
    [[nodiscard]] static uint64_t id_of(const nfs::Stateid& stateid);
};

struct Request {
    std::shared_ptr<Peer> peer;
    uint32_t uid = 0;
    std::string arguments;
    bool has_write_chunk = false;
};

struct Answer {
    std::string results;
    std::string placed;  // a READ's data, if there is a Write chunk
};

class Server {
public:
    static constexpr std::chrono::seconds kLease{90};

    explicit Server(const Traits& chosen) : traits(chosen), random(chosen.random) {}

    // Nothing, if the server restarts meanwhile.
    base::Task<std::optional<Answer>> execute(const Request& request);
    // Forgets all state and unstable writes, and begins a grace period.
    void restart();
    void recall_something();
    // Waits for the callbacks that are under way.
    base::Task<> stop();

    // The rest is for the operations, and for checks.
    [[nodiscard]] uint64_t new_id() { return ++last_id_; }
    [[nodiscard]] bool in_grace() const { return recovering.get() && base::now() < grace_ends_; }
    void note_reclaim_complete(const Client& client);

    State& add(State state);
    [[nodiscard]] State* find(auto predicate) {
        for (auto& [id, state] : states) {
            if (predicate(state)) return &state;
        }
        return nullptr;
    }
    [[nodiscard]] bool is_stale(const Inode& inode);
    // What a directory says to taking a name from the file.
    [[nodiscard]] Status check_closed(const Inode& directory, Ino file);
    // The file has lost a name. If it went with that, so does its state.
    void note_unlinked(Ino file);
    // NFS4ERR_DELAY until no client but this one has a delegation of the file.
    [[nodiscard]] Status break_delegations(Ino file, uint64_t client);
    void recall(State& delegation);
    void notify_lock_waiters(Ino file);

    const Traits& traits;
    Random& random;
    Disk disk;
    uint64_t boot = 1;          // also the write verifier
    Timeline<bool> recovering;  // from a restart until every client has reclaimed its state
    std::map<uint64_t, Client> clients;
    std::map<nfs::SessionId, std::shared_ptr<Session>> sessions;
    std::map<uint64_t, State> states;
    uint64_t merged_opens = 0;  // by name, with one that their owner still had
    std::set<std::tuple<Ino, uint64_t, std::string>> lock_waiters;  // by file, client and lock-owner

private:
    base::Task<bool> call_back(uint64_t client, std::string operation);
    base::Task<> keep_recalling(State delegation);

    uint64_t last_id_ = 0;           // ids are not reused, even after a restart
    std::set<std::string> awaited_;  // owners that may still reclaim
    base::Time grace_ends_;
    base::TaskGroup callbacks_;
    bool stopping_ = false;
};

[[nodiscard]] std::string handle_of(Ino number);

}  // namespace sim
