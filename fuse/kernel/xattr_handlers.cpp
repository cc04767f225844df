// Extended attributes and ACLs.

#include <sys/xattr.h>

#include "fuse/kernel/acl_xattr.h"
#include "fuse/kernel/request.h"

namespace fuse {

namespace {

constexpr std::string_view kUserPrefix = "user.";
constexpr std::string_view kNfsAcl = "system.nfs4_acl";

void reply_value(Request& request, const base::Result<std::string>& value, size_t room) {
    if (!value) return request.fail(value.error());
    if (room != 0 && room < value->size()) return request.fail(ERANGE);
    if (request.abandoned()) return;
    room == 0 ? fuse_reply_xattr(request.take(), value->size())
              : fuse_reply_buf(request.take(), value->data(), value->size());
}

bool is_user_xattr(const Request& request, std::string_view name) {
    return name.starts_with(kUserPrefix) && request.volume.abilities().xattrs;
}

bool is_posix_acl(std::string_view name) {
    return name == kAccessAcl || name == kDefaultAcl;
}

nfs::AclKind kind_of(std::string_view name) {
    return name == kAccessAcl ? nfs::AclKind::access : nfs::AclKind::inherited;
}

// The kernel asks for these to check permissions, too.
nfs::Outcome<std::string> get_posix_acl(Request& request, nfs::AclKind kind) {
    std::optional<nfs::PosixAcl> acl;
    if (kind == nfs::AclKind::access) {
        const Walker walker = request.walker();
        acl = co_await request.server.admissions.access_acl(request.node, walker);
    } else {
        acl = request.volume.posix_acl(*request.node, kind);
    }
    if (!acl) co_return base::fail(ENODATA);
    co_return encode_acl(*acl);
}

// An empty value removes it.
nfs::Outcome<> set_posix_acl(Request& request, nfs::AclKind kind, std::string_view value) {
    base::Result<std::optional<nfs::PosixAcl>> acl = decode_acl(value);
    if (!acl) co_return base::fail(acl);
    if (*acl) Admissions::strip(**acl);
    co_return co_await request.volume.set_posix_acl(request.node, request.caller, kind, *acl);
}

base::Task<> get_xattr(fuse_req_t raw, fuse_ino_t id, std::string name, size_t room) {
    Request request(raw, id);
    base::Result<std::string> value = base::fail(EOPNOTSUPP);
    if (is_posix_acl(name) && request.server.spec.kernel_permissions) {
        value = co_await get_posix_acl(request, kind_of(name));
    } else if (name == kNfsAcl && request.volume.abilities().acls) {
        const nfs::Caller& caller = request.identify();
        value = co_await request.volume.get_acl(request.node, caller);
    } else if (is_user_xattr(request, name)) {
        const nfs::Caller& caller = request.identify();
        const bool reached = co_await request.may_reach(request.node);
        if (!reached) co_return;
        const std::string_view bare = std::string_view(name).substr(kUserPrefix.size());
        value = co_await request.volume.get_xattr(request.node, caller, bare);
    }
    reply_value(request, value, room);
}

base::Task<> list_xattrs(fuse_req_t raw, fuse_ino_t id, size_t room) {
    Request request(raw, id);
    const nfs::Caller& caller = request.identify();
    const auto names = co_await request.volume.list_xattrs(request.node, caller);
    if (!names) co_return request.fail(names.error());
    base::Result<std::string> list;
    // A program that copies them in this order ends with the exact one.
    if (request.server.shows_posix_acls()) {
        if (request.volume.posix_acl(*request.node, nfs::AclKind::access).value_or(nfs::PosixAcl{}).mask)
            list->append(kAccessAcl).push_back('\0');
        if (request.volume.posix_acl(*request.node, nfs::AclKind::inherited))
            list->append(kDefaultAcl).push_back('\0');
    }
    if (request.volume.abilities().acls &&
        request.volume.describe(*request.node).stat.type != nfs::FileType::symlink)
        list->append(kNfsAcl).push_back('\0');
    for (const std::string& name : *names) list->append(kUserPrefix).append(name).push_back('\0');
    reply_value(request, list, room);
}

base::Task<> set_xattr(fuse_req_t raw, fuse_ino_t id, std::string name, std::string value, int flags) {
    using Mode = nfs::XattrMode;
    Request request(raw, id);
    const nfs::Caller& caller = request.identify();
    const bool reached = co_await request.may_reach(request.node);
    if (!reached) co_return;
    base::Result<> outcome = base::fail(EOPNOTSUPP);
    if (is_posix_acl(name) && request.server.shows_posix_acls()) {
        outcome = co_await set_posix_acl(request, kind_of(name), value);
    } else if (name == kNfsAcl && request.volume.abilities().acls) {
        if (value.empty() || value.size() % 4 != 0) co_return request.fail(EINVAL);
        nfs::Changes changes;
        changes.acl = value;
        request.caller.through = nullptr;  // the kernel does not expect this to change the mode
        outcome = co_await request.volume.change(request.node, caller, changes);
    } else if (is_user_xattr(request, name)) {
        const Mode mode = (flags & XATTR_CREATE) != 0    ? Mode::create
                          : (flags & XATTR_REPLACE) != 0 ? Mode::replace
                                                         : Mode::either;
        const std::string_view bare = std::string_view(name).substr(kUserPrefix.size());
        outcome = co_await request.volume.set_xattr(request.node, caller, bare, value, mode);
    }
    request.reply(outcome);
}

base::Task<> remove_xattr(fuse_req_t raw, fuse_ino_t id, std::string name) {
    Request request(raw, id);
    const nfs::Caller& caller = request.identify();
    const bool reached = co_await request.may_reach(request.node);
    if (!reached) co_return;
    base::Result<> outcome = base::fail(EOPNOTSUPP);
    if (is_posix_acl(name) && request.server.shows_posix_acls()) {
        outcome = co_await set_posix_acl(request, kind_of(name), {});
    } else if (is_user_xattr(request, name)) {
        const std::string_view bare = std::string_view(name).substr(kUserPrefix.size());
        outcome = co_await request.volume.remove_xattr(request.node, caller, bare);
    }
    request.reply(outcome);
}

}  // namespace

void add_xattr_handlers(fuse_lowlevel_ops& operations) {
    operations.getxattr = start<get_xattr>;
    operations.listxattr = start<list_xattrs>;
    operations.setxattr = [](fuse_req_t request, fuse_ino_t id, const char* name, const char* value,
                             size_t size, int flags) {
        start<set_xattr>(request, id, name, std::string(value, size), flags);
    };
    operations.removexattr = start<remove_xattr>;
}

}  // namespace fuse
