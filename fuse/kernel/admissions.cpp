#include "fuse/kernel/admissions.h"

namespace fuse {

namespace {

constexpr std::chrono::seconds kCheckTime{10};  // from a check's GETATTR to its GETXATTR, at most
constexpr size_t kMaxAdmissions = 256;
// For one user's system call. Another user's asks again, even where it looks up no name.
constexpr std::chrono::milliseconds kOwnerShownFor{10};
constexpr std::chrono::seconds kWidenedFor{1};

bool shuts_out_acl(const nfs::Stat& stat) {
    return (stat.mode & S_IRWXG) == 0;
}

// An admitted user's entry comes with one for this id, which has no rights.
uint32_t marker_of(uint32_t uid) {
    return ~uid;
}

void show_as(std::optional<uid_t> owner, nfs::Stat& stat) {
    if (!owner) return;
    stat.uid = *owner;
    stat.mode &= ~S_ISUID;
}

}  // namespace

bool Admissions::is_plain(const nfs::Node& node, uid_t uid) const {
    if (!volume_.config().local_permissions) return true;
    const auto record = records_.find(&node);
    return volume_.ownership(node, uid) == nfs::Ownership::by_id &&
           (record == records_.end() || (!record->second.owner && !record->second.is_widened()));
}

base::Task<Admissions::Viewer> Admissions::viewer(const nfs::NodeRef& node, const nfs::Caller& caller) {
    const uid_t uid = caller.identity.uid();
    const nfs::Ownership before = volume_.ownership(*node, uid);
    if (!volume_.config().local_permissions || before <= nfs::Ownership::others) co_return Viewer{uid};
    // The server judges each use of a regular file. For a path through a directory, and for a socket or a
    // FIFO, the kernel has the last word.
    const nfs::Stat stat = volume_.describe(*node).stat;
    const uint32_t of_owner = nfs::PosixAcl::of_mode(stat.mode).owner;
    uint32_t unchecked = stat.type == nfs::FileType::directory ? of_owner & ~nfs::rights::kWrite : of_owner;
    if (stat.type == nfs::FileType::regular || stat.type == nfs::FileType::symlink) unchecked = 0;
    const uint32_t wanted = before == nfs::Ownership::unknown ? of_owner : unchecked;
    const base::Result<uint32_t> granted = co_await volume_.rights(node, caller, wanted);
    co_return Viewer{uid, granted && (unchecked & ~*granted) == 0 &&
                              volume_.describe(*node).stat.mode == stat.mode &&
                              volume_.ownership(*node, uid) >= nfs::Ownership::sole};
}

base::Task<Admissions::Viewer> Admissions::consider(const nfs::NodeRef& node, const Walker& walker) {
    const nfs::Identity& identity = walker.caller.identity;
    const bool by_ids = volume_.config().local_permissions && identity.uid() != 0;
    const auto lacking = [&] {
        const uint32_t has = by_ids ? volume_.local_rights(*node, identity)
                                    : nfs::rights::of_root(volume_.describe(*node).stat);
        return nfs::rights::kAll & ~has;
    };
    if (lacking() == 0 && is_plain(*node, identity.uid())) co_return Viewer{identity.uid()};
    const Intent intent = callers_.intent(walker.thread);
    const bool is_directory = volume_.describe(*node).stat.type == nfs::FileType::directory;
    const uint32_t wanted = lacking() & (is_directory ? intent.needs.of_directories : intent.needs.of_others);

    // Either way the attributes are fetched, and they may have changed in the caller's favour.
    base::Result<uint32_t> granted = 0;
    if (wanted != 0 && !by_ids) {
        co_await volume_.stat(node, walker.caller, true);
    } else if (wanted != 0) {
        granted = co_await volume_.rights(node, walker.caller, wanted);
    }
    Viewer result = co_await viewer(node, walker.caller);
    result.sees_them = intent.may_report;
    result.is_refused = by_ids && intent.mode && !intent.mode->execute && !is_directory && granted &&
                        (wanted & lacking() & ~*granted) != 0;
    if (granted && (*granted & wanted & lacking()) != 0 && caches_.holds(*node)) {
        admit(*node, {walker.thread, identity.uid(), *granted, intent.reads_xattr, base::now() + kCheckTime},
              result.owns);
    }
    co_return result;
}

// An owner is admitted too, since another user may take their place before the kernel has looked.
void Admissions::admit(const nfs::Node& node, const Admission& admission, bool as_owner) {
    Record& record = records_[&node];
    std::erase_if(record.admissions, [&, now = base::now()](const Admission& each) {
        return each.until <= now || (each.thread == admission.thread && each.thread != 0);
    });
    if (record.admissions.size() == kMaxAdmissions) record.admissions.erase(record.admissions.begin());
    record.admissions.push_back(admission);
    record.admitting_until = admission.until;
    const bool displaced = record.owner != admission.uid && record.owner_is_writing();
    if ((!as_owner || displaced) && !record.is_widened()) record.widen();
}

void Admissions::Record::widen() {
    if (!is_widened()) widening_sent = false;
    widened_until = base::now() + kWidenedFor;
}

// A stat(2) gets the mode and its own caller's view, even where the kernel has to go on with another.
bool Admissions::shows_apart(const Record& record, const nfs::Stat& stat, const Viewer& viewer) {
    if (!viewer.sees_them) return false;
    if (shuts_out_acl(stat) && record.is_widened()) return record.widening_sent;
    return !viewer.owns && record.owner && record.basis == std::tuple(stat.mode, stat.uid, stat.gid);
}

void Admissions::show_owner(const nfs::Node& node, Record& record, const Viewer& viewer) {
    // Of two replies that cross, the kernel takes either. So where several users come, each must suit them
    // all.
    const bool is_alone = viewer.owns && volume_.ownership(node, viewer.uid) == nfs::Ownership::sole;
    if (!is_alone && !viewer.sees_them) record.widen();
    if (record.owner == viewer.as_owner() || record.owner_is_writing()) return;
    if (record.owner) caches_.withdraw_name(node);
    record.owner = viewer.as_owner();
}

void Admissions::dress(const nfs::Node& node, nfs::Description& description, const Viewer* viewer) {
    if (is_plain(node, 0)) return;
    Record& record = records_[&node];
    nfs::Stat& stat = description.stat;
    if (viewer != nullptr && shows_apart(record, stat, *viewer)) {
        // The kernel passes on attributes that have crossed a notification, and does not keep them.
        caches_.void_attributes(node);
        show_as(viewer->as_owner(), stat);
        description.valid_for = {};
        return;
    }
    if (volume_.ownership(node, 0) == nfs::Ownership::by_id) {
        record.owner.reset();
    } else {
        if (viewer != nullptr) show_owner(node, record, *viewer);
        description.valid_for = std::min<base::Duration>(description.valid_for, kOwnerShownFor);
    }
    record.basis = {stat.mode, stat.uid, stat.gid};
    show_as(record.owner, stat);
    if (!shuts_out_acl(stat) || !record.is_widened()) return;
    record.widening_sent = true;
    if (stat.type != nfs::FileType::directory) stat.mode &= ~S_ISGID;
    stat.mode |= S_IXGRP;
    description.valid_for = {};
}

// Most steps of a path are through directories, so their names are lent while only one user needs the place.
bool Admissions::may_lend_name(const nfs::Node& node, const Viewer& viewer) const {
    if (!volume_.config().local_permissions) return true;
    const nfs::Ownership ownership = volume_.ownership(node, viewer.uid);
    return ownership == nfs::Ownership::by_id ||
           (ownership == nfs::Ownership::sole && viewer.owns &&
            volume_.describe(node).stat.type == nfs::FileType::directory);
}

base::Task<std::optional<nfs::PosixAcl>> Admissions::access_acl(const nfs::NodeRef& node,
                                                                const Walker& walker) {
    // An ACL that the kernel kept now would stand in the way of a check that has begun.
    for (const std::pair<const nfs::Node*, uint64_t> first{node.get(), 0}, last{node.get(), last_check_};
         checks_.lower_bound(first) != checks_.upper_bound(last);)
        co_await checked_.wait();

    // The kernel asks right after it has fetched the attributes, and the ACL came with those.
    std::optional<nfs::PosixAcl> acl = volume_.posix_acl(*node, nfs::AclKind::access);
    const bool says_more = acl && (acl->mask || shuts_out_acl(volume_.describe(*node).stat));
    const auto found = records_.find(node.get());
    if (!acl || found == records_.end() || found->second.admitting_until <= base::now())
        co_return says_more ? acl : std::nullopt;

    Record& record = found->second;
    std::erase_if(record.admissions,
                  [now = base::now()](const Admission& each) { return each.until <= now; });
    const uid_t uid = walker.caller.identity.uid();
    const auto admission = std::ranges::find_if(record.admissions, [&](const Admission& each) {
        return each.thread == walker.thread && each.uid == uid;
    });
    if (admission != record.admissions.end()) {
        // Unless the thread has gone on to read the ACL for itself.
        if (admission->reads_xattr || !callers_.intent(walker.thread).reads_xattr) {
            acl->users[uid] = admission->rights;
            acl->users[marker_of(uid)] = 0;
            acl->mask = acl->mask.value_or(acl->group) | admission->rights;
            if (record.is_widened()) record.widen();
        }
        record.admissions.erase(admission);
    }
    // The kernel uses an ACL that has crossed a notification once, and does not keep it.
    caches_.void_attributes(*node);
    co_return acl;
}

void Admissions::strip(nfs::PosixAcl& acl) {
    const std::map<uint32_t, uint32_t> users = acl.users;
    for (const auto& [uid, rights] : users) {
        const auto marker = users.find(marker_of(uid));
        if (marker == users.end() || marker->second != 0) continue;
        acl.users.erase(uid);
        acl.users.erase(marker->first);
    }
}

void Admissions::note_writer(const nfs::Node& node, uid_t uid, int change) {
    const auto record = records_.find(&node);
    if (record == records_.end()) return;
    if ((record->second.writers[uid] += change) <= 0) record->second.writers.erase(uid);
}

}  // namespace fuse
