#pragma once

#include <unordered_map>

#include "nfs/references.h"
#include "nfs/state/held_state.h"

// What the client remembers of the server's objects. Any of it can change across a co_await. Everyone may
// read a node, but Nodes alone changes its attributes and Names alone its names. Other parts keep what they
// know of a node in tables of their own.

namespace nfs {

// Bounds a walk towards the root, since stale names can form a cycle.
constexpr unsigned kMaxDepth = 2048;

// A directory entry, or the knowledge that there is none.
class Name : public AutoUnlink {
public:
    Name(class Names& cache, Node& directory) : cache_(cache), directory_(directory) {}
    ~Name();

    [[nodiscard]] Node& directory() const { return directory_; }
    [[nodiscard]] std::string_view text() const { return text_; }
    [[nodiscard]] const NodeRef& node() const { return node_; }  // null if the name is absent
    // False after a change of unknown outcome.
    [[nodiscard]] bool known() const { return seen_ != base::Time{}; }
    // No change by another client has been noticed in the directory since the name was seen.
    [[nodiscard]] bool undisputed() const;

private:
    friend class Names;
    Names& cache_;
    Node& directory_;
    std::string_view text_;  // the key in the directory's map
    NodeRef node_;
    base::Time seen_;     // it was true at some time after this
    base::Time ordered_;  // what was asked before this cannot replace it
};

// The part of a node that Names owns.
class Named {
public:
    // The name that it was last seen under, if that is still cached.
    [[nodiscard]] const Name* name() const { return name_; }
    [[nodiscard]] Node* parent() const { return name_ != nullptr ? &name_->directory() : nullptr; }

private:
    friend class Names;
    struct TextHash : std::hash<std::string_view> {
        using is_transparent = void;
    };
    using Children = std::unordered_map<std::string, Name, TextHash, std::equal_to<>>;

    Name* name_ = nullptr;
    std::unique_ptr<Children> children_;
    unsigned pins_ = 0;
};

// The part of a node that Nodes owns.
class Attributed {
public:
    // As the server last gave them, so without pending writes.
    [[nodiscard]] const Stat& stat() const { return stat_; }
    [[nodiscard]] const std::vector<Ace>& acl() const { return acl_; }
    [[nodiscard]] const std::string* link_target() const { return link_target_.get(); }
    [[nodiscard]] const std::shared_ptr<Delegation>& delegation() const { return delegation_; }
    [[nodiscard]] bool is_directory() const { return stat_.type == FileType::directory; }
    [[nodiscard]] bool is_regular() const { return stat_.type == FileType::regular; }

    // False once anything may have changed that the latest reply did not cover.
    [[nodiscard]] bool complete() const { return whole_ > outdated_; }
    // The attributes were true at some time after fetched(), and are believed for lifetime().
    [[nodiscard]] base::Time fetched() const { return fetched_; }
    [[nodiscard]] base::Duration lifetime() const { return lifetime_; }
    // When a change was last taken for this client's without proof, so that another's may hide behind it.
    [[nodiscard]] base::Time presumed() const { return presumed_; }
    // What was seen of its content up to then may have been changed by another client.
    [[nodiscard]] base::Time invalidated() const { return invalidated_; }
    [[nodiscard]] bool being_changed() const { return changing_ > 0; }
    // True if no change of this client's has been on the wire since a time.
    [[nodiscard]] bool undisturbed_since(base::Time time) const { return changing_ == 0 && time > changed_; }

private:
    friend class Nodes;
    friend class OwnChange;
    struct Grant {
        Identity identity;
        uint32_t allowed = 0;
        base::Time checked;
    };

    Stat stat_;
    std::vector<Ace> acl_;
    std::vector<Grant> grants_;
    std::unique_ptr<std::string> link_target_;
    std::shared_ptr<Delegation> delegation_;

    base::Time fetched_;
    base::Duration lifetime_{};
    base::Time whole_;     // when the latest call for the full set was sent
    base::Time outdated_;  // calls sent before this may have missed a change
    base::Time arrived_;   // when the attributes did; a call sent before this has crossed them
    base::Time ordered_;   // of crossed replies that show the same change, those sent after this are newer
    base::Time presumed_;
    base::Time invalidated_;
    base::Time changed_;                         // when this client's latest change ended
    base::Time first_read_ = base::Time::max();  // of the data that may still be cached somewhere

    unsigned changing_ = 0;                        // this client's changes that are on the wire
    unsigned writing_ = 0;                         // those of them that a writer makes
    uint64_t least_size_ = 0, greatest_size_ = 0;  // that those can leave the file with
};

class Node : public Attributed, public Named, public std::enable_shared_from_this<Node> {
public:
    Node(class Nodes& table, FileHandle handle) : table_(table), handle_(std::move(handle)) {}
    ~Node();
    [[nodiscard]] const FileHandle& handle() const { return handle_; }

private:
    Nodes& table_;
    const FileHandle handle_;
};

}  // namespace nfs
