#pragma once

#include "nfs/cache/export.h"
#include "nfs/cache/nodes.h"
#include "nfs/state/id_map.h"

namespace nfs {

// Sends COMPOUNDs about nodes, and draws the conclusions that any reply allows.
class Calls {
public:
    struct Uses {
        Client& client;
        IdMap& id_map;
        Nodes& nodes;
        const Export& mounted;
        Monitor& monitor;
    };

    explicit Calls(Uses uses) : use_(uses) {}

    // Client::call with the groups that matter for the node, and with owners mapped to ids.
    base::Task<Answer> call(Node& node, Compound& compound, const Caller& caller,
                            Client::Opening* opening = nullptr);
    // The caller, with the groups that the node, its directory and their ACLs name among those that are sent.
    [[nodiscard]] static Caller fit_groups(Caller caller, const Node& node);
    // The server no longer knows the node, so the path to it is suspect.
    void note_stale(Node& node);

    // Fetches the node's attributes.
    Outcome<> refresh(Node& node, const Caller& caller);
    // Fetches them too, and fails with EACCES unless the server allows all of `wanted`.
    Outcome<Evidence> ask_access(Node& node, const Caller& caller, uint32_t wanted);
    // The same, unless the cache allows it.
    Outcome<> check_access(Node& node, const Caller& caller, uint32_t wanted);
    // The rights that the server gives, from the cache only if that has all of `wanted`.
    Outcome<uint32_t> rights(Node& node, const Caller& caller, uint32_t wanted);

private:
    struct Access {
        Evidence evidence;
        uint32_t allowed = 0;
    };

    Outcome<Access> send_access(Node& node, const Caller& caller);

    Uses use_;
};

}  // namespace nfs
