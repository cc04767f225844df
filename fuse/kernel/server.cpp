#include "fuse/kernel/server.h"

#include <sys/sysmacros.h>

#include "base/log.h"

namespace fuse {

using namespace std::chrono_literals;

namespace {

constexpr base::Duration kWatchdogInterval = 200ms;

nfs::Sharing sharing_of(const MountSpec& spec) {
    if (spec.kernel_permissions) return nfs::Sharing::kernel_checks;
    return spec.shared ? nfs::Sharing::server_checks : nfs::Sharing::single_user;
}

timespec to_timespec(nfs::Timestamp time) {
    return {time.seconds, time.nanoseconds};
}

}  // namespace

mode_t type_bits(nfs::FileType type) {
    static constexpr std::array<mode_t, 8> kBits{0,       S_IFREG, S_IFDIR,  S_IFBLK,
                                                 S_IFCHR, S_IFLNK, S_IFSOCK, S_IFIFO};
    return kBits[static_cast<size_t>(type)];
}

Server::Server(MountSpec mount, nfs::Config config, xprt::PoolLimits limits)
    : spec(std::move(mount)), fs(std::move(config), limits, sharing_of(spec), invalidator) {
    if (spec.copy_threads > 0) copiers.emplace(spec.copy_threads);
}

nfs::NodePtr Server::node(fuse_ino_t id) const {
    return nodes_.at(id)->kernel.pin;
}

void Server::lend_root() {
    fs.root->kernel = {fs.root, FUSE_ROOT_ID, 1};
    nodes_[FUSE_ROOT_ID] = fs.root.get();
}

struct stat Server::lend_attributes(nfs::Node& node) const {
    const nfs::Stat& from = node.stat;
    const bool hidden = node.file_if_any() != nullptr && node.file().hidden_in && from.links > 0;
    node.kernel.size = nfs::FileSystem::size_of(node);
    node.kernel.change = from.change;
    struct stat to {};
    to.st_ino = fs.inode_number(from);
    to.st_mode = type_bits(from.type) | from.mode;
    to.st_nlink = from.links - (hidden ? 1 : 0);
    to.st_uid = from.uid;
    to.st_gid = from.gid;
    to.st_rdev = makedev(from.device_major, from.device_minor);
    to.st_size = static_cast<off_t>(node.kernel.size);
    to.st_blksize = node.is_directory() ? 32768 : std::max(fs.wsize, 4096U);
    to.st_blocks = static_cast<blkcnt_t>(from.space_used / 512 + (from.space_used % 512 != 0 ? 1 : 0));
    to.st_atim = to_timespec(from.atime);
    to.st_mtim = to_timespec(from.mtime);
    to.st_ctim = to_timespec(from.ctime);
    return to;
}

fuse_entry_param Server::lend(nfs::Name& name, base::Time now) {
    fuse_entry_param entry{};
    entry.entry_timeout = seconds(fs.names.lend(name, now));
    if (!name.node) return entry;
    nfs::Node& node = *name.node;
    if (node.kernel.lookups++ == 0) {
        node.kernel.pin = name.node;
        node.kernel.id = ++last_node_id_;
        nodes_.emplace(node.kernel.id, &node);
    }
    entry.ino = node.kernel.id;
    entry.attr = lend_attributes(node);
    entry.attr_timeout = seconds(fs.nodes.time_left(node, now));
    return entry;
}

void Server::forget(fuse_ino_t id, uint64_t lookups) {
    const auto found = nodes_.find(id);
    if (found == nodes_.end() || id == FUSE_ROOT_ID) return;
    const nfs::NodePtr node = found->second->kernel.pin;
    node->kernel.lookups -= std::min(lookups, node->kernel.lookups);
    if (node->kernel.lookups > 0) return;
    nodes_.erase(found);
    if (nodes_.bucket_count() > 4096 + 8 * nodes_.size()) nodes_.rehash(0);
    node->kernel.pin = nullptr;
    node->kernel.pages_version = nfs::KernelView::kNoPages;
    node->misnamed = false;
    if (node->name != nullptr) {
        nfs::Names::take_back(node->name->parent, node->name->text);
        fs.names.erase(*node->name);
    }
    fs.schedule_sweep();
}

void Server::adopt(std::unique_ptr<OpenFile> open, fuse_file_info& info) {
    nfs::Node& node = *open->node();
    uint64_t& pages = node.kernel.pages_version;
    if (pages == nfs::KernelView::kNoPages) pages = node.version;
    // The kernel empties its cache only after the reply, and until this file is heard from again, other
    // opens cannot count on that.
    info.keep_cache = pages == node.version ? 1 : 0;
    if (info.keep_cache == 0) open->drops_pages_for = node.version;
    if (open->cached) ++node.kernel.caching_opens;
    if (node.kernel.change != node.stat.change) invalidator.drop_attributes(node);
    info.fh = ++last_file_id_;
    files_.emplace(info.fh, std::move(open));
}

OpenFile* Server::open_file(uint64_t id) const {
    const auto found = files_.find(id);
    return found == files_.end() ? nullptr : found->second.get();
}

base::Task<> Server::release(uint64_t id) {
    const auto entry = files_.extract(id);
    if (entry.empty()) co_return;
    OpenFile& open = *entry.mapped();
    if (open.cached) --open.node()->kernel.caching_opens;
    while (open.users > 0) co_await open.idle.wait();
    if (open.file) co_await fs.opener.release(std::move(open.file));
}

base::Task<> Server::write_out_mappings() {
    std::vector<uint64_t> ids;
    for (const auto& [id, open] : files_) {
        if (open->file && open->file->writable) ids.push_back(open->node()->kernel.id);
    }
    for (const uint64_t id : ids) co_await invalidator.drop_pages(id);
}

base::Task<> Server::release_all() {
    interrupt_waits();
    co_await handlers.join();
    while (!files_.empty()) handlers.spawn(release(files_.begin()->first));
    co_await handlers.join();
    std::vector<nfs::NodePtr> held;
    held.reserve(nodes_.size());
    for (const auto& [id, node] : std::exchange(nodes_, {})) {
        held.push_back(std::exchange(node->kernel, {}).pin);
    }
    for (const nfs::NodePtr& node : held) {
        if (node->name != nullptr) fs.names.erase(*node->name);
    }
}

void Server::track(Request& request) {
    requests_.push_back(request);
    if (!watchdog_.pending()) watchdog_.start(kWatchdogInterval, [this] { free_the_dying(); });
}

void Server::interrupt_waits() {
    for (nfs::AutoUnlink& listed : requests_) {
        auto& request = static_cast<Request&>(listed);
        request.interrupted = true;
        if (request.node->file_if_any() != nullptr) nfs::Locker::wake(*request.node);
    }
}

// The kernel sends one INTERRUPT for the first signal of any kind, and none for a SIGKILL after it or for
// the FLUSH of a process that is exiting. So the threads are looked at instead.
void Server::free_the_dying() {
    constexpr size_t kMaxRemembered = 64;
    const base::Time now = base::now();
    for (auto next = requests_.begin(); next != requests_.end();) {
        auto& request = static_cast<Request&>(*next++);
        if (now - request.arrived < kWatchdogInterval) break;
        const bool known = std::find(killed_.begin(), killed_.end(), request.thread) != killed_.end();
        if (request.thread == 0 || (!known && !Callers::dying(request.thread))) continue;
        if (!known) killed_.push_back(request.thread);
        if (killed_.size() > kMaxRemembered) killed_.pop_front();
        request.interrupted = true;
        request.abandon();
    }
    // Thread ids are reused.
    std::erase_if(killed_, [](pid_t thread) { return sched_getscheduler(thread) < 0; });
    if (!requests_.empty() || !killed_.empty())
        watchdog_.start(kWatchdogInterval, [this] { free_the_dying(); });
}

Request::Request(fuse_req_t request, fuse_ino_t id, const fuse_file_info* info)
    : server(*static_cast<Server*>(fuse_req_userdata(request))),
      fs(server.fs),
      node(server.node(id)),
      open(info != nullptr ? server.open_file(info->fh) : nullptr),
      thread(fuse_req_ctx(request)->pid),
      arrived(base::now()),
      request_(request) {
    server.track(*this);
    if (open == nullptr) return;
    ++open->users;
    if (open->drops_pages_for)
        node->kernel.pages_version = *std::exchange(open->drops_pages_for, std::nullopt);
}

Request::~Request() {
    if (open != nullptr && --open->users == 0) open->idle.notify_all();
}

fuse_req_t Request::take() {
    unlink();
    return std::exchange(request_, nullptr);
}

void Request::fail(int error) {
    // The kernel walks the path again only once, so that walk must presume nothing.
    if (error == ESTALE) server.creators.forget(thread);
    if (!abandoned()) fuse_reply_err(take(), error);
}

void Request::fail(const base::Error& error) {
    if (!error.message.empty() && !fs.client.session().aborted()) base::log::warning("{}", error.message);
    fail(error.code == nfs::kInDoubt || error.code == nfs::kStateUnusable ? EIO : error.code);
}

void Request::reply(const base::Result<nfs::Name*>& name) {
    if (!name) return fail(name.error());
    if (abandoned()) return;
    const fuse_entry_param entry = server.lend(**name, base::now());
    if (fuse_reply_entry(take(), &entry) != 0) server.forget(entry.ino, 1);
}

void Request::reply_attributes() {
    if (abandoned()) return;
    const struct stat attributes = server.lend_attributes(*node);
    fuse_reply_attr(take(), &attributes, seconds(fs.nodes.time_left(*node, base::now())));
}

}  // namespace fuse
