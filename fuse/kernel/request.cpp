#include "fuse/kernel/request.h"

#include "base/log.h"

namespace fuse {

Request::Request(fuse_req_t request, fuse_ino_t id, const fuse_file_info* info)
    : Watched(fuse_req_ctx(request)->pid),
      server(server_of(request)),
      volume(server.volume),
      uid(fuse_req_ctx(request)->uid),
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

base::Task<bool> Request::may_reach(const nfs::NodeRef& target) {
    const base::Result<> reachable = co_await volume.check_path(target, caller);
    if (!reachable) fail(reachable.error());
    co_return reachable.has_value();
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

base::Task<fuse_entry_param> Request::lend(const nfs::Node& directory, std::string_view text,
                                           const nfs::Entry& entry) {
    if (!entry.node)
        co_return abandoned_ ? fuse_entry_param{} : server.caches.lend(directory, text, entry, {});
    if (server.read_only.must_check(*entry.node)) co_await server.read_only.check(entry.node);
    Admissions::Viewer viewer{uid};
    if (!server.admissions.is_plain(*entry.node, uid))
        viewer = co_await server.admissions.viewer(entry.node, caller);
    nfs::Description description = co_await server.caches.describe(*entry.node);
    if (abandoned_) co_return fuse_entry_param{};
    server.admissions.dress(*entry.node, description, &viewer);
    if (server.bars.has(*entry.node, viewer.uid)) description.valid_for = {};
    if (server.admissions.may_lend_name(*entry.node, viewer))
        co_return server.caches.lend(directory, text, entry, description);
    co_return server.caches.lend(directory, text, {entry.node}, description);
}

base::Task<> Request::reply(const nfs::Node& directory, std::string_view text,
                            const base::Result<nfs::Entry>& entry) {
    if (!entry) co_return fail(entry.error());
    const fuse_entry_param lent = co_await lend(directory, text, *entry);
    if (!abandoned_ && fuse_reply_entry(take(), &lent) != 0) server.caches.forget(lent.ino, 1);
}

void Request::reply(nfs::Description description, const Admissions::Viewer* viewer) {
    if (abandoned_) return;
    server.admissions.dress(*node, description, viewer);
    const struct stat attributes = server.caches.lend_attributes(*node, description);
    fuse_reply_attr(take(), &attributes, seconds(description.valid_for));
}

bool refuse_outer(fuse_req_t request, fuse_ino_t id) {
    const bool is_outer = id < server_of(request).root_id;
    if (is_outer) fuse_reply_err(request, ESTALE);
    return is_outer;
}

bool refuse_barred(fuse_req_t request, fuse_ino_t id) {
    Server& server = server_of(request);
    const fuse_ctx& context = *fuse_req_ctx(request);
    const bool barred =
        !server.bars.empty() && server.bars.stops(*server.caches.node(id), context.pid, context.uid);
    if (barred) fuse_reply_err(request, EACCES);
    return barred;
}

}  // namespace fuse
