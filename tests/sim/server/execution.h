#pragma once

#include <bitset>

#include "tests/sim/server/server.h"

namespace sim {

// Statuses that the client only passes on.
namespace error {
constexpr Status kNotEmpty{66}, kLocked{10012}, kNoFileHandle{10020}, kNoGrace{10033}, kLocksHeld{10037},
    kOpenMode{10038};
constexpr Status kClientBusy{10074}, kNoXattr{10095};
}  // namespace error

// One COMPOUND. Each operation is atomic, and others can run between any two. An operation reads its
// arguments from `in_` and appends its results to `out_`.
class Execution {
public:
    Execution(Server& server, const Request& request);
    base::Task<std::optional<Answer>> run();

private:
    using Bitmap = std::bitset<96>;
    struct Settable {
        std::optional<uint64_t> size;
        std::optional<uint32_t> mode, uid, gid;
        bool times = false;
        std::optional<nfs::Timestamp> mtime;
    };
    struct Operation {
        enum class Needs { nothing, object, file, directory };
        nfs::Op code;
        std::string_view name;
        Needs needs;  // of the current file handle
        Status (Execution::*run)();
    };

    // execution.cpp
    [[nodiscard]] static const Operation& operation(nfs::Op code);
    Status perform(const Operation& operation);
    [[nodiscard]] Status check_current(Operation::Needs needs);
    [[nodiscard]] bool has_vanished(const Inode& inode) const;
    void set_current(Inode& inode);
    void put_change_info(const Inode& inode, uint64_t before);
    [[nodiscard]] bool may(const Inode& inode, uint32_t wanted) {
        return disk_.allows(inode, who_.uid, wanted);
    }
    [[nodiscard]] uint64_t client_id() const { return session_->client; }
    [[nodiscard]] Client& client() { return server_.clients.at(client_id()); }

    // session_operations.cpp
    Status exchange_id();
    Status create_session();
    Status bind_conn_to_session();
    Status destroy_session();
    Status destroy_clientid();
    Status sequence();
    Status reclaim_complete();

    // name_operations.cpp
    Status putrootfh();
    Status putfh();
    Status getfh();
    Status savefh();
    Status restorefh();
    Status lookup();
    Status readdir();
    Status readlink();
    Status create();
    Status link();
    Status remove();
    Status rename();

    // attribute_operations.cpp
    Bitmap take_bitmap();
    Settable take_settable();
    [[nodiscard]] bool refuses_acl(const Inode& inode, const Bitmap& wanted) const;
    void put_attributes(const Inode& inode, Bitmap wanted);
    Status getattr();
    Status setattr();
    Status access();
    Status getxattr();
    Status setxattr();
    Status listxattrs();
    Status removexattr();

    // state_operations.cpp
    State* find_state(const nfs::Stateid& stateid, const Inode* of);
    State* take_state(State::Kind kind);
    [[nodiscard]] Status check_grace(bool reclaim);
    [[nodiscard]] Status prepare_change(Ino file);
    Status open_by_name(std::string_view name, const std::optional<Settable>& creation, Inode*& file);
    void put_delegation(bool wanted, bool reclaimed);
    Status test_lock(const nfs::LockRange& range, std::string_view owner);
    Status open();
    Status close();
    Status delegreturn();
    Status lock();
    Status lockt();
    Status locku();
    Status test_stateid();
    Status free_stateid();

    // data_operations.cpp
    Status check_io(const nfs::Stateid& stateid, Inode& file, uint32_t access);
    [[nodiscard]] bool is_locked_out(const nfs::Stateid& stateid, uint64_t offset);
    [[nodiscard]] size_t shortened(size_t count);
    Status read();
    Status write();
    Status commit();
    Status allocate();
    Status deallocate();
    Status seek();
    Status copy();

    Server& server_;
    Disk& disk_;
    const Traits& traits_;
    const Request& request_;
    const Who who_;
    xprt::Decoder in_;
    xprt::Encoder out_;
    Answer answer_;
    uint32_t minor_version_ = 0;
    uint32_t count_ = 0;  // of operations

    std::shared_ptr<Session> session_;
    Session::Slot* slot_ = nullptr;  // null in a replay
    bool cache_this_ = false;
    const Session::Slot* replayed_ = nullptr;

    Inode* current_ = nullptr;
    Inode* saved_ = nullptr;
    uint64_t current_state_ = 0;

    // Where change_info is not atomic, it is read before the pause that precedes an operation and after
    // the one that follows it.
    std::map<Ino, uint64_t> early_changes_;
    std::vector<std::pair<size_t, const Inode*>> late_changes_;  // by offset in `out_`
};

}  // namespace sim
