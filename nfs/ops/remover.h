#pragma once

#include "nfs/ops/tree.h"

namespace nfs {

// Takes names away from files. NFS cannot keep a file that has no name, so one that is open here and is about
// to lose its last lives on under a hidden name until it is closed.
class Remover {
public:
    struct Uses {
        Monitor& monitor;
        const Nodes& nodes;
        Writer& writer;
        const OpenFiles& files;
        Lookups& lookups;
        Tree& tree;
        Turns& turns;
    };

    explicit Remover(Uses uses) : use_(uses) {}

    Outcome<> remove(Node& directory, std::string_view name, const Caller& caller);
    Outcome<Entry> rename(Node& from, std::string_view from_name, Node& to, std::string_view to_name,
                          const Caller& caller);

    [[nodiscard]] bool is_hidden(const Node& node) const { return hidden_.contains(&node); }
    // Removes the node's hidden name, if it has one and is no longer open.
    base::Task<> unhide(NodeRef node);
    // Waits until a directory has no hidden names of files that have been closed.
    base::Task<> await_unhiding(const Node& directory, const Caller& caller);

private:
    struct Hidden {
        NodeRef directory;
        std::string name;
        Caller remover;
    };
    // What a name is about to be taken from, and the turn that keeps opens of that away meanwhile.
    struct Victim {
        NodeRef node;
        bool must_hide = false;
        std::optional<Turns::Turn> turn;
    };

    Outcome<NodeRef> identify(Node& directory, std::string_view name, const Caller& caller, bool expected);
    Outcome<> prepare(Victim& victim, Node& directory, std::string_view name, const Caller& caller);
    Outcome<Entry> move(const Tree::Place& from, const Tree::Place& to, const Caller& caller);
    Outcome<Entry> replace_open_file(const Tree::Place& from, const Tree::Place& to, const Caller& caller);
    base::Task<> await_closes(const Node& directory, const Caller& caller);
    base::Task<> remove_hidden(const NodeRef& node);
    void note_hidden(const Tree::Place& place, const Caller& caller);
    void forget_hidden(const Node& node);
    [[nodiscard]] bool is_hidden_as(const NodeRef& node, std::string_view name) const;

    Uses use_;
    std::unordered_map<const Node*, Hidden> hidden_;
    std::unordered_map<const Node*, std::unordered_set<const Node*>> hidden_in_;  // by directory
    base::Condition unhidden_;
};

}  // namespace nfs
