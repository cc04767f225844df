// The file data and listings that the kernel holds, and the size that it believes.

#include "fuse/kernel/caches.h"

namespace fuse {

void Caches::drop_pages(Inode& inode, uint64_t first, uint64_t end) {
    inode.dropping = notifier_.drop_pages(inode.id, first, end);
}

// Pages that nobody has open can wait for the next open to drop them.
void Caches::data_changed(const nfs::Node& node, uint64_t first, uint64_t end, nfs::Origin origin) {
    Inode* inode = find(node);
    if (inode == nullptr || (is_kernels(origin) && !inode->is_directory)) return;
    if (inode->cached_opens > 0 && !is_kernels(origin)) return drop_pages(*inode, first, end);
    if (inode->pages == Inode::Pages::current) inode->pages = Inode::Pages::outdated;
    attributes_changed(node, origin);
}

base::Task<> Caches::data_dropped(const nfs::Node& node) {
    const Inode* inode = find(node);
    return notifier_.await_pages(inode != nullptr ? inode->dropping : 0);
}

base::Task<> Caches::write_out_mappings(const nfs::Node& node) {
    if (Inode* inode = find(node)) drop_pages(*inode, 0, nfs::kToEndOfFile);
    return data_dropped(node);
}

bool Caches::is_dropping_pages(const nfs::Node& node) const {
    const Inode* inode = find(node);
    return inode != nullptr && inode->dropping > notifier_.pages_dropped();
}

bool Caches::has_current_pages(const nfs::Node& node) const {
    const Inode* inode = find(node);
    return inode != nullptr && inode->pages == Inode::Pages::current && !is_dropping_pages(node);
}

void Caches::offer_contents(const nfs::Node& node, nfs::OpenFile& file) {
    constexpr uint64_t kMaxOffered = 256 << 10;  // a READ of more is worth its request
    Inode& inode = *find(node);
    // Only while no other open can have a request out.
    if (inode.opens > 0 || inode.size > kMaxOffered || !knows_size(node)) return;
    const xprt::Buffer data = volume_.take_contents(file);
    if (!data.empty() && notifier_.store(inode.id, 0, data)) inode.pages = Inode::Pages::current;
}

bool Caches::note_open(const nfs::Node& node, PageUse& use) {
    Inode& inode = *find(node);
    const nfs::Stat stat = volume_.describe(node).stat;
    if (inode.change != stat.change || inode.size != stat.size) drop_attributes(inode);
    ++inode.opens;
    if (!use.cached) return true;
    ++inode.cached_opens;
    if (inode.pages == Inode::Pages::none) inode.pages = Inode::Pages::current;
    // The kernel empties its cache only after the reply, and until this open is heard from again, others
    // cannot count on that.
    use.emptying = !has_current_pages(node);
    return !use.emptying;
}

void Caches::note_use(const nfs::Node& node, PageUse& use, bool through_pages) {
    // An open that passes the page cache by can still be mapped, and the kernel empties the cache for that.
    const bool mapped = through_pages && !std::exchange(use.cached, true);
    if (!mapped && !std::exchange(use.emptying, false)) return;
    Inode& inode = *find(node);
    if (mapped) ++inode.cached_opens;
    inode.pages = Inode::Pages::current;
}

void Caches::note_release(const nfs::Node& node, const PageUse& use) {
    Inode* inode = find(node);
    if (inode == nullptr) return;
    --inode->opens;
    if (use.cached) --inode->cached_opens;
}

void Caches::note_extended(const nfs::Node& node, uint64_t size) {
    if (Inode* inode = find(node)) inode->size = std::max(inode->size, size);
}

void Caches::note_shortened(const nfs::Node& node, uint64_t size) {
    if (Inode* inode = find(node)) inode->size = std::min(inode->size, size);
}

bool Caches::knows_size(const nfs::Node& node) const {
    const Inode* inode = find(node);
    return inode == nullptr || inode->size == volume_.describe(node).stat.size;
}

}  // namespace fuse
