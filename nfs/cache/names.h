#pragma once

#include "nfs/cache/nodes.h"

namespace nfs {

// The name cache. A name is believed for as long as its directory's attributes are, and show no change.
class Names {
public:
    static constexpr size_t kMaxNames = 200'000;  // beside those of pinned nodes

    Names(const Config& config, const Events& events, Chores& chores);

    [[nodiscard]] static const Name* find(const Node& directory, std::string_view text);
    // What the name was last seen to lead to; null if it was absent or is unknown.
    [[nodiscard]] static NodeRef node_of(const Node& directory, std::string_view text);
    // How much longer the name may be used; zero if not at all.
    [[nodiscard]] base::Duration time_left(const Name& name, base::Time now) const;
    [[nodiscard]] Entry entry_of(const Name& name) const {
        return {name.node_, time_left(name, base::now())};
    }
    // Whether the name was seen while the node's delegation was held, and so cannot have changed.
    [[nodiscard]] static bool seen_under(const Name& name, const Delegation& delegation) {
        return name.seen_ > delegation.granted;
    }

    // Takes in what the server said of a name. If something newer is known, the entry is good for no time.
    Entry record(Node& directory, std::string_view text, NodeRef node, const Evidence& evidence);
    // Takes in the outcome of this client's own change.
    Entry set(Node& directory, std::string_view text, NodeRef node, const Evidence& evidence, Origin origin);
    // The name may be anything now.
    void distrust(Node& directory, std::string_view text);

    static void pin(Node& node) { ++node.pins_; }
    void unpin(Node& node);

private:
    friend class Name;
    Name& obtain(Node& directory, std::string_view text);
    void assign(Name& name, NodeRef node, base::Time seen);
    void detach(Name& name);
    void list(Name& name);
    void unlist(Name& name);
    static void erase(Name& name);
    bool sweep(base::Time now);

    const Config& config_;
    const Events& events_;
    Chores& chores_;
    AutoList<Name> by_age_;
    size_t listed_ = 0;
};

}  // namespace nfs
