#include "nfs/ops/posix_acl.h"

#include <algorithm>

namespace nfs {

namespace {

using Who = Ace::Who;
using Selector = bool (Ace::*)() const;

// The rights that the selected entries give for certain to someone of whom only this is known: that they are
// the owner or the user, or are in the group, or (`who` is everyone) match no other entry.
uint32_t permitted(std::span<const Ace> acl, Selector selected, Who who, std::optional<uint32_t> id = {}) {
    uint32_t allowed = 0;
    uint32_t decided = 0;
    for (const Ace& ace : acl) {
        if (!(ace.*selected)()) continue;
        const bool allows = ace.type == Ace::Type::allow;
        const bool matches = ace.who == Who::everyone || (ace.who == who && ace.id == id);
        const bool of_group = ace.who == Who::group || ace.who == Who::owning_group;
        const bool unmapped = ace.is_named() && !ace.id;
        const bool may_match = unmapped || (of_group && who != Who::everyone);
        if (!matches && (allows || !may_match)) continue;
        if (allows) allowed |= ace.rights() & ~decided;
        decided |= ace.rights();
    }
    return allowed;
}

bool names_someone(std::span<const Ace> acl, Selector selected) {
    return std::ranges::any_of(acl,
                               [selected](const Ace& ace) { return (ace.*selected)() && ace.is_named(); });
}

PosixAcl translated(std::span<const Ace> acl, Selector selected) {
    PosixAcl posix{.owner = permitted(acl, selected, Who::owner),
                   .group = permitted(acl, selected, Who::owning_group),
                   .other = permitted(acl, selected, Who::everyone)};
    if (names_someone(acl, selected)) posix.mask = posix.group;
    for (const Ace& ace : acl) {
        if (!(ace.*selected)() || !ace.is_named() || !ace.id || *ace.id == UINT32_MAX) continue;
        const uint32_t rights = permitted(acl, selected, ace.who, ace.id);
        (ace.who == Who::user ? posix.users : posix.groups)[*ace.id] = rights;
        posix.mask = posix.mask.value_or(0) | rights;
    }
    return posix;
}

// NFSv4 adds up the entries that match, where POSIX takes the first class that does. So each class is denied
// what only a later one has. A user in several groups has the rights of them all, in both.
void append_entries(std::vector<Ace>& acl, const PosixAcl& posix, FileType type, uint32_t flags) {
    const auto add = [&](Ace::Type verdict, Who who, uint32_t rights, std::optional<uint32_t> id = {}) {
        uint32_t mask = Ace::mask_of(rights, type);
        if (verdict == Ace::Type::allow) mask |= who == Who::owner ? Ace::kOfOwner : Ace::kOfAnyone;
        if (mask != 0) acl.push_back({verdict, who, flags, mask, id});
    };
    const uint32_t mask = posix.mask.value_or(rights::kAll);
    uint32_t of_groups = posix.group & mask;
    for (const auto& [id, rights] : posix.groups) of_groups |= rights & mask;
    uint32_t of_users = 0;
    for (const auto& [id, rights] : posix.users) of_users |= rights & mask;

    add(Ace::Type::deny, Who::owner, (of_users | of_groups | posix.other) & ~posix.owner);
    add(Ace::Type::allow, Who::owner, posix.owner);
    for (const auto& [id, rights] : posix.users) {
        add(Ace::Type::deny, Who::user, (of_groups | posix.other) & ~(rights & mask), id);
        add(Ace::Type::allow, Who::user, rights & mask, id);
    }
    add(Ace::Type::allow, Who::owning_group, posix.group & mask);
    for (const auto& [id, rights] : posix.groups) add(Ace::Type::allow, Who::group, rights & mask, id);
    add(Ace::Type::deny, Who::owning_group, posix.other & ~(posix.group & mask));
    for (const auto& [id, rights] : posix.groups)
        add(Ace::Type::deny, Who::group, posix.other & ~(rights & mask), id);
    add(Ace::Type::allow, Who::everyone, posix.other);
}

}  // namespace

PosixAcl access_acl(std::span<const Ace> acl, uint32_t mode) {
    PosixAcl plain = PosixAcl::of_mode(mode);
    if (!names_someone(acl, &Ace::applies)) return plain;
    PosixAcl posix = translated(acl, &Ace::applies);
    posix.owner = plain.owner;
    posix.mask = posix.mask.value_or(0) | plain.group;
    return posix;
}

std::optional<PosixAcl> default_acl(std::span<const Ace> acl) {
    if (std::ranges::none_of(acl, &Ace::is_passed_on)) return std::nullopt;
    return translated(acl, &Ace::is_passed_on);
}

std::vector<Ace> with_posix_acl(std::span<const Ace> acl, const Stat& stat, AclKind kind,
                                const std::optional<PosixAcl>& replacement) {
    std::vector<Ace> applying, passed_on, audits;
    for (const Ace& ace : acl) {
        if (ace.applies()) applying.emplace_back(ace).flags &= ~(Ace::kInherit | Ace::kNoPropagate);
        if (ace.is_passed_on()) passed_on.emplace_back(ace).flags |= Ace::kInheritOnly;
        if (!ace.decides()) audits.push_back(ace);
    }
    const PosixAcl plain = PosixAcl::of_mode(stat.mode);
    if (kind == AclKind::access) {
        applying.clear();
        append_entries(applying, replacement.value_or(plain), stat.type, 0);
    } else {
        if (applying.empty()) append_entries(applying, plain, stat.type, 0);
        passed_on.clear();
        if (replacement)
            append_entries(passed_on, *replacement, stat.type, Ace::kInherit | Ace::kInheritOnly);
    }
    applying.insert(applying.end(), passed_on.begin(), passed_on.end());
    applying.insert(applying.end(), audits.begin(), audits.end());
    return applying;
}

uint32_t local_rights(const Node& node, const Identity& identity) {
    const Stat& stat = node.stat();
    const uint32_t uid = identity.uid();
    if (uid == 0) return rights::of_root(stat);
    // The kernel looks at no ACL unless the mode gives the group something.
    const PosixAcl acl =
        (stat.mode & 070) != 0 ? access_acl(node.acl(), stat.mode) : PosixAcl::of_mode(stat.mode);
    if (uid == stat.uid) return acl.owner;
    if (const auto named = acl.users.find(uid); named != acl.users.end()) return named->second;
    std::optional<uint32_t> of_groups;
    if (identity.is_in(stat.gid)) of_groups = acl.group;
    for (const auto& [gid, rights] : acl.groups) {
        if (identity.is_in(gid)) of_groups = of_groups.value_or(0) | rights;
    }
    return of_groups.value_or(acl.other);
}

}  // namespace nfs
