// Looking names up, and changing them.

#include <sys/sysmacros.h>

#include "fuse/kernel/server.h"

namespace fuse {

namespace {

base::Task<> lookup(fuse_req_t raw, fuse_ino_t parent, std::string text) {
    Request request(raw, parent);
    const nfs::Caller caller = request.caller();
    const nfs::Intent intent = request.server.callers.intent(caller.thread);
    if (intent == nfs::Intent::create && request.server.creators.presume_absent(*request.node, text, caller))
        co_return request.fail(ENOENT);  // unlike an entry without a node, this is not cached
    const base::Result<nfs::Name*> name =
        co_await request.fs.names.lookup(*request.node, text, caller, intent);
    if (!name || !(*name)->node) request.fs.opener.abandon(caller);

    // An error makes the kernel drop a directory that it holds, under everyone who is inside it. Its own
    // check has let this caller through, and opening anything below is refused by Opener::check_path.
    nfs::Name* held =
        nfs::failed_with(name, nfs::Status::access) ? nfs::Names::find(*request.node, text) : nullptr;
    if (held != nullptr && held->node && held->node->is_directory() && held->node->kernel.lookups > 0 &&
        caller.credentials->uid == 0 && request.fs.sharing == nfs::Sharing::kernel_checks) {
        const base::Result<nfs::Name*> unchanged = held;
        co_return request.reply(unchanged);
    }
    request.reply(name);
}

void forget(fuse_req_t request, fuse_ino_t id, uint64_t lookups) {
    static_cast<Server*>(fuse_req_userdata(request))->forget(id, lookups);
    fuse_reply_none(request);
}

void forget_multi(fuse_req_t request, size_t count, fuse_forget_data* forgets) {
    auto& server = *static_cast<Server*>(fuse_req_userdata(request));
    for (const fuse_forget_data& each : std::span(forgets, count)) server.forget(each.ino, each.nlookup);
    fuse_reply_none(request);
}

base::Task<> make_regular(Request& request, const std::string& text, const nfs::Caller& caller,
                          nfs::Tree::Permissions permissions) {
    const nfs::Tree::Creation creation{permissions, {nfs::share::kWrite}, true};
    base::Result<nfs::Tree::Created> created =
        co_await request.fs.tree.create(*request.node, text, caller, creation);
    if (!created) co_return request.fail(created.error());
    const base::Result<nfs::Name*> name = created->name;
    request.reply(name);
    co_await request.fs.opener.release(std::move(created->handle));
}

base::Task<> make(fuse_req_t raw, fuse_ino_t parent, std::string text, mode_t mode, dev_t device,
                  std::string target) {
    const nfs::Tree::Permissions permissions{mode, S_ISLNK(mode) ? 0 : fuse_req_ctx(raw)->umask};
    Request request(raw, parent);
    const nfs::Caller caller = request.caller();
    if (S_ISREG(mode)) co_return co_await make_regular(request, text, caller, permissions);
    nfs::NewObject object{nfs::FileType::directory, target, major(device), minor(device)};
    while (object.type < nfs::FileType::fifo && type_bits(object.type) != (mode & S_IFMT)) {
        object.type = static_cast<nfs::FileType>(static_cast<uint32_t>(object.type) + 1);
    }
    const base::Result<nfs::Name*> name =
        co_await request.fs.tree.make(*request.node, text, caller, object, permissions);
    request.reply(name);
}

base::Task<> link(fuse_req_t raw, fuse_ino_t id, fuse_ino_t parent, std::string text) {
    Request request(raw, id);
    const nfs::Caller caller = request.caller();
    const nfs::NodePtr directory = request.server.node(parent);
    const base::Result<nfs::Name*> name =
        co_await request.fs.tree.link(request.node, *directory, text, caller);
    request.reply(name);
}

base::Task<> remove(fuse_req_t raw, fuse_ino_t parent, std::string text) {
    Request request(raw, parent);
    const nfs::Caller caller = request.caller();
    const base::Result<> removed = co_await request.fs.tree.remove(*request.node, text, caller);
    request.reply(removed);
}

base::Task<> rename(fuse_req_t raw, fuse_ino_t parent, std::string text, fuse_ino_t new_parent,
                    std::string new_text, unsigned flags) {
    Request request(raw, parent);
    if (flags != 0) co_return request.fail(EINVAL);  // NFS has neither RENAME_NOREPLACE nor RENAME_EXCHANGE
    const nfs::Caller caller = request.caller();
    const nfs::NodePtr to = request.server.node(new_parent);
    const base::Result<> renamed =
        co_await request.fs.tree.rename(*request.node, text, *to, new_text, caller);
    request.reply(renamed);
}

base::Task<> read_link(fuse_req_t raw, fuse_ino_t id) {
    Request request(raw, id);
    const nfs::Caller caller = request.caller();
    const base::Result<std::string> target =
        co_await request.fs.metadata.read_link(request.node, caller.credentials);
    if (!target) co_return request.fail(target.error());
    if (!request.abandoned()) fuse_reply_readlink(request.take(), target->c_str());
}

}  // namespace

void add_name_handlers(fuse_lowlevel_ops& operations) {
    operations.lookup = start<lookup>;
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
