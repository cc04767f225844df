#pragma once

#include "base/descriptor.h"
#include "base/task_group.h"
#include "fuse/kernel/caches.h"

namespace fuse {

// Where the kernel checks permissions, access(2) never reaches the daemon. So the file system is read-only
// for as long as the server has said so of every directory that the kernel has been given. Any of them may be
// another export. The mount's own flag, which is the administrator's, is never touched.
class ReadOnly {
public:
    ReadOnly(nfs::Volume& volume, const Caches& caches) : volume_(volume), caches_(caches) {}

    // Before `mount` goes on the mount point.
    base::Task<> start(const base::Descriptor& mount, const std::string& mountpoint);
    base::Task<> stop();

    // Whether the kernel may be given this node only after check().
    [[nodiscard]] bool must_check(const nfs::Node& node) const;
    base::Task<> check(nfs::NodeRef directory);

private:
    void check_root_later();
    [[nodiscard]] bool make_writable() const;

    nfs::Volume& volume_;
    const Caches& caches_;
    std::string mountpoint_;
    dev_t device_ = 0;
    bool in_force_ = false;
    std::optional<base::Workers> thread_;  // the kernel may make it wait for a request
    base::Timer timer_;
    base::TaskGroup tasks_;
};

}  // namespace fuse
