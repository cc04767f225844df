#include "nfs/cache/aliases.h"

namespace nfs {

namespace {

constexpr size_t kMaxVerdicts = 65536;
constexpr unsigned kMaxMisses = 16;  // after that, only a refusal is a reason to ask who a user is

// The rights that nobody but the owner has.
uint32_t telling_rights(const Node& node) {
    const uint32_t mode = node.stat().mode;
    uint32_t telling = (mode >> 6) & ~(mode >> 3) & ~mode & rights::kAll;
    for (const Ace& ace : node.acl()) {
        if (ace.type == Ace::Type::allow && ace.applies() && ace.who != Ace::Who::owner)
            telling &= ~ace.rights();
    }
    return telling;
}

}  // namespace

Aliases::Owner Aliases::owner_of(const Node& node) {
    return {node.stat().fsid, node.stat().uid, node.stat().unmapped_owner};
}

Ownership Aliases::ownership(const Node& node, uint32_t uid) const {
    const Stat& stat = node.stat();
    const auto found = owners_.find(owner_of(node));
    const Users* users = found != owners_.end() ? &found->second : nullptr;
    const bool has_alias = stat.unmapped_owner != 0 || (users != nullptr && users->first);
    const Ownership not_theirs = has_alias ? Ownership::others : Ownership::by_id;
    if (uid == 0 || uid == stat.uid) return not_theirs;
    if (users != nullptr && users->verdicts.contains(uid))
        return !users->verdicts.at(uid) ? not_theirs : users->several ? Ownership::shared : Ownership::sole;
    const auto search = searches_.find({stat.fsid, uid});
    const bool is_over = search != searches_.end() &&
                         (search->second.found || (search->second.misses >= kMaxMisses && !has_alias));
    return is_over || telling_rights(node) == 0 ? not_theirs : Ownership::unknown;
}

void Aliases::note_access(const Node& node, uint32_t uid, uint32_t allowed) {
    const uint32_t telling = uid != 0 ? telling_rights(node) : 0;
    if (telling != 0) record(node, uid, (telling & rights::of_access(allowed, node.stat().type)) != 0);
}

void Aliases::note_created(const Node& node, uint32_t uid) {
    if (uid != 0) record(node, uid, true);
}

void Aliases::record(const Node& node, uint32_t uid, bool is_owner) {
    if (!is_owner && ownership(node, uid) <= Ownership::others) return;
    if (verdicts_ + searches_.size() >= kMaxVerdicts) {
        owners_.clear();
        searches_.clear();
        verdicts_ = 0;
    }
    Search& search = searches_[{node.stat().fsid, uid}];
    search.found |= is_owner;
    search.misses += is_owner ? 0 : 1;
    if (uid == node.stat().uid) return;
    Users& users = owners_[owner_of(node)];
    verdicts_ += users.verdicts.insert_or_assign(uid, is_owner).second ? 1 : 0;
    if (!is_owner || users.several || users.first == uid) return;
    users.several = users.first.has_value();
    users.first = uid;
    events_.ownership_changed(node);
}

}  // namespace nfs
