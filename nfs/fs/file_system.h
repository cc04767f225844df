#pragma once

#include "nfs/fs/id_map.h"
#include "nfs/fs/listings.h"
#include "nfs/fs/locker.h"
#include "nfs/fs/metadata.h"
#include "nfs/fs/names.h"
#include "nfs/fs/nodes.h"
#include "nfs/fs/opener.h"
#include "nfs/fs/permissions.h"
#include "nfs/fs/prefetcher.h"
#include "nfs/fs/reader.h"
#include "nfs/fs/tree.h"
#include "nfs/fs/writer.h"

namespace nfs {

// Who uses the file system, and who checks their permissions before the server does.
enum class Sharing { single_user, kernel_checks, server_checks };

// One export. Its parts do the work; this is what they share.
class FileSystem final : ClientObserver {
public:
    // The size of pool that `config` asks for, within the memlock limit.
    [[nodiscard]] static base::Result<xprt::PoolLimits> pool_limits(const Config& config);

    FileSystem(Config configuration, xprt::PoolLimits limits, Sharing how_shared, Kernel& front_end);

    // Sets up the session and finds the export. Call stop() afterwards, even if this fails.
    base::Task<base::Result<>> start();
    // Says goodbye to the server. The front end has released its handles and nodes.
    base::Task<> stop();
    // Fails all that waits for the server, now and later.
    void abort() { client.session().abort(); }
    [[nodiscard]] Report report() const;

    // Client::call about a node, with the groups that matter for it, and with owners mapped to ids.
    base::Task<Answer> call(Node& node, Compound& compound, const Credentials& credentials,
                            Client::Opening* opening = nullptr, size_t needed = SIZE_MAX);
    [[nodiscard]] static Credentials fit_groups(const Credentials& credentials, const Node& node);
    // The server no longer knows the node, so the path to it is suspect.
    void note_stale(Node& node);

    // The size, with what is still being written.
    [[nodiscard]] static uint64_t size_of(const Node& node);
    // Distinct across the file systems within the export, and the same on every mount of it.
    [[nodiscard]] uint64_t inode_number(const Stat& stat) const;
    // Something has been cached that must be dropped in time; or at once, because a cache is full.
    void schedule_sweep(bool at_once = false);

    const Config config;
    const Sharing sharing;
    Kernel& kernel;
    Stats stats;
    xprt::Pool pool;
    Client client;
    IdMap id_map;
    base::TaskGroup tasks;
    bool stopping = false;

    FsInfo info;
    uint32_t rsize = 0;
    uint32_t wsize = 0;
    Bitmap attributes;  // the full set

    Nodes nodes{*this};
    Names names{*this};
    Listings listings{*this};
    Reader reader{*this};
    Writer writer{*this};
    Opener opener{*this};
    Locker locker{*this};
    Tree tree{*this};
    Metadata metadata{*this};
    Prefetcher prefetcher{*this};
    NodePtr root;

private:
    base::Task<base::Result<>> find_export();
    void sweep();

    void lock_available(const FileHandle& file) override;
    void lock_lost(const FileHandle& file) override;
    void delegation_recalled(const FileHandle& file) override;
    bool delegation_reclaimed(const std::shared_ptr<Delegation>& delegation, uint64_t change) override;
    void server_restarted() override { writer.hurry(); }
    std::optional<CallbackTarget::Version> version_of(const FileHandle& file) override;

    base::Time started_ = base::now();
    Fsid root_fsid_;
    base::Timer sweep_timer_;
    bool sweep_soon_ = false;
};

}  // namespace nfs
