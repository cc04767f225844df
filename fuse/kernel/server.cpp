#include "fuse/kernel/server.h"

namespace fuse {

Server::Server(MountSpec mount, nfs::Config config, xprt::PoolLimits limits)
    : spec(std::move(mount)), volume(std::move(config), limits) {
    if (spec.copy_threads > 0) copiers.emplace(spec.copy_threads);
    caches.on_forget([this](const nfs::Node& node) {
        admissions.forget(node);
        bars.forget(node);
    });
}

void Server::adopt(std::unique_ptr<Opened> opened, fuse_file_info& info) {
    opened->pages.cached = !opened->direct_io;
    info.direct_io = opened->direct_io ? 1 : 0;
    info.keep_cache = caches.note_open(*opened->node, opened->pages) ? 1 : 0;
    if (opened->pages.writes) admissions.note_writer(*opened->node, opened->opener, 1);
    info.fh = ++last_file_id_;
    opened_.emplace(info.fh, std::move(opened));
}

Opened* Server::opened(uint64_t id) const {
    const auto found = opened_.find(id);
    return found == opened_.end() ? nullptr : found->second.get();
}

base::Task<> Server::release(uint64_t id) {
    const auto entry = opened_.extract(id);
    if (entry.empty()) co_return;
    Opened& released = *entry.mapped();
    caches.note_release(*released.node, released.pages);
    if (released.pages.writes) admissions.note_writer(*released.node, released.opener, -1);
    while (released.users > 0) co_await released.idle.wait();
}

base::Task<> Server::teach_size(const nfs::NodeRef& node, const nfs::Caller& caller) {
    const auto found = std::ranges::find_if(
        opened_, [&node](const auto& each) { return each.second->node == node && each.second->pages.reads; });
    if (found == opened_.end()) co_return;
    Opened& open = *found->second;
    ++open.users;
    co_await caches.teach_size(*node, *open.file, caller);
    if (--open.users == 0) open.idle.notify_all();
}

base::Task<> Server::write_out_mappings() {
    std::vector<nfs::NodeRef> written;
    for (const auto& [id, each] : opened_) {
        if (each->pages.writes) written.push_back(each->node);
    }
    for (const nfs::NodeRef& node : written) co_await caches.write_out_mappings(*node);
}

base::Task<> Server::release_all() {
    watchdog.interrupt_all();
    co_await handlers.join();
    walks.end_all();
    opened_.clear();
    caches.forget_all();
}

}  // namespace fuse
