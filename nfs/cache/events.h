#pragma once

#include <vector>

#include "nfs/observer.h"
#include "nfs/state/monitor.h"

namespace nfs {

// A part of the client that keeps records of its own about nodes.
class NodeListener {
public:
    virtual ~NodeListener() = default;
    virtual void data_changed(const Node& /*node*/, uint64_t /*first*/, uint64_t /*end*/) {}
    // The last reference to the node has gone.
    virtual void node_gone(const Node& /*node*/) {}
};

// Carries news of changes to the parts above the cache, and then to the front ends.
class Events {
public:
    explicit Events(Monitor& monitor) : monitor_(monitor) {}
    void add(NodeListener& part) { parts_.push_back(&part); }
    void add(Observer& front_end) { front_ends_.push_back(&front_end); }

    [[nodiscard]] static Origin made_by(const Caller& caller) { return {true, caller.through}; }

    void data_changed(const Node& node, Origin origin, uint64_t first = 0,
                      uint64_t end = kToEndOfFile) const {
        for (NodeListener* part : parts_) part->data_changed(node, first, end);
        for (Observer* front_end : front_ends_) front_end->data_changed(node, first, end, origin);
    }
    void attributes_changed(const Node& node, Origin origin) const {
        for (Observer* front_end : front_ends_) front_end->attributes_changed(node, origin);
    }
    void name_changed(const Node& directory, std::string_view name, const Node* before, Origin origin) const {
        for (Observer* front_end : front_ends_) front_end->name_changed(directory, name, before, origin);
    }
    void names_changed(const Node& directory) const {
        for (Observer* front_end : front_ends_) front_end->names_changed(directory);
    }
    void ownership_changed(const Node& witness) const {
        for (Observer* front_end : front_ends_) front_end->ownership_changed(witness);
    }
    void node_gone(const Node& node) const {
        for (NodeListener* part : parts_) part->node_gone(node);
    }

    // Waits for each front end but the caller's to drop the node's outdated data.
    base::Task<> data_dropped(const Node& node, const Caller& caller) const {
        for (Observer* front_end : front_ends_) {
            if (front_end == caller.through) continue;
            const Monitor::Waiting waiting(monitor_, caller, Reason::front_end);
            co_await front_end->data_dropped(node);
        }
    }

private:
    Monitor& monitor_;
    std::vector<NodeListener*> parts_;
    std::vector<Observer*> front_ends_;
};

}  // namespace nfs
