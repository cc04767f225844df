#include "fuse/kernel/invalidator.h"

namespace fuse {

void Invalidator::drop_attributes(const nfs::Node& node) {
    if (session_ != nullptr) fuse_lowlevel_notify_inval_inode(session_, node.kernel.id, -1, 0);
}

base::Task<> Invalidator::drop_pages(uint64_t id, uint64_t offset, uint64_t length) {
    const std::function<void()> work = [=, session = session_] {
        fuse_lowlevel_notify_inval_inode(session, id, static_cast<off_t>(offset), static_cast<off_t>(length));
    };
    if (session_ != nullptr) co_await page_thread_.run(work);
}

void Invalidator::invalidate_data(nfs::Node& node) {
    pages_.insert(node.kernel.id);
    if (!std::exchange(dropping_pages_, true)) tasks_.spawn(drop_queued_pages());
}

base::Task<> Invalidator::drop_queued_pages() {
    while (!pages_.empty()) {
        const uint64_t id = pages_.extract(pages_.begin()).value();
        co_await drop_pages(id);
    }
    dropping_pages_ = false;
}

void Invalidator::invalidate_name(const nfs::Name& name) {
    if (name.parent.kernel.lookups == 0) return;
    names_.push_back({name.parent.kernel.id, std::string(name.text), name.node && name.node->is_directory()});
    if (names_queued_++ == names_dropped_) tasks_.spawn(drop_queued_names());
}

base::Task<> Invalidator::drop_queued_names() {
    co_await base::yield();  // a changed directory queues all of its names at once
    while (!names_.empty()) {
        const std::vector<Entry> batch = std::exchange(names_, {});
        const std::function<void()> work = [&batch, session = session_] {
            for (const Entry& entry : batch) {
                const int outcome = fuse_lowlevel_notify_expire_entry(
                    session, entry.parent, entry.name.data(), entry.name.size(), FUSE_LL_EXPIRE_ONLY);
                // Before Linux 6.2 an entry can only be dropped, which would cut off a working directory.
                if (outcome == -ENOSYS && !entry.directory) {
                    fuse_lowlevel_notify_inval_entry(session, entry.parent, entry.name.data(),
                                                     entry.name.size());
                }
            }
        };
        if (session_ != nullptr) co_await name_thread_.run(work);
        names_dropped_ += batch.size();
        progress_.notify_all();
    }
}

base::Task<> Invalidator::names_invalidated() {
    for (const uint64_t queued = names_queued_; names_dropped_ < queued;) co_await progress_.wait();
}

}  // namespace fuse
