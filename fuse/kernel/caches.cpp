// The kernel's inodes and their attributes.

#include "fuse/kernel/caches.h"

#include <sys/sysmacros.h>

namespace fuse {

namespace {

timespec to_timespec(nfs::Timestamp time) {
    return {time.seconds, time.nanoseconds};
}

}  // namespace

mode_t type_bits(nfs::FileType type) {
    static constexpr std::array<mode_t, 8> kBits{0,       S_IFREG, S_IFDIR,  S_IFBLK,
                                                 S_IFCHR, S_IFLNK, S_IFSOCK, S_IFIFO};
    return kBits[static_cast<size_t>(type)];
}

Caches::Caches(nfs::Volume& volume, Notifier& notifier, bool lend_names)
    : volume_(volume), notifier_(notifier), lend_names_(lend_names) {
    volume.observe(*this);
}

Caches::Inode* Caches::find(const nfs::Node& node) const {
    const auto found = by_node_.find(&node);
    return found == by_node_.end() ? nullptr : found->second;
}

Caches::Inode& Caches::add(const nfs::NodeRef& node, fuse_ino_t id) {
    Inode& inode = inodes_[id];
    inode.node = node;
    inode.id = id;
    inode.mode = volume_.describe(*node).stat.mode;
    by_node_.emplace(node.get(), &inode);
    volume_.pin(*node);
    return inode;
}

void Caches::lend_root(fuse_ino_t id) {
    last_id_ = id;
    add(volume_.root(), id).is_directory = true;
}

void Caches::forget(fuse_ino_t id, uint64_t lookups) {
    const auto found = inodes_.find(id);
    if (found == inodes_.end() || found->second.node == volume_.root()) return;
    Inode& inode = found->second;
    inode.lookups -= std::min(lookups, inode.lookups);
    if (inode.lookups > 0) return;
    by_node_.erase(inode.node.get());
    on_forget_(*inode.node);
    volume_.unpin(*inode.node);
    inodes_.erase(found);
    if (inodes_.bucket_count() <= 4096 + 8 * inodes_.size()) return;
    inodes_.rehash(0);
    by_node_.rehash(0);
}

void Caches::forget_all() {
    by_node_.clear();
    for (const auto& [id, inode] : inodes_) volume_.unpin(*inode.node);
    inodes_.clear();
}

base::Task<nfs::Description> Caches::describe(const nfs::Node& node) {
    nfs::Description description = volume_.describe(node);
    const Inode* inode = find(node);
    if (inode == nullptr || inode->is_directory || description.stat.size <= inode->least_size)
        co_return description;
    co_await data_dropped(node);
    if (volume_.describe(node).stat.change != description.stat.change) description.valid_for = {};
    co_return description;
}

void Caches::note_mode(Inode& inode, uint32_t mode) {
    if (std::exchange(inode.mode, mode) != mode) inode.mode_changed = base::now();
}

bool Caches::has_new_mode(const nfs::Node& node) {
    Inode* inode = find(node);
    if (inode == nullptr) return false;
    note_mode(*inode, volume_.describe(node).stat.mode);
    return inode->mode_changed != base::Time{} && base::now() - inode->mode_changed < std::chrono::seconds(1);
}

struct stat Caches::lend_attributes(const nfs::Node& node, const nfs::Description& description) {
    const nfs::Stat& from = description.stat;
    if (Inode* inode = find(node)) {
        note_mode(*inode, volume_.describe(node).stat.mode);
        inode->least_size = std::min(inode->least_size, from.size);
        inode->greatest_size = std::max(inode->greatest_size, from.size);
        inode->attributes_until = std::max(inode->attributes_until, base::now() + description.valid_for);
    }
    struct stat to{};
    to.st_ino = description.inode_number;
    to.st_mode = type_bits(from.type) | from.mode;
    to.st_nlink = from.links;
    to.st_uid = from.uid;
    to.st_gid = from.gid;
    to.st_rdev = makedev(from.device_major, from.device_minor);
    to.st_size = static_cast<off_t>(from.size);
    to.st_blksize =
        from.type == nfs::FileType::directory ? 32768 : std::max(volume_.abilities().wsize, 4096U);
    to.st_blocks = static_cast<blkcnt_t>(from.space_used / 512 + (from.space_used % 512 != 0 ? 1 : 0));
    to.st_atim = to_timespec(from.atime);
    to.st_mtim = to_timespec(from.mtime);
    to.st_ctim = to_timespec(from.ctime);
    return to;
}

void Caches::drop_attributes(Inode& inode) {
    constexpr std::chrono::seconds kSlack{1};  // the kernel's time starts when it takes the reply
    const base::Time until = std::exchange(inode.attributes_until, {});
    if (until != base::Time{} && until + kSlack > base::now()) notifier_.drop_attributes(inode.id);
}

void Caches::void_attributes(const nfs::Node& node) {
    if (const Inode* inode = find(node)) notifier_.drop_attributes(inode->id);
}

// What was lent as the same for everyone is not. The witness may be about to be shown to its new owner.
void Caches::ownership_changed(const nfs::Node& witness) {
    if (!volume_.config().local_permissions) return;
    for (auto& [id, inode] : inodes_) {
        if (volume_.ownership(*inode.node, 0) == nfs::Ownership::by_id) continue;
        withdraw(inode.name);
        if (inode.node.get() != &witness) drop_attributes(inode);
    }
}

void Caches::drop_old_attributes(const nfs::Node& node) {
    Inode* inode = find(node);
    const nfs::Stat stat = volume_.describe(node).stat;
    if (inode == nullptr || (inode->change == stat.change && inode->size == stat.size)) return;
    inode->change = stat.change;
    inode->size = stat.size;
    drop_attributes(*inode);
}

// Another client's change can wait for the attributes to lapse, or for an open. This client's cannot.
void Caches::attributes_changed(const nfs::Node& node, nfs::Origin origin) {
    Inode* inode = origin.own && !is_kernels(origin) ? find(node) : nullptr;
    if (inode != nullptr) drop_attributes(*inode);
}

void Caches::distrust(const nfs::Node& node) {
    data_changed(node, 0, nfs::kToEndOfFile, {.own = true});
}

}  // namespace fuse
