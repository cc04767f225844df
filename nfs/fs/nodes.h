#pragma once

#include "nfs/fs/node.h"

namespace nfs {

class FileSystem;

// The table of nodes, and the cache of their attributes and of who may access them.
class Nodes {
public:
    explicit Nodes(FileSystem& fs) : fs_(fs) {}

    [[nodiscard]] NodePtr find(const FileHandle& handle) const;
    // The node with this handle, updated by a full set of attributes. Null if they lack a type.
    NodePtr obtain(const FileHandle& handle, const Attributes& attributes, base::Time sent);
    // The node of a regular file, whose attributes must be fetched again.
    NodePtr obtain_regular(const FileHandle& handle);
    // Takes in attributes, unless newer ones came first. A change that is not this client's own
    // invalidates the node's content.
    void apply(Node& node, const Attributes& attributes, base::Time sent);
    void invalidate(Node& node);
    static void expire(Node& node) { node.complete = false; }

    [[nodiscard]] bool delegated(const Node& node, base::Time now) const;
    // How much longer the attributes may be used; zero if not at all.
    [[nodiscard]] base::Duration time_left(const Node& node, base::Time now) const;
    [[nodiscard]] bool fresh(const Node& node, base::Time now) const {
        return time_left(node, now).count() > 0;
    }
    base::Task<base::Result<>> refresh(Node& node, const Credentials& credentials);

    static void grant(Node& node, const Credentials& credentials, uint32_t allowed, base::Time checked);
    // Whether the server is known to allow all of `wanted`. A denial is never remembered.
    [[nodiscard]] bool allows(const Node& node, const Credentials& credentials, uint32_t wanted,
                              base::Time now) const;
    // Asks the server, for the attributes too, and fails with EACCES unless it allows all of `wanted`.
    base::Task<base::Result<>> ask_access(Node& node, const Credentials& credentials, uint32_t wanted);
    // The same, unless allows().
    base::Task<base::Result<>> check_access(Node& node, const Credentials& credentials, uint32_t wanted);

    [[nodiscard]] size_t size() const { return table_.size(); }
    // Gives memory back after many nodes have gone.
    void shrink();

private:
    friend struct Node;
    void remove(Node& node);

    FileSystem& fs_;
    std::unordered_map<std::string_view, Node*> table_;
    size_t peak_ = 0;
};

// Marks a change of this client's to a node, so that it is not taken for another client's.
class OwnChange {
public:
    OwnChange(Nodes& nodes, Node& node);
    ~OwnChange();
    OwnChange(const OwnChange&) = delete;

    // Whether another change of ours was on the wire already.
    [[nodiscard]] bool overlaps() const { return overlaps_; }
    // The change attribute just before the change.
    void began_at(uint64_t change);
    // The outcome of a change to a directory, and the attributes after it, if any came.
    void confirm(const ChangeInfo& info, const Attributes* after, base::Time sent);

private:
    Nodes& nodes_;
    Node& node_;
    uint64_t expected_;
    bool overlaps_;
    bool accounted_;
};

}  // namespace nfs
