// Looking names up, and changing them.

#include <sys/sysmacros.h>

#include "fuse/kernel/request.h"

namespace fuse {

namespace {

base::Task<> lookup(fuse_req_t raw, fuse_ino_t parent, std::string text) {
    Request request(raw, parent);
    const Walker walker = request.walker();
    const base::Result<nfs::Entry> entry = co_await request.server.walks.lookup(request.node, text, walker);
    co_await request.reply(*request.node, text, entry);
}

void forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups) {
    server_of(request).caches.forget(id, lookups);
    fuse_reply_none(request);
}

void forget_multi(fuse_req_t request, size_t count, fuse_forget_data* forgets) {
    Caches& caches = server_of(request).caches;
    for (const fuse_forget_data& each : std::span(forgets, count)) caches.forget(each.ino, each.nlookup);
    fuse_reply_none(request);
}

base::Task<> make(fuse_req_t raw, fuse_ino_t parent, std::string text, mode_t mode, dev_t device,
                  std::string target) {
    const nfs::Permissions permissions{mode, S_ISLNK(mode) ? 0 : fuse_req_ctx(raw)->umask};
    Request request(raw, parent);
    const nfs::Caller& caller = request.identify();
    request.changes(request.node, text);
    const bool reached = co_await request.may_reach(request.node);
    if (!reached) co_return;
    nfs::NewObject object{nfs::FileType::regular, target, major(device), minor(device)};
    while (object.type < nfs::FileType::fifo && type_bits(object.type) != (mode & S_IFMT)) {
        object.type = static_cast<nfs::FileType>(static_cast<uint32_t>(object.type) + 1);
    }
    base::Result<nfs::Entry> entry;
    if (object.type == nfs::FileType::regular) {
        const nfs::Creation creation{permissions, mode_of(O_WRONLY), true};
        entry = co_await request.volume.create(request.node, text, caller, creation);
    } else {
        entry = co_await request.volume.make(request.node, text, caller, object, permissions);
    }
    co_await request.reply(*request.node, text, entry);
}

base::Task<> link(fuse_req_t raw, fuse_ino_t id, fuse_ino_t parent, std::string text) {
    Request request(raw, id);
    const nfs::Caller& caller = request.identify();
    const nfs::NodeRef directory = request.server.caches.node(parent);
    request.changes(directory, text);
    bool reached = co_await request.may_reach(request.node);
    if (reached) reached = co_await request.may_reach(directory);
    if (!reached) co_return;
    const base::Result<nfs::Entry> entry =
        co_await request.volume.link(request.node, directory, text, caller);
    co_await request.reply(*directory, text, entry);
}

base::Task<> remove(fuse_req_t raw, fuse_ino_t parent, std::string text) {
    Request request(raw, parent);
    const nfs::Caller& caller = request.identify();
    request.changes(request.node, text);
    const bool reached = co_await request.may_reach(request.node);
    if (!reached) co_return;
    const base::Result<> removed = co_await request.volume.remove(request.node, text, caller);
    request.reply(removed);
}

base::Task<> rename(fuse_req_t raw, fuse_ino_t parent, std::string text, fuse_ino_t new_parent,
                    std::string new_text, unsigned flags) {
    Request request(raw, parent);
    if (flags != 0) co_return request.fail(EINVAL);  // NFS has neither RENAME_NOREPLACE nor RENAME_EXCHANGE
    const nfs::Caller& caller = request.identify();
    const nfs::NodeRef to = request.server.caches.node(new_parent);
    request.changes(request.node, text);
    request.changes(to, new_text);
    bool reached = co_await request.may_reach(request.node);
    if (reached) reached = co_await request.may_reach(to);
    if (!reached) co_return;
    const base::Result<nfs::Entry> moved =
        co_await request.volume.rename(request.node, text, to, new_text, caller);
    if (!moved) co_return request.fail(moved.error());
    if (moved->node) request.server.caches.note_renamed(*moved->node, *to, new_text);
    request.fail(0);
}

base::Task<> read_link(fuse_req_t raw, fuse_ino_t id) {
    Request request(raw, id);
    const nfs::Caller& caller = request.identify();
    const bool reached = co_await request.may_reach(request.node);
    if (!reached) co_return;
    const base::Result<std::string> target = co_await request.volume.read_link(request.node, caller);
    if (!target) co_return request.fail(target.error());
    if (!request.abandoned()) fuse_reply_readlink(request.take(), target->c_str());
}

}  // namespace

void add_name_handlers(fuse_lowlevel_ops& operations) {
    // A barred caller's LOOKUP must not fail here, any more than the one that led to the bar.
    operations.lookup = [](fuse_req_t request, fuse_ino_t parent, const char* text) {
        if (!refuse_outer(request, parent)) server_of(request).handlers.spawn(lookup(request, parent, text));
    };
    operations.forget = forget;
    operations.forget_multi = forget_multi;
    operations.mknod = [](fuse_req_t request, fuse_ino_t parent, const char* text, mode_t mode,
                          dev_t device) { start<make>(request, parent, text, mode, device, ""); };
    operations.mkdir = [](fuse_req_t request, fuse_ino_t parent, const char* text, mode_t mode) {
        start<make>(request, parent, text, mode | S_IFDIR, 0, "");
    };
    operations.symlink = [](fuse_req_t request, const char* target, fuse_ino_t parent, const char* text) {
        start<make>(request, parent, text, S_IFLNK | 0777, 0, target);
    };
    operations.link = start<link>;
    operations.unlink = start<remove>;
    operations.rmdir = start<remove>;
    operations.rename = start<rename>;
    operations.readlink = start<read_link>;
}

}  // namespace fuse
