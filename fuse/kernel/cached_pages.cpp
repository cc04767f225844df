// The file data and listings that the kernel holds, and the size that it believes.

#include "fuse/kernel/caches.h"

namespace fuse {

Notifier::Ticket Caches::drop_pages(Inode& inode, ByteRange range) {
    if (inode.writing) inode.writing->dropped = true;
    if (range.first == 0 && range.end == nfs::kToEndOfFile) inode.read_end = 0;
    return inode.dropping = notifier_.drop_pages(inode.id, range);
}

// Pages that nobody has open can wait for the next open to drop them.
void Caches::data_changed(const nfs::Node& node, uint64_t first, uint64_t end, nfs::Origin origin) {
    Inode* inode = find(node);
    if (inode == nullptr || (is_kernels(origin) && !inode->is_directory)) return;
    if (inode->cached_opens > 0 && !is_kernels(origin)) {
        drop_pages(*inode, {first, end});
        if (origin.own) notifier_.hurry_pages();
        return;
    }
    if (inode->pages == Inode::Pages::current) inode->pages = Inode::Pages::outdated;
    attributes_changed(node, origin);
}

base::Task<> Caches::data_dropped(const nfs::Node& node) {
    const Inode* inode = find(node);
    return notifier_.await_pages(inode != nullptr ? inode->dropping : 0);
}

base::Task<> Caches::write_out_mappings(const nfs::Node& node) {
    Inode* inode = find(node);
    const bool may_be_dirty = inode != nullptr && inode->writing && inode->writing->mappable > 0;
    return notifier_.await_pages(may_be_dirty ? drop_pages(*inode, {0, nfs::kToEndOfFile}) : 0);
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
    const uint64_t size = volume_.describe(node).stat.size;
    if (inode.opens > 0 || size > kMaxOffered || size < inode.greatest_size) return;
    const xprt::Buffer data = volume_.take_contents(file);
    if (data.empty() || !notifier_.store(inode.id, data)) return;
    inode.pages = Inode::Pages::current;
    inode.read_end = size;
    note_extended(node, size);
}

bool Caches::needs_lookup(const nfs::Node& node, nfs::OpenMode mode) const {
    const Inode* inode = find(node);
    const uint64_t size = volume_.describe(node).stat.size;
    return inode != nullptr && (size < inode->greatest_size || (size > inode->least_size && !mode.read));
}

base::Task<> Caches::teach_size(const nfs::Node& node, nfs::OpenFile& file, const nfs::Caller& caller) {
    constexpr int kMaxRounds = 8;
    const uint64_t size = volume_.describe(node).stat.size;
    const auto is_due = [&] {
        const Inode* inode = find(node);
        return inode != nullptr && inode->least_size < size && size <= volume_.describe(node).stat.size;
    };
    // A store would overwrite what is dirty in a mapping, which only a byte that the kernel has read can be.
    const auto is_mappable = [](const Inode& inode) { return inode.writing && inode.writing->mappable > 0; };
    for (int round = 0; round < kMaxRounds && is_due(); ++round) {
        if (Inode& inode = *find(node); is_mappable(inode) && inode.read_end >= size)
            drop_pages(inode, {0, nfs::kToEndOfFile});
        co_await data_dropped(node);
        const auto last = co_await volume_.read(file, caller, size - 1, 1);
        if (!last || last->empty() || !is_due()) break;
        const Inode& inode = *find(node);
        if (is_mappable(inode) && (inode.read_end >= size || is_dropping_pages(node))) continue;

        const uint8_t byte = *last->front().data();
        if (inode.writing) inode.writing->dropped = true;
        // An append that is under way may have put its bytes anywhere in what the size now uncovers.
        const ByteRange uncovered{inode.writing ? inode.least_size : size - 1, size};
        co_await notifier_.extend(inode.id, uncovered, byte);
        if (is_due()) note_extended(node, size);
    }
}

void Caches::count(Inode& inode, const PageUse& use, int sign) {
    inode.cached_opens += sign;
    if (!use.writes) return;
    if (!inode.writing) inode.writing = std::make_shared<Writing>();
    inode.writing->opens += sign;
    if (use.reads) inode.writing->mappable += sign;
    if (inode.writing->opens == 0) inode.writing = nullptr;
}

bool Caches::note_open(const nfs::Node& node, PageUse& use) {
    Inode& inode = *find(node);
    drop_old_attributes(node);
    ++inode.opens;
    const bool keeps = inode.pages == Inode::Pages::none || has_current_pages(node);
    if (!keeps && inode.writing) inode.writing->dropped = true;
    if (!use.cached) return keeps;
    count(inode, use, 1);
    if (inode.pages == Inode::Pages::none) inode.pages = Inode::Pages::current;
    // The kernel empties its cache only after the reply, and until this open is heard from again, others
    // cannot count on that.
    use.emptying = !keeps;
    return keeps;
}

void Caches::note_use(const nfs::Node& node, PageUse& use, bool through_pages) {
    if (std::exchange(use.emptying, false)) find(node)->pages = Inode::Pages::current;
    if (!through_pages || std::exchange(use.cached, true)) return;
    // An open that passes the page cache by can still be mapped or spliced, and counts from then on.
    Inode& inode = *find(node);
    count(inode, use, 1);
    if (std::exchange(inode.pages, Inode::Pages::current) == Inode::Pages::outdated) distrust(node);
}

void Caches::note_release(const nfs::Node& node, const PageUse& use) {
    Inode* inode = find(node);
    if (inode == nullptr) return;
    --inode->opens;
    if (use.cached) count(*inode, use, -1);
}

void Caches::note_extended(const nfs::Node& node, uint64_t size) {
    if (Inode* inode = find(node)) {
        inode->least_size = std::max(inode->least_size, size);
        inode->greatest_size = std::max(inode->greatest_size, size);
    }
}

void Caches::note_shortened(const nfs::Node& node, uint64_t size) {
    if (Inode* inode = find(node)) inode->greatest_size = std::max(size, inode->least_size);
}

}  // namespace fuse
