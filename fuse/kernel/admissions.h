#pragma once

#include <set>

#include "fuse/kernel/caches.h"
#include "fuse/kernel/callers.h"

namespace fuse {

// Keeps the kernel's own check of permissions from refusing what the server allows.
//
// Before the kernel refuses anyone, it fetches the attributes and then the ACL, as that user. That is the
// moment to ask the server. If the server allows more, the user gets through in one of two ways:
//
// - The ACL names them. It serves that one check, and the kernel does not keep it. The kernel looks at no ACL
//   unless the mode gives the group something, so for a moment such a mode is widened by an execute bit,
//   which the ACL takes back.
// - They are shown as the owner, if the server takes them for that. Only this lets them change the mode or
// the
//   times, for which the kernel does not ask again. It has one owner for each inode, so each user's path has
//   to come here to have it changed.
class Admissions {
public:
    // To whom attributes are about to be shown.
    struct Viewer {
        uid_t uid = 0;
        bool owns = false;
        bool sees_them = false;   // its system call may return them, and the kernel need not keep them
        bool is_refused = false;  // the kernel is going to end its open

        [[nodiscard]] std::optional<uid_t> as_owner() const {
            return owns ? std::optional(uid) : std::nullopt;
        }
    };

    Admissions(nfs::Volume& volume, Caches& caches, Callers& callers)
        : volume_(volume), caches_(caches), callers_(callers) {}

    // A GETATTR that may be part of a check, from its arrival until it has been considered.
    class Check {
    public:
        Check(Admissions& admissions, const nfs::Node& node)
            : admissions_(admissions),
              listed_(admissions.checks_.emplace(&node, ++admissions.last_check_).first) {}
        ~Check() {
            admissions_.checks_.erase(listed_);
            admissions_.checked_.notify_all();
        }
        Check(const Check&) = delete;

    private:
        Admissions& admissions_;
        std::set<std::pair<const nfs::Node*, uint64_t>>::iterator listed_;
    };

    // Before the reply to such a GETATTR.
    base::Task<Viewer> consider(const nfs::NodeRef& node, const Walker& walker);
    // Before any other reply with attributes.
    base::Task<Viewer> viewer(const nfs::NodeRef& node, const nfs::Caller& caller);
    // Whether the user may be shown the attributes as they are, with nothing more to ask.
    [[nodiscard]] bool is_plain(const nfs::Node& node, uid_t uid) const;
    // Makes the attributes what the kernel is to have. The reply must follow without a wait. Without a
    // viewer, the owner stays as it was shown.
    void dress(const nfs::Node& node, nfs::Description& description, const Viewer* viewer);
    // After that, whether the kernel may keep the node's name.
    [[nodiscard]] bool may_lend_name(const nfs::Node& node, const Viewer& viewer) const;

    // The ACL for a GETXATTR, whose reply must follow without a wait. Unset if the mode says it all.
    base::Task<std::optional<nfs::PosixAcl>> access_acl(const nfs::NodeRef& node, const Walker& walker);
    // Takes out of an ACL that is being set what only an admission can have put there.
    static void strip(nfs::PosixAcl& acl);

    // Whoever is shown as the owner stays so while they have the file open for writing, for their fchmod(2).
    void note_writer(const nfs::Node& node, uid_t uid, int change);
    void forget(const nfs::Node& node) { records_.erase(&node); }

private:
    // A check that is expected to fetch the ACL next.
    struct Admission {
        pid_t thread = 0;
        uid_t uid = 0;
        uint32_t rights = 0;
        bool reads_xattr = false;
        base::Time until;
    };
    // Of an inode that the kernel holds.
    struct Record {
        std::vector<Admission> admissions;
        base::Time admitting_until;
        base::Time widened_until;
        bool widening_sent = false;

        std::optional<uid_t> owner;                      // as shown, if that is not the true one
        std::tuple<uint32_t, uint32_t, uint32_t> basis;  // the true mode, uid and gid at that time
        std::map<uid_t, int> writers;

        [[nodiscard]] bool is_widened() const { return widened_until > base::now(); }
        void widen();
        [[nodiscard]] bool owner_is_writing() const { return owner && writers.contains(*owner); }
    };

    void admit(const nfs::Node& node, const Admission& admission, bool as_owner);
    void show_owner(const nfs::Node& node, Record& record, const Viewer& viewer);
    [[nodiscard]] static bool shows_apart(const Record& record, const nfs::Stat& stat, const Viewer& viewer);

    nfs::Volume& volume_;
    Caches& caches_;
    Callers& callers_;
    std::unordered_map<const nfs::Node*, Record> records_;
    std::set<std::pair<const nfs::Node*, uint64_t>> checks_;
    uint64_t last_check_ = 0;
    base::Condition checked_;
};

}  // namespace fuse
