#pragma once

#include "nfs/cache/aliases.h"
#include "nfs/cache/chores.h"
#include "nfs/cache/events.h"
#include "nfs/cache/node.h"
#include "nfs/state/client.h"

namespace nfs {

// What a reply proves about the node whose attributes it carried.
struct Evidence {
    explicit Evidence(base::Time when_sent) : sent(when_sent), as_of(when_sent) {}

    base::Time sent;
    base::Time as_of;      // later than `sent` if this very reply showed that the node had changed
    bool current = false;  // its attributes are the ones now cached, so what followed them may be too
};

// The table of nodes, and the cache of their attributes and of who may access them.
class Nodes {
public:
    Nodes(const Config& config, const Client& client, const Events& events, Chores& chores);

    [[nodiscard]] NodeRef find(const FileHandle& handle) const;
    // The node with this handle. Its attributes are still to be judged.
    NodeRef obtain(const FileHandle& handle, FileType type);
    // The same, and it judges a full set of attributes. Null if they lack a type.
    NodeRef obtain(const FileHandle& handle, const Attributes& attributes, base::Time sent);
    [[nodiscard]] size_t size() const { return table_.size(); }

    // Takes in a reply's attributes, unless newer ones came first, and decides whose change they show.
    Evidence judge(Node& node, const Attributes& attributes, base::Time sent) {
        return judge(node, attributes, sent, nullptr);
    }
    // The same, where nobody has asked for the directory's attributes. A move is then left for the reply to a
    // change that is on its way to explain, which spares the cached names.
    Evidence judge_in_passing(Node& directory, const Attributes& attributes, base::Time sent);
    // The attributes must be fetched again, by a call that is sent after this.
    void expire(Node& node, Origin origin = {});
    // Nothing that is cached of the node may be used any more.
    void invalidate(Node& node);
    // The server no longer has the node, so its attributes are not worth checking.
    void give_up(Node& node);
    // Data has been fetched, by a call that was sent then.
    static void note_read(Node& node, base::Time sent) {
        node.first_read_ = std::min(node.first_read_, sent);
    }
    // Drops data or names that were fetched before a change which was only presumed to be this client's.
    void resolve_doubt(Node& node);
    static void set_link_target(Node& node, std::string_view target);
    // Gives the delegation that the node had before.
    static std::shared_ptr<Delegation> set_delegation(Node& node, std::shared_ptr<Delegation> delegation);

    [[nodiscard]] bool delegated(const Node& node, base::Time now) const {
        return client_.trusts(node.delegation_, now);
    }
    // How much longer the attributes may be used; zero if not at all.
    [[nodiscard]] base::Duration time_left(const Node& node, base::Time now) const;
    [[nodiscard]] bool fresh(const Node& node, base::Time now) const {
        return time_left(node, now).count() > 0;
    }

    // Keeps the result of an ACCESS that followed the node's attributes.
    void grant(Node& node, const Identity& identity, uint32_t allowed, const Evidence& evidence);
    // The server has refused a user something, or everyone's rights may have changed.
    static void revoke(Node& node, std::optional<uint32_t> uid = {});
    // What the server is known to allow, in bits of ACCESS.
    [[nodiscard]] uint32_t allowed(const Node& node, const Identity& identity, base::Time now) const;
    // Whether the server is known to allow all of `wanted`. A denial is never remembered.
    [[nodiscard]] bool allows(const Node& node, const Identity& identity, uint32_t wanted,
                              base::Time now) const;
    [[nodiscard]] Aliases& aliases() { return aliases_; }

private:
    friend class Node;
    friend class OwnChange;
    // What the reply to one of this client's changes says of it.
    struct Own {
        const ChangeInfo* info = nullptr;
        bool is_write = false;
    };
    enum class Author { nobody, ours, presumably_ours, another };

    Evidence judge(Node& node, const Attributes& attributes, base::Time sent, const Own* own);
    [[nodiscard]] static bool superseded(const Node& node, const Stat& told, base::Time sent, const Own* own);
    [[nodiscard]] static Author author_of(const Node& node, const Stat& told, const Own* own);
    void drop_content(Node& node);
    void remove(Node& node);
    void shrink();

    const Config& config_;
    const Client& client_;
    const Events& events_;
    Aliases aliases_{events_};
    std::unordered_map<std::string_view, Node*> table_;
    size_t peak_ = 0;
    base::Time forgotten_change_;  // when this client last changed a node that has since left the table
};

// One of this client's changes to a node, from before it is sent until its reply has been judged. If it ends
// unconfirmed, the server may or may not have made it.
class OwnChange {
public:
    // A change by a program that has the file open for writing.
    struct Writing {
        uint64_t least_size = UINT64_MAX;  // it may shorten the file to this
        uint64_t greatest_size = 0;        // or lengthen it to this
        bool is_write = false;             // a WRITE, which observers heard of when its data was taken
    };

    OwnChange(Nodes& nodes, Node& node, const Caller& caller, std::optional<Writing> writing = {});
    ~OwnChange();
    OwnChange(const OwnChange&) = delete;

    // The change attribute that the same COMPOUND found just before the change.
    void began_at(uint64_t change);
    // The change was made. These are the attributes after it, if any came, and its change_info, if it has
    // one.
    Evidence confirm(const Attributes* after, base::Time sent, const ChangeInfo* info = nullptr);

private:
    Nodes& nodes_;
    Node& node_;
    Origin origin_;
    std::optional<Writing> writing_;
    uint64_t expected_;
    bool confirmed_ = false;
};

}  // namespace nfs
