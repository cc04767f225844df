#include "nfs/fs/file_system.h"

#include <fmt/core.h>

#include <filesystem>

#include "base/text.h"
#include "nfs/probe.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr base::Duration kSweepInterval = 1s;
constexpr base::Duration kKeepGuesses = 20s;  // data that was read ahead or prefetched
constexpr base::Duration kKeepNames = 120s;
constexpr size_t kReadyBuffers = 32 << 20;

tl::unexpected<base::Error> export_error(const Config& config, const base::Error& error) {
    const std::string source = config.server + ":" + base::printable(config.path);
    if (error.status == static_cast<uint32_t>(Status::wrongsec)) {
        return base::fail(EACCES, source + " is not exported with sec=sys: add that to the export's options");
    }
    switch (error.status != 0 ? error.code : 0) {
        case ENOENT:
            return base::fail(ENOENT,
                              source +
                                  " is not exported to this machine: check the path, which is relative "
                                  "to the server's NFSv4 root, and `exportfs -v` there");
        case ENOTDIR:
        case ELOOP:
            return base::fail(ENOTDIR, source + " is not a directory: mount the directory that holds it");
        case EACCES:
        case EPERM:
            return base::fail(
                EACCES, "the server denies access to " + source +
                            ": check the export's client list, and its `secure` option if you are not root");
        default: return base::fail(error.code, "cannot reach " + source + ": " + base::describe(error));
    }
}

class NoKernel final : public Kernel {
    void invalidate_data(Node& /*node*/) override {}
    void invalidate_name(const Name& /*name*/) override {}
    base::Task<> names_invalidated() override { co_return; }
};

}  // namespace

base::Result<xprt::PoolLimits> FileSystem::pool_limits(const Config& config) {
    xprt::PoolLimits limits;
    limits.capacity = std::max(config.buffer_bytes, 4 * limits.largest);
    if (config.protocol == xprt::Protocol::tcp) return limits;
    return xprt::fit_memlock(limits, Links::count(config));
}

FileSystem::FileSystem(Config configuration, xprt::PoolLimits limits, Sharing how_shared, Kernel& front_end)
    : config(std::move(configuration)),
      sharing(how_shared),
      kernel(front_end),
      pool(limits),
      client(config, pool, stats, *this),
      attributes(kStatAttrs) {
    pool.on_pressure([this] {
        reader.relieve();
        writer.hurry();
    });
}

base::Task<base::Result<>> FileSystem::start() {
    base::Result<> outcome = co_await client.session().start();
    if (!outcome && outcome.error().code != EACCES && outcome.error().code != EPERM) co_return outcome;
    if (outcome) {
        outcome = co_await find_export();
    } else {
        outcome = fail(Status::access);
    }
    if (!outcome) co_return export_error(config, outcome.error());

    const ChannelAttributes& limits = client.session().limits();
    const auto transfer_size = [](uint64_t wanted, uint64_t allowed, uint32_t message) {
        constexpr uint32_t kHeaders = 1024;
        return std::bit_floor(
            std::clamp<uint64_t>(std::min({wanted, allowed, uint64_t{message} - kHeaders}), 1024, 1 << 20));
    };
    rsize = transfer_size(config.rsize, info.max_read, limits.max_response);
    wsize = transfer_size(config.wsize, info.max_write, limits.max_request);
    client.session().set_mounted(std::chrono::seconds(info.lease_seconds));
    if (config.protocol == xprt::Protocol::rdma) pool.reserve(std::min(kReadyBuffers, pool.capacity()));
    co_return outcome;
}

base::Task<base::Result<>> FileSystem::find_export() {
    const xprt::AuthSys& auth = *client.session().machine();
    FileHandle handle;
    for (const std::filesystem::path& part : (std::filesystem::path("/") / config.path).lexically_normal()) {
        if (part.empty()) continue;
        Compound compound("LOOKUP");
        if (handle.empty()) {
            compound.putrootfh().getfh();
        } else {
            compound.putfh(handle).lookup(part.native()).getfh();
        }
        const Answer response = co_await client.call(compound, auth);
        if (!response) co_return base::fail(response);
        handle = response->handle;
    }
    Compound limits("GETATTR");
    limits.putfh(handle).getattr({Attr::supported_attrs, Attr::lease_time, Attr::maxfilesize, Attr::maxname,
                                  Attr::maxread, Attr::maxwrite});
    Answer response = co_await client.call(limits, auth);
    if (!response) co_return base::fail(response);
    info = response->info;
    info.max_name = std::clamp<uint32_t>(info.max_name, 14, 255);
    if (config.acl && sharing == Sharing::kernel_checks) attributes.set(Attr::acl);

    Compound compound("GETATTR");
    compound.putfh(handle).getattr(attributes);
    response = co_await client.call(compound, auth);
    if (!response) co_return base::fail(response);
    co_await id_map.resolve(*response);
    root = nodes.obtain(handle, response->attributes[0], response->sent);
    if (!root || !root->is_directory()) co_return fail(Status::notdir);
    root_fsid_ = root->stat.fsid;
    co_return base::Result<>{};
}

