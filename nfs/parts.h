#pragma once

#include "nfs/io/reader.h"
#include "nfs/ops/creator.h"
#include "nfs/ops/locker.h"
#include "nfs/ops/remover.h"
#include "nfs/prefetch/file_prefetcher.h"
#include "nfs/volume.h"

namespace nfs {

// A Volume's parts, from the lowest to the highest. Each is given those before it that it uses. What has to
// travel upwards, from the state on the server, passes through here.
struct Volume::Parts final : ClientObserver, NodeListener {
    Parts(Config configuration, xprt::PoolLimits limits);

    const Config config;
    const base::Time started = base::now();
    xprt::Pool pool;
    Monitor monitor;
    Client client{config, pool, monitor, *this};
    IdMap id_map;

    Chores chores;
    Events events{monitor};
    Nodes nodes{config, client, events, chores};
    Names names{config, events, chores};
    Pages pages{events, chores};
    Export mounted;

    Calls calls{{client, id_map, nodes, mounted, monitor}};
    LockTable locks;
    Writer writer{{config, mounted, pool, monitor, chores, events, nodes, calls, locks}};
    Blocks blocks{{pool, monitor, chores, events, calls, locks}};
    Reader reader{{mounted, pool, monitor, blocks, writer, locks}};

    Turns turns{monitor};
    OpenFiles files{{chores, client, nodes, calls, writer},
                    [this](OpenFile& file) { return finish_closing(file); }};
    Locker locker{{monitor, chores, client, events, nodes, calls, writer, locks}};
    Metadata metadata{{mounted, client, id_map, events, nodes, calls, writer, locks, files}};
    Listings listings{{config, mounted, monitor, chores, events, nodes, names, pages, calls, files}};
    Opener opener{{config, mounted, monitor, client, nodes, names, calls, blocks, writer, files, turns}};
    Lookups lookups{{mounted, monitor, client, nodes, names, calls, opener, turns}};
    Tree tree{{config, mounted, client, nodes, names, calls, writer, files, lookups, turns}};
    Creator creator{{tree, lookups, opener, metadata}};
    Remover remover{{monitor, nodes, writer, files, lookups, tree, turns}};

    DirectoryPrefetcher directory_prefetcher{{config, monitor, chores, events, pages, listings}};
    FilePrefetcher file_prefetcher{{config, pool, monitor, chores, events, client, nodes, pages, blocks,
                                    files, opener, listings, directory_prefetcher}};

private:
    base::Task<> finish_closing(OpenFile& file);

    void node_gone(const Node& node) override { client.give_back(node.delegation()); }
    void lock_available(const FileHandle& file, uint64_t owner) override;
    void lock_lost(const FileHandle& file) override;
    void delegation_recalled(const FileHandle& file) override;
    bool delegation_reclaimed(const std::shared_ptr<Delegation>& delegation, uint64_t change) override;
    void server_restarted() override { writer.hurry(); }
    std::optional<CallbackTarget::Version> version_of(const FileHandle& file) override;
};

}  // namespace nfs
