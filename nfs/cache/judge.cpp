// What a reply's attributes mean: whether they are news, and whose change they show.
//
// A change attribute that has moved is another client's change, unless change_info proves it ours. The one
// exception is a file that is being written here, since WRITE has no change_info and its writer would lose
// all that it has just written. Such a move is presumed ours, which keeps the bytes that this client wrote.
// Bytes that it fetched are in doubt, and go at the next open or the writer's close (resolve_doubt).

#include "nfs/cache/nodes.h"

namespace nfs {

namespace {

// Where the change attribute comes from a coarse clock, only the others tell two states apart.
bool same_state(const Stat& a, const Stat& b) {
    return a.change == b.change && a.size == b.size && a.mtime == b.mtime && a.mode == b.mode &&
           a.links == b.links;
}

// Those that come only with a full set.
void copy_lasting(const Stat& from, Stat& to) {
    std::tie(to.uid, to.unmapped_owner, to.gid, to.device_major, to.device_minor, to.fileid, to.fsid) =
        std::tie(from.uid, from.unmapped_owner, from.gid, from.device_major, from.device_minor, from.fileid,
                 from.fsid);
}

// Leaves what the reply does not have as it is known.
Stat merged(const Stat& known, const Attributes& attributes) {
    Stat stat = attributes.stat;
    stat.type = known.type;
    if (attributes.present.has(Attr::type)) return stat;
    if (!attributes.present.has(Attr::mode)) stat.mode = known.mode;
    copy_lasting(known, stat);
    return stat;
}

}  // namespace

// Replies that were on the wire together may arrive in either order.
bool Nodes::superseded(const Node& node, const Stat& told, base::Time sent, const Own* own) {
    const Stat& known = node.stat_;
    if (sent >= node.arrived_) return false;
    if (told.change != known.change) return told.change < known.change;
    if (own != nullptr && !own->is_write) return false;
    if (node.writing_ > 0 && told.size != known.size) return told.size < known.size;
    const bool alike = same_state(told, known) && told.uid == known.uid && told.gid == known.gid;
    return !alike && sent < node.ordered_;
}

Nodes::Author Nodes::author_of(const Node& node, const Stat& told, const Own* own) {
    const Stat& known = node.stat_;
    if (own != nullptr && own->info != nullptr && (own->info->atomic || node.is_directory())) {
        const ChangeInfo& info = *own->info;
        if (info.before != known.change || info.after != told.change) return Author::another;
        return info.atomic ? Author::ours : Author::presumably_ours;
    }
    if (same_state(told, known)) return Author::nobody;
    const bool fits = node.writing_ > 0 && node.least_size_ <= told.size && told.size <= node.greatest_size_;
    return fits ? Author::presumably_ours : Author::another;
}

Evidence Nodes::judge(Node& node, const Attributes& attributes, base::Time sent, const Own* own) {
    Evidence evidence(sent);
    if (!attributes.present.has(Attr::change) || !attributes.present.has(Attr::size)) {
        expire(node);
        return evidence;
    }
    const Stat told = merged(node.stat_, attributes);
    const bool full = attributes.present.has(Attr::type);
    if (superseded(node, told, sent, own)) {
        // The newer reply may have had only some of them.
        if (full && !node.complete() && sent > node.whole_) copy_lasting(told, node.stat_);
        return evidence;
    }
    const Author author = author_of(node, told, own);
    const bool first = node.arrived_ == base::Time{};
    const bool other_rights =
        told.mode != node.stat_.mode || told.uid != node.stat_.uid || told.gid != node.stat_.gid;
    const base::Time now = base::now();
    // As in nfs(5): the longer a file has stayed the same, the longer its attributes are believed.
    if (author != Author::nobody || now - node.fetched_ >= node.lifetime_) {
        const base::Duration shortest = node.is_directory() ? config_.acdirmin : config_.acregmin;
        const base::Duration longest = node.is_directory() ? config_.acdirmax : config_.acregmax;
        node.lifetime_ =
            std::min(author != Author::nobody ? shortest : std::max(shortest, node.lifetime_ * 2), longest);
    }
    node.stat_ = told;
    node.arrived_ = now;
    node.ordered_ = std::max(node.ordered_, own != nullptr ? now : sent);
    if (author == Author::presumably_ours) node.presumed_ = now;
    if (full) {
        node.acl_ = attributes.acl;
        node.whole_ = std::max(node.whole_, sent);
    }
    // An unmoved change attribute vouches for the attributes that did not come, unless one of them may have
    // changed behind a presumption.
    if (full || node.whole_ > node.presumed_) node.fetched_ = std::max(node.fetched_, sent);
    // Every cache drops what this client's own truncation has cut off.
    if (told.size == 0 && author == Author::presumably_ours && own != nullptr)
        node.first_read_ = base::Time::max();
    // A change of the ACL shows in nothing but the change attribute.
    if (other_rights || (author == Author::presumably_ours && node.is_regular())) revoke(node);
    if (!full && (other_rights || author == Author::another)) node.outdated_ = now;

    if (author == Author::another && !first) {
        events_.attributes_changed(node, {});
        drop_content(node);
        // What this client did to the directory may have been undone by the time of these attributes.
        if (own == nullptr || own->info == nullptr || (own->info->atomic && own->info->after == told.change))
            evidence.as_of = base::now();
    }
    evidence.current = true;
    return evidence;
}

Evidence Nodes::judge_in_passing(Node& directory, const Attributes& attributes, base::Time sent) {
    if (directory.changing_ > 0 && attributes.stat.change != directory.stat_.change) return Evidence(sent);
    return judge(directory, attributes, sent);
}

OwnChange::OwnChange(Nodes& nodes, Node& node, const Caller& caller, std::optional<Writing> writing)
    : nodes_(nodes),
      node_(node),
      origin_(Events::made_by(caller)),
      writing_(writing),
      expected_(node.stat_.change) {
    ++node.changing_;
    if (!writing) return;
    if (node.writing_++ == 0) node.least_size_ = node.greatest_size_ = node.stat_.size;
    node.least_size_ = std::min(node.least_size_, writing->least_size);
    node.greatest_size_ = std::max(node.greatest_size_, writing->greatest_size);
}

OwnChange::~OwnChange() {
    --node_.changing_;
    if (writing_) --node_.writing_;
    node_.changed_ = base::now();
    if (confirmed_) return;
    nodes_.expire(node_);
    if (writing_ && node_.stat_.change != expected_) nodes_.invalidate(node_);
}

void OwnChange::began_at(uint64_t change) {
    if (change != expected_) nodes_.invalidate(node_);
}

Evidence OwnChange::confirm(const Attributes* after, base::Time sent, const ChangeInfo* info) {
    confirmed_ = true;
    const Nodes::Own own{info, writing_ && writing_->is_write};
    const Evidence evidence = after != nullptr ? nodes_.judge(node_, *after, sent, &own) : Evidence(sent);
    if (after == nullptr || (!evidence.current && !own.is_write)) nodes_.expire(node_, origin_);
    if (!own.is_write) nodes_.events_.attributes_changed(node_, origin_);
    if (node_.is_directory()) nodes_.events_.data_changed(node_, origin_);
    return evidence;
}

}  // namespace nfs
