#pragma once

#include "fuse/kernel/bars.h"
#include "fuse/kernel/caches.h"
#include "fuse/kernel/callers.h"

namespace fuse {

// Puts back together the open(2) that the kernel has cut into LOOKUPs and an OPEN.
//
// An OPEN names an inode, which the kernel may have reached by a name that another client has since changed.
// So the open goes by that name. If it leads elsewhere, or to a size that only a LOOKUP can teach the kernel,
// the answer is ESTALE, on which the kernel walks the path again. It does so only once, so that second walk
// must not fail: its LOOKUP opens the file, and the OPEN takes that.
//
// A file that a LOOKUP has opened is good only for the same system call. That is certain because its name is
// withheld from the kernel meanwhile: any later call must send a LOOKUP of its own, which ends the earlier
// walk.
class PathWalks {
public:
    PathWalks(nfs::Volume& volume, Caches& caches, Notifier& notifier, Callers& callers, Bars& bars,
              const dev_t& device)
        : volume_(volume),
          caches_(caches),
          notifier_(notifier),
          callers_(callers),
          bars_(bars),
          device_(device) {}

    nfs::Outcome<nfs::Entry> lookup(const nfs::NodeRef& directory, std::string_view text,
                                    const Walker& walker);
    // The attributes, for the kernel's check of permissions or for stat(2).
    nfs::Outcome<> stat(const nfs::NodeRef& node, const Walker& walker);
    // Whether an open had better be answered ESTALE at that check. The kernel asks only once before it
    // refuses, and ignores an answer that has crossed the news of a change.
    [[nodiscard]] bool should_start_again(const nfs::Node& node, const Walker& walker);
    nfs::Outcome<nfs::FileRef> open(const nfs::NodeRef& node, const Walker& walker, nfs::OpenMode mode);
    nfs::Outcome<nfs::DirectoryRef> open_directory(const nfs::NodeRef& node, const Walker& walker);

    // The thread is being answered ESTALE.
    void note_stale(pid_t thread) { walk_of(thread).is_retry = true; }
    // The thread has gone on to something that opens nothing which it has looked up.
    void end(pid_t thread) { walks_.erase(thread); }
    // The node is about to lose a name, and should not be kept under a hidden one for an OPEN that never
    // comes.
    void let_go(const nfs::NodeRef& node);
    void end_all() { walks_.clear(); }

private:
    // A node that a thread is known to reach by a name that is current, or by none.
    class Reached {
    public:
        Reached(Caches& caches, nfs::NodeRef reached, nfs::Identity by)
            : node(std::move(reached)), identity(std::move(by)), caches_(caches) {
            caches.withhold_name(*node);
        }
        ~Reached() { caches_.stop_withholding(*node); }

        const nfs::NodeRef node;
        const nfs::Identity identity;
        nfs::FileRef file;                      // it also keeps the node on a server that keeps what is open
        std::optional<nfs::OpenMode> good_for;  // unset if the LOOKUP may not have been an open's

    private:
        Caches& caches_;
    };
    struct Walk {
        base::Time expires;
        bool is_retry = false;
        std::optional<nfs::OpenMode> mode;  // of the OPEN that is being tried again
        std::unique_ptr<Reached> reached;

        [[nodiscard]] bool has_reached(const nfs::NodeRef& node, const Walker& walker) const {
            return reached && reached->node == node && reached->identity == walker.caller.identity;
        }
    };

    Walk& walk_of(pid_t thread);
    [[nodiscard]] Walk take(pid_t thread);
    void sweep();
    nfs::Outcome<nfs::Entry> find(const nfs::NodeRef& directory, std::string_view text,
                                  const nfs::Caller& caller, const Intent& intent, nfs::Lookup how);
    base::Task<bool> absent_by_path(const nfs::Node& directory, std::string_view text,
                                    const nfs::Caller& caller);
    nfs::Outcome<nfs::FileRef> open_by_name(const nfs::NodeRef& node, const nfs::Caller& caller,
                                            nfs::OpenMode mode);
    [[nodiscard]] base::Result<nfs::Entry> refuse(const nfs::Node& directory, std::string_view text,
                                                  const Walker& walker, const Intent& intent);

    nfs::Volume& volume_;
    Caches& caches_;
    Notifier& notifier_;
    Callers& callers_;
    Bars& bars_;
    const dev_t& device_;
    std::unordered_map<pid_t, Walk> walks_;
    base::Timer timer_;
};

}  // namespace fuse
