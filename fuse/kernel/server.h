#pragma once

#include "fuse/kernel/admissions.h"
#include "fuse/kernel/channel.h"
#include "fuse/kernel/path_walks.h"
#include "fuse/kernel/read_only.h"
#include "fuse/kernel/watchdog.h"
#include "fuse/options/mount_spec.h"

namespace fuse {

// An open file or directory, as the kernel knows it.
struct Opened {
    nfs::NodeRef node;
    nfs::FileRef file;
    nfs::DirectoryRef directory;
    uid_t opener = 0;
    bool direct_io = false;  // read(2) and write(2) pass the page cache by
    Caches::PageUse pages;
    unsigned users = 0;  // requests, which outlive the release if they were abandoned
    base::Condition idle;
};

// What the handlers share: the Volume, and what the kernel holds of it.
class Server {
public:
    Server(MountSpec mount, nfs::Config config, xprt::PoolLimits limits);

    // Gives the kernel an open file: fills in `fh`, `keep_cache` and `direct_io`.
    void adopt(std::unique_ptr<Opened> opened, fuse_file_info& info);
    [[nodiscard]] Opened* opened(uint64_t id) const;
    base::Task<> release(uint64_t id);
    // Caches::teach_size, through any open that reads the node.
    base::Task<> teach_size(const nfs::NodeRef& node, const nfs::Caller& caller);
    // Has the kernel write out what is dirty in shared mappings.
    base::Task<> write_out_mappings();
    // Lets go of all that the kernel held, once it has gone.
    base::Task<> release_all();

    // Whether programs can read and set the server's ACLs in their POSIX form.
    [[nodiscard]] bool shows_posix_acls() const { return spec.kernel_permissions && volume.config().acl; }

    const MountSpec spec;
    const fuse_ino_t root_id = FUSE_ROOT_ID + (spec.by_root ? 1 : 0);  // the export's; see outer_directory.h
    nfs::Volume volume;
    dev_t device = 0;
    Notifier notifier;
    // Without the kernel's own check, every step of every user's path must come here to be authorised.
    Caches caches{volume, notifier, spec.kernel_permissions || !spec.shared};
    Callers callers;
    Admissions admissions{volume, caches, callers};
    Bars bars;
    PathWalks walks{volume, caches, notifier, callers, bars, device};
    ReadOnly read_only{volume, caches};
    Watchdog watchdog;
    std::optional<base::Workers> copiers;
    fuse_session* session = nullptr;
    std::unique_ptr<Channel> channel;
    base::TaskGroup handlers;
    uint64_t last_tag = 0;
    bool maps_direct_io = false;  // the kernel allows MAP_SHARED on an open that passes the page cache by
    bool initialised = false;     // INIT has been answered

private:
    std::unordered_map<uint64_t, std::unique_ptr<Opened>> opened_;
    uint64_t last_file_id_ = 0;
};

}  // namespace fuse
