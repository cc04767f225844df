#pragma once

#include "nfs/ops/opener.h"

namespace nfs {

// Finds what a name leads to.
class Lookups {
public:
    struct Uses {
        const Export& mounted;
        Monitor& monitor;
        Client& client;
        Nodes& nodes;
        Names& names;
        Calls& calls;
        Opener& opener;
        Turns& turns;
    };

    explicit Lookups(Uses uses) : use_(uses) {}

    // Empty unless the cache can answer this caller, and has the node's attributes too.
    [[nodiscard]] std::optional<Entry> cached(const Node& directory, std::string_view name,
                                              const Caller& caller) const;
    // Always from the server.
    Outcome<Entry> ask(Node& directory, std::string_view name, const Caller& caller, Lookup how = {});
    // EACCES if this machine would let the caller search this directory or one above it, and the server does
    // not.
    Outcome<> check_path(Node* directory, const Caller& caller);

private:
    Outcome<Entry> send_lookup(Node& directory, std::string_view name, const Caller& caller,
                               const Lookup& how);

    Uses use_;
};

}  // namespace nfs
