#pragma once

#include "nfs/cache/node.h"

namespace nfs {

// Keeps operations on one name or node apart, first come, first served. Shared turns overlap each other.
// Whoever needs both takes the name's turn before the node's.
class Turns {
public:
    enum class Kind { shared, exclusive };

    // A place in the queue, held until it is destroyed.
    class Turn : public AutoUnlink {
    public:
        // An empty name stands for the node itself. A null node is in nobody's way.
        Turn(Turns& turns, Kind kind, const Node* on, std::string_view name = {})
            : turns_(turns), kind_(kind), node_(on), name_(name) {
            (kind == Kind::shared ? turns.shared_ : turns.exclusive_).push_back(*this);
        }
        ~Turn() { turns_.ended_.notify_all(); }

        base::Task<> wait(const Caller& caller) {
            while (is_behind(turns_.exclusive_) || (kind_ == Kind::exclusive && is_behind(turns_.shared_)))
                co_await turns_.monitor_.wait(turns_.ended_, caller, Reason::other_operation);
        }

    private:
        [[nodiscard]] bool is_behind(const AutoList<Turn>& others) const {
            return node_ != nullptr && std::any_of(others.begin(), others.end(), [this](const Turn& other) {
                       return other.number_ < number_ && other.node_ == node_ && other.name_ == name_;
                   });
        }

        Turns& turns_;
        Kind kind_;
        const Node* node_;
        std::string_view name_;
        uint64_t number_ = ++turns_.last_number_;
    };

    explicit Turns(Monitor& monitor) : monitor_(monitor) {}

private:
    Monitor& monitor_;
    AutoList<Turn> shared_, exclusive_;
    uint64_t last_number_ = 0;
    base::Condition ended_;
};

}  // namespace nfs
