#pragma once

#include "nfs/ops/lookups.h"

namespace nfs {

// Changes to the tree of names, one NFS operation each. None is acknowledged before the server has answered,
// and each is made once, even if the server restarts while it is on the wire.
class Tree {
public:
    struct Uses {
        const Config& config;
        const Export& mounted;
        Client& client;
        Nodes& nodes;
        Names& names;
        Calls& calls;
        Writer& writer;
        OpenFiles& files;
        Lookups& lookups;
        Turns& turns;
    };
    // A name, and what it is believed to lead to.
    struct Place {
        Node& directory;
        std::string_view name;
        NodeRef node;
    };

    explicit Tree(Uses uses) : use_(uses) {}

    // A new regular file, or EEXIST. It is open, unless a restart of the server came between.
    Outcome<Entry> create(Node& directory, std::string_view name, const Caller& caller,
                          const Creation& creation);
    // Anything else.
    Outcome<Entry> make(Node& directory, std::string_view name, const Caller& caller, const NewObject& object,
                        Permissions permissions);
    Outcome<Entry> link(const Place& place, const Caller& caller);
    Outcome<> remove(const Place& place, const Caller& caller);
    // Gives what it is believed to have moved, unless a restart of the server came between.
    Outcome<Entry> rename(const Place& from, const Place& to, const Caller& caller);

private:
    // What was known when a creation began.
    struct Before {
        Timestamp modified;  // the directory
        NodeRef node;        // that the name led to
    };

    Outcome<Entry> send_create(Node& directory, std::string_view name, const Caller& caller,
                               const Creation& creation);
    Outcome<Entry> send_make(Node& directory, std::string_view name, const Caller& caller,
                             const NewObject& object, Permissions permissions);
    Outcome<Entry> send_link(const Place& place, const Caller& caller);
    Outcome<Entry> send_remove(const Place& place, const Caller& caller);
    Outcome<Entry> send_rename(const Place& from, const Place& to, const Caller& caller);
    NodeRef obtain_new(const FileHandle& handle, FileType type, const Attributes* attributes,
                       base::Time sent);
    Outcome<Entry> look_for_new(Node& directory, std::string_view name, const Caller& caller, FileType type,
                                const Before& before);
    Outcome<Entry> look_for(const Place& place, const Caller& caller, bool present);
    [[nodiscard]] NewAttributes attributes_for(Permissions permissions) const;
    tl::unexpected<base::Error> failed(Node& directory, std::string_view name, const base::Error& error);
    void note_creator(const Node& node, const Caller& caller);
    void release(const NodeRef& node, const Caller& caller);

    Uses use_;
};

}  // namespace nfs