base::Task<> FileSystem::stop() {
    stopping = true;
    sweep_timer_.cancel();
    co_await writer.flush_all();
    co_await tasks.join();
    opener.clear();
    prefetcher.sweep(base::Time::max());
    reader.sweep(base::Time::max());
    names.sweep(base::Time::max());
    root = nullptr;
    co_await client.stop();
}

base::Task<Answer> FileSystem::call(Node& node, Compound& compound, const Credentials& credentials,
                                    Client::Opening* opening, size_t needed) {
    const Credentials fitted = fit_groups(credentials, node);
    Answer response = co_await client.call(compound, *fitted, opening, needed);
    if (!response && response.error().code == ESTALE) note_stale(node);
    if (response && response->has_names) co_await id_map.resolve(*response);
    co_return response;
}

Credentials FileSystem::fit_groups(const Credentials& credentials, const Node& node) {
    if (credentials->groups.size() <= xprt::AuthSys::kMaxGroups) return credentials;
    std::vector<uint32_t> wanted;
    for (const Node* each : {&node, static_cast<const Node*>(node.parent())}) {
        if (each == nullptr) continue;
        wanted.push_back(each->stat.gid);
        for (const Ace& ace : each->acl) {
            if (ace.who == Ace::Who::group && ace.id) wanted.push_back(*ace.id);
        }
    }
    return prefer_groups(credentials, wanted);
}

void FileSystem::note_stale(Node& node) {
    Node* each = &node;
    for (unsigned depth = 0; each != nullptr && depth < kMaxDepth; ++depth, each = each->parent())
        Nodes::expire(*each);
}

uint64_t FileSystem::size_of(const Node& node) {
    const WriteQueue* writes = node.writes();
    return writes != nullptr && !writes->extents.empty() ? std::max(node.stat.size, writes->end)
                                                         : node.stat.size;
}

uint64_t FileSystem::inode_number(const Stat& stat) const {
    if (stat.fsid == root_fsid_) return stat.fileid;
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    uint64_t mixed = 0;
    for (const uint64_t half : {stat.fsid.major_id, stat.fsid.minor_id, uint64_t{1}}) {
        mixed = (mixed ^ (mixed >> 32) ^ half) * kGoldenRatio;
    }
    return stat.fileid ^ ((mixed >> 1) | (uint64_t{1} << 62));
}

void FileSystem::schedule_sweep(bool at_once) {
    if (stopping || (at_once ? std::exchange(sweep_soon_, true) : sweep_timer_.pending())) return;
    sweep_timer_.start(at_once ? base::Duration{} : kSweepInterval, [this] { sweep(); });
}

// The timer runs only while there is something to drop or to check, so an idle mount sleeps.
void FileSystem::sweep() {
    const base::Time now = base::now();
    sweep_soon_ = false;
    bool more = opener.sweep(now);
    more |= prefetcher.sweep(now - kKeepGuesses);
    more |= reader.sweep(now - kKeepGuesses);
    more |= listings.sweep(now - kKeepNames);
    more |= names.sweep(now - kKeepNames);
    nodes.shrink();
    if (more) schedule_sweep();
}

void FileSystem::lock_available(const FileHandle& file) {
    if (const NodePtr node = nodes.find(file)) Locker::wake(*node);
}

// Reads must come here to fail, so the kernel's pages go.
void FileSystem::lock_lost(const FileHandle& file) {
    if (const NodePtr node = nodes.find(file)) nodes.invalidate(*node);
}

void FileSystem::delegation_recalled(const FileHandle& file) {
    if (const NodePtr node = nodes.find(file)) prefetcher.note_recalled(*node);
}

bool FileSystem::delegation_reclaimed(const std::shared_ptr<Delegation>& delegation, uint64_t change) {
    const NodePtr node = nodes.find(delegation->file);
    if (!node || node->stat.change != change || node->changing > 0 || node->file().has_writer()) return false;
    node->file().delegation = delegation;
    return true;
}

std::optional<CallbackTarget::Version> FileSystem::version_of(const FileHandle& file) {
    const NodePtr node = nodes.find(file);
    if (!node) return std::nullopt;
    const bool dirty = node->writes() != nullptr && node->writes()->unwritten > 0;
    return CallbackTarget::Version{node->stat.change + (dirty ? 1 : 0), size_of(*node)};
}

Report FileSystem::report() const {
    Report report;
    report.stats = stats;
    client.report(report);
    report.rsize = rsize;
    report.wsize = wsize;
    report.age = std::chrono::duration_cast<std::chrono::seconds>(base::now() - started_);
    report.nodes = nodes.size();
    report.dirty_bytes = writer.dirty_bytes();
    report.buffer_capacity = pool.capacity();
    report.buffer_allocated = pool.allocated();
    report.buffer_in_use = pool.in_use();
    return report;
}

base::Task<base::Result<Report>> probe(const Config& config) {
    const base::Result<xprt::PoolLimits> limits = FileSystem::pool_limits(config);
    if (!limits) co_return base::fail(limits);
    NoKernel kernel;
    FileSystem fs(config, *limits, Sharing::single_user, kernel);
    const base::Result<> started = co_await fs.start();
    Report report = fs.report();
    co_await fs.stop();
    if (!started) co_return base::fail(started);
    co_return report;
}

}  // namespace nfs
