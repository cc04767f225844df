// Hands each operation to the part that does it, and lets the prefetchers see what is being asked for.

#include "nfs/ops/mounting.h"
#include "nfs/ops/posix_acl.h"
#include "nfs/parts.h"

namespace nfs {

base::Result<xprt::PoolLimits> Volume::pool_limits(const Config& config) {
    xprt::PoolLimits limits;
    limits.capacity = std::max(config.buffer_bytes, 4 * limits.largest);
    if (config.protocol == xprt::Protocol::tcp) return limits;
    return xprt::fit_memlock(limits, Links::count(config));
}

Volume::Volume(Config config, xprt::PoolLimits limits)
    : parts_(std::make_unique<Parts>(std::move(config), limits)) {}

Volume::~Volume() = default;

Outcome<> Volume::start() {
    Parts& parts = *parts_;
    base::Result<Export> mounted =
        co_await mount_export(parts.config, parts.client, parts.id_map, parts.nodes);
    if (!mounted) co_return base::fail(mounted);
    parts.mounted = std::move(*mounted);
    co_return base::Result<>{};
}

base::Task<> Volume::stop() {
    co_await parts_->chores.stop();
    parts_->mounted.root = nullptr;
    co_await parts_->client.stop();
}

void Volume::abort() {
    parts_->client.session().abort();
}

bool Volume::aborted() const {
    return parts_->client.session().aborted();
}

void Volume::observe(Observer& observer) {
    parts_->events.add(observer);
}

const Config& Volume::config() const {
    return parts_->config;
}

Abilities Volume::abilities() const {
    const Export& mounted = parts_->mounted;
    return {mounted.info.max_name, mounted.wsize, parts_->config.acl && mounted.info.supported.has(Attr::acl),
            parts_->metadata.has_xattrs()};
}

Report Volume::report() const {
    const Parts& parts = *parts_;
    Report report;
    parts.monitor.report(report);
    parts.client.report(report);
    report.path = parts.mounted.path;
    report.rsize = parts.mounted.rsize;
    report.wsize = parts.mounted.wsize;
    report.age = std::chrono::duration_cast<std::chrono::seconds>(base::now() - parts.started);
    report.nodes = parts.nodes.size();
    report.dirty_bytes = parts.writer.dirty_bytes();
    report.buffer_capacity = parts.pool.capacity();
    report.buffer_allocated = parts.pool.allocated();
    report.buffer_in_use = parts.pool.in_use();
    return report;
}

uint64_t Volume::failed_writes() const {
    return parts_->writer.failures();
}

xprt::Pool& Volume::pool() {
    return parts_->pool;
}

const NodeRef& Volume::root() const {
    return parts_->mounted.root;
}

void Volume::pin(Node& node) {
    Names::pin(node);
}

void Volume::unpin(Node& node) {
    parts_->names.unpin(node);
}

const Node* Volume::parent(const Node& node) const {
    return node.parent();
}

Description Volume::describe(const Node& node) const {
    const Parts& parts = *parts_;
    Description description{node.stat(), parts.mounted.inode_number(node.stat())};
    description.stat.size = parts.writer.size_of(node);
    if (description.stat.links > 0 && parts.remover.is_hidden(node)) --description.stat.links;
    if (!parts.writer.has_unsent(node)) description.valid_for = parts.nodes.time_left(node, base::now());
    return description;
}

Outcome<> Volume::stat(const NodeRef& node, const Caller& caller, bool current) {
    Parts& parts = *parts_;
    DirectoryPrefetcher& prefetcher = parts.directory_prefetcher;
    co_await parts.writer.drain(*node, caller);  // for the times that the writes will leave
    if (current && parts.config.cto && !parts.nodes.delegated(*node, base::now()))
        co_return co_await parts.calls.refresh(*node, caller);

    if (!parts.nodes.fresh(*node, base::now()) && node->parent() != nullptr &&
        prefetcher.is_listing(*node->parent())) {
        const NodeRef directory = node->parent()->shared_from_this();
        co_await prefetcher.await_page(directory, caller);
    }
    if (parts.nodes.fresh(*node, base::now())) {
        ++parts.monitor.counters.attribute_hits;
        if (node->parent() != nullptr) prefetcher.note_hit(*node->parent());
        co_return base::Result<>{};
    }
    const bool lapsed = node->complete();
    const base::Result<> refreshed = co_await parts.calls.refresh(*node, caller);
    if (refreshed && lapsed && node->parent() != nullptr) prefetcher.note_miss(*node->parent(), caller);
    co_return refreshed;
}

Outcome<> Volume::change(const NodeRef& node, const Caller& caller, const Changes& changes, OpenFile* file) {
    return changes.empty() ? stat(node, caller) : parts_->metadata.change(*node, caller, changes, file);
}

Outcome<std::string> Volume::read_link(const NodeRef& node, const Caller& caller) {
    return parts_->metadata.read_link(*node, caller);
}

Outcome<Space> Volume::space(const NodeRef& node, const Caller& caller) {
    return parts_->metadata.space(*node, caller);
}

base::Task<bool> Volume::is_read_only(const NodeRef& directory) {
    return refuses_changes(parts_->client, directory->handle());
}

Outcome<> Volume::check_access(const NodeRef& node, const Caller& caller, uint32_t wanted) {
    return parts_->calls.check_access(*node, caller, wanted);
}

Outcome<uint32_t> Volume::rights(const NodeRef& node, const Caller& caller, uint32_t wanted) {
    return parts_->calls.rights(*node, caller, wanted);
}

Ownership Volume::ownership(const Node& node, uint32_t uid) const {
    return parts_->nodes.aliases().ownership(node, uid);
}

uint32_t Volume::local_rights(const Node& node, const Identity& identity) const {
    return nfs::local_rights(node, identity);
}

std::optional<PosixAcl> Volume::posix_acl(const Node& node, AclKind kind) const {
    return kind == AclKind::access ? access_acl(node.acl(), node.stat().mode) : default_acl(node.acl());
}

Outcome<> Volume::set_posix_acl(const NodeRef& node, const Caller& caller, AclKind kind,
                                const std::optional<PosixAcl>& acl) {
    return parts_->metadata.set_posix_acl(*node, caller, kind, acl);
}

Outcome<> Volume::check_path(const NodeRef& node, const Caller& caller) {
    return parts_->lookups.check_path(parts_->config.local_permissions ? node->parent() : nullptr, caller);
}

Outcome<std::string> Volume::get_acl(const NodeRef& node, const Caller& caller) {
    return parts_->metadata.get_acl(*node, caller);
}

Outcome<std::string> Volume::get_xattr(const NodeRef& node, const Caller& caller, std::string_view name) {
    return parts_->metadata.get_xattr(*node, caller, name);
}

Outcome<std::vector<std::string>> Volume::list_xattrs(const NodeRef& node, const Caller& caller) {
    return parts_->metadata.list_xattrs(*node, caller);
}

Outcome<> Volume::set_xattr(const NodeRef& node, const Caller& caller, std::string_view name,
                            std::string_view value, XattrMode mode) {
    return parts_->metadata.set_xattr(*node, caller, name, value, mode);
}

Outcome<> Volume::remove_xattr(const NodeRef& node, const Caller& caller, std::string_view name) {
    return parts_->metadata.set_xattr(*node, caller, name, std::nullopt, XattrMode::either);
}

Outcome<Entry> Volume::lookup(const NodeRef& directory, std::string_view name, const Caller& caller,
                              Lookup how) {
    Parts& parts = *parts_;
    DirectoryPrefetcher& prefetcher = parts.directory_prefetcher;
    if (!how.current) {
        std::optional<Entry> cached = parts.lookups.cached(*directory, name, caller);
        if (!cached && prefetcher.is_listing(*directory)) {
            co_await prefetcher.await_page(directory, caller);
            cached = parts.lookups.cached(*directory, name, caller);
        }
        if (cached) {
            ++parts.monitor.counters.lookup_hits;
            prefetcher.note_hit(*directory);
            co_return std::move(*cached);
        }
    }
    ++parts.monitor.counters.lookup_misses;
    base::Result<Entry> entry = co_await parts.lookups.ask(*directory, name, caller, how);
    if (!entry || !entry->node) co_return entry;
    if (entry->file) co_await parts.file_prefetcher.note_open(entry->node, caller, *how.open);
    // A listing would save nothing for a file that is being read: its open costs the same one call.
    if (!how.current && !(how.open && entry->node->is_regular())) prefetcher.note_miss(*directory, caller);
    co_return entry;
}

Entry Volume::peek(const Node& directory, std::string_view name) const {
    const Name* known = Names::find(directory, name);
    return known != nullptr ? parts_->names.entry_of(*known) : Entry{};
}

Outcome<Entry> Volume::make(const NodeRef& directory, std::string_view name, const Caller& caller,
                            const NewObject& object, Permissions permissions) {
    return parts_->tree.make(*directory, name, caller, object, permissions);
}

Outcome<Entry> Volume::link(const NodeRef& node, const NodeRef& directory, std::string_view name,
                            const Caller& caller) {
    const Tree::Place place{*directory, name, node};
    co_return co_await parts_->tree.link(place, caller);
}

Outcome<> Volume::remove(const NodeRef& directory, std::string_view name, const Caller& caller) {
    return parts_->remover.remove(*directory, name, caller);
}

Outcome<Entry> Volume::rename(const NodeRef& from, std::string_view from_name, const NodeRef& to,
                              std::string_view to_name, const Caller& caller) {
    return parts_->remover.rename(*from, from_name, *to, to_name, caller);
}

Outcome<DirectoryRef> Volume::open_directory(const NodeRef& directory, const Caller& caller) {
    co_await parts_->remover.await_unhiding(*directory, caller);
    base::Result<DirectoryRef> open = co_await parts_->listings.open(directory, caller);
    if (open) parts_->directory_prefetcher.note_opened(*directory, caller);
    co_return open;
}

Outcome<std::span<const Listed>> Volume::read_directory(OpenDirectory& directory, uint64_t cookie) {
    return parts_->listings.read(directory, cookie,
                                 parts_->directory_prefetcher.attributes_wanted(*directory.node));
}

Outcome<Entry> Volume::open(const NodeRef& directory, std::string_view name, const Caller& caller,
                            OpenMode mode) {
    const NodeRef expected = Names::node_of(*directory, name);
    co_await parts_->file_prefetcher.note_open(expected, caller, mode);
    co_return co_await parts_->opener.open(*directory, name, caller, mode);
}

Outcome<FileRef> Volume::open(const NodeRef& node, const Caller& caller, OpenMode mode) {
    co_await parts_->file_prefetcher.note_open(node, caller, mode);
    co_return co_await parts_->opener.open(node, caller, mode);
}

Outcome<Entry> Volume::create(const NodeRef& directory, std::string_view name, const Caller& caller,
                              const Creation& creation) {
    return parts_->creator.create(*directory, name, caller, creation);
}

base::Task<> Volume::close(FileRef file) {
    return parts_->files.close(std::unique_ptr<OpenFile>(file.release()));
}

Outcome<std::vector<xprt::Buffer>> Volume::read(OpenFile& file, const Caller& caller, uint64_t offset,
                                                size_t size, bool direct) {
    return parts_->reader.read(file, file.acting_for(caller), offset, size, direct);
}

xprt::Buffer Volume::take_contents(OpenFile& file) {
    return parts_->reader.take_whole(*file.node);
}

Outcome<uint64_t> Volume::write(OpenFile& file, const Caller& caller, uint64_t offset, xprt::Buffer data,
                                WriteMode mode) {
    return parts_->writer.write(file, file.acting_for(caller), offset, std::move(data), mode);
}

Outcome<> Volume::sync(OpenFile& file, const Caller& caller) {
    return parts_->writer.sync(file, caller, false);
}

Outcome<> Volume::flush(OpenFile& file, const Caller& caller, LockOwner owner) {
    base::Result<> synced;
    if (file.writable()) synced = co_await parts_->writer.sync(file, caller, true);
    const LockRange everything;
    const base::Result<> unlocked = co_await parts_->locker.unlock(*file.node, caller, owner, everything);
    co_return synced ? unlocked : synced;
}

Outcome<> Volume::allocate(OpenFile& file, const Caller& caller, uint64_t offset, uint64_t length,
                           bool punch) {
    return parts_->metadata.allocate(file, file.acting_for(caller), offset, length, punch);
}

Outcome<uint64_t> Volume::seek(OpenFile& file, const Caller& caller, uint64_t offset, bool hole) {
    return parts_->metadata.seek(file, file.acting_for(caller), offset, hole);
}

Outcome<uint64_t> Volume::copy(OpenFile& from, uint64_t from_offset, OpenFile& to, uint64_t to_offset,
                               uint64_t count, const Caller& caller) {
    return parts_->metadata.copy(from, from_offset, to, to_offset, count, to.acting_for(caller));
}

Outcome<> Volume::set_lock(OpenFile& file, const Caller& caller, const LockRequest& request,
                           const std::stop_token& interrupt) {
    if (request.range.type == LockType::none)
        co_return co_await parts_->locker.unlock(*file.node, caller, request.owner, request.range);
    // No cache drops what it has by itself when a lock is taken.
    const Caller locker{file.opener.identity, caller.tag, caller.party};
    co_return co_await parts_->locker.lock(file, locker, request, interrupt);
}

Outcome<LockConflict> Volume::test_lock(OpenFile& file, const Caller& caller, const LockRequest& request) {
    const Caller tester = file.acting_for(caller);
    co_return co_await parts_->locker.test(file, tester, request);
}

bool Volume::is_locked(const Node& node) const {
    return parts_->locks.has_any(node);
}

bool Volume::holds_lock(const Node& node, LockOwner owner) const {
    return parts_->locks.find(node, owner) != nullptr;
}

Outcome<Report> probe(const Config& config) {
    const base::Result<xprt::PoolLimits> limits = Volume::pool_limits(config);
    if (!limits) co_return base::fail(limits);
    Volume volume(config, *limits);
    const base::Result<> started = co_await volume.start();
    Report report = volume.report();
    co_await volume.stop();
    if (!started) co_return base::fail(started);
    co_return report;
}

}  // namespace nfs
