#include "fuse/kernel/request.h"

#include "base/log.h"

namespace fuse {

Request::Request(fuse_req_t request, fuse_ino_t id, const fuse_file_info* info)
    : Watched(fuse_req_ctx(request)->pid),
      server(server_of(request)),
      volume(server.volume),
      node(server.caches.node(id)),
      open(info != nullptr ? server.opened(info->fh) : nullptr),
      caller{.tag = ++server.last_tag, .through = &server.caches},
      request_(request) {
    server.watchdog.watch(*this);
    if (open == nullptr) return;
    ++open->users;
    if (volume.is_locked(*node)) identify();
    server.caches.note_use(*node, open->pages);
}

// The kernel takes an abandoned request to have failed, but it may have had its effect.
Request::~Request() {
    if (open != nullptr && --open->users == 0) open->idle.notify_all();
    if (!abandoned_) return;
    server.caches.distrust(*node);
    for (const Changed& changed : changed_) {
        server.caches.distrust(*changed.directory);
        if (changed.node) server.caches.distrust(*changed.node);
        server.caches.expire_name(*changed.directory, changed.text);
    }
}

const nfs::Caller& Request::identify() {
    server.callers.identify(*fuse_req_ctx(request_), caller);
    return caller;
}

void Request::changes(const nfs::NodeRef& directory, std::string_view text) {
    server.walks.end(thread);
    changed_.push_back({directory, text, volume.peek(*directory, text).node});
    server.walks.let_go(changed_.back().node);
}

fuse_req_t Request::take() {
    unlink();
    return std::exchange(request_, nullptr);
}

void Request::interrupt() {
    if (on_interrupt) on_interrupt();
}

void Request::abandon() {
    interrupt();
    fail(EINTR);
    abandoned_ = true;
}

void Request::fail(int error) {
    if (abandoned_) return;
    if (error == ESTALE) server.walks.note_stale(thread);
    fuse_reply_err(take(), error);
}

void Request::fail(const base::Error& error) {
    if (!error.message.empty() && !volume.aborted()) base::log::warning("{}", error.message);
    fail(error.code);
}

base::Task<> Request::reply(const nfs::Node& directory, std::string_view text,
                            const base::Result<nfs::Entry>& entry) {
    if (!entry) co_return fail(entry.error());
    if (entry->node && server.read_only.must_check(*entry->node))
        co_await server.read_only.check(entry->node);
    nfs::Description description;
    if (entry->node) description = co_await server.caches.describe(*entry->node);
    if (abandoned_) co_return;
    const fuse_entry_param lent = server.caches.lend(directory, text, *entry, description);
    if (fuse_reply_entry(take(), &lent) != 0) server.caches.forget(lent.ino, 1);
}

void Request::reply(const nfs::Description& description) {
    if (abandoned_) return;
    const struct stat attributes = server.caches.lend_attributes(*node, description);
    fuse_reply_attr(take(), &attributes, seconds(description.valid_for));
}

}  // namespace fuse
