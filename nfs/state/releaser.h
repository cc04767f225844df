#pragma once

#include "nfs/state/session.h"

namespace nfs {

// Gives state back to the server in the background, many CLOSEs and DELEGRETURNs to a COMPOUND.
class Releaser {
public:
    struct Item {
        Op op = Op::close;  // or delegreturn, or free_stateid
        FileHandle file;
        Stateid id;
        Caller caller;
        uint64_t epoch = 0;       // state from an earlier client id is gone already
        uint64_t owner = 0;       // of an open
        bool unanswered = false;  // the server may yet execute it
    };

    // `on_released` hears of each operation when it will not be sent again.
    Releaser(Session& session, std::function<void(const Item&)> on_released)
        : session_(session), on_released_(std::move(on_released)) {}

    void add(Item item);
    // Sends what is waiting for company.
    void flush();
    // Returns when the server has answered everything added so far.
    base::Task<> drain();
    [[nodiscard]] size_t backlog() const { return batches_.running(); }

private:
    base::Task<> send(std::vector<Item> batch);
    [[nodiscard]] size_t batch_size() const { return (session_.limits().max_operations - 1) / 2; }

    Session& session_;
    std::function<void(const Item&)> on_released_;
    std::vector<Item> waiting_;
    base::Timer timer_;
    base::TaskGroup batches_;
};

}  // namespace nfs
