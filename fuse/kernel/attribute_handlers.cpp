// Attributes, extended attributes and ACLs.

#include <sys/xattr.h>
#include <unistd.h>

#include "fuse/kernel/server.h"

namespace fuse {

namespace {

constexpr std::string_view kUserPrefix = "user.";
constexpr std::string_view kNfsAcl = "system.nfs4_acl";
constexpr std::string_view kPosixAcl = "system.posix_acl_access";

base::Task<> get_attributes(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    Request request(raw, id);
    const nfs::Caller caller = request.caller();
    // Before it refuses to open a file, the kernel asks once more. Another client may just have allowed it.
    nfs::Node& node = *request.node;
    if (info == nullptr && node.is_regular() && caller.credentials->uid != 0 && request.fs.config.cto &&
        request.fs.sharing == nfs::Sharing::kernel_checks &&
        !request.fs.nodes.delegated(node, request.arrived) &&
        request.server.callers.intent(caller.thread) != nfs::Intent::inspect) {
        nfs::Nodes::expire(node);
    }
    const base::Result<> known = co_await request.fs.metadata.stat(request.node, caller);
    if (!known) co_return request.fail(known.error());
    request.reply_attributes();
}

nfs::Changes changes_of(const struct stat& wanted, int which) {
    const auto time = [which](int given, int now, timespec value) -> std::optional<nfs::NewAttributes::Time> {
        if ((which & now) != 0) return nfs::NewAttributes::Time{};
        if ((which & given) == 0) return std::nullopt;
        return nfs::NewAttributes::Time{nfs::Timestamp{value.tv_sec, static_cast<uint32_t>(value.tv_nsec)}};
    };
    nfs::Changes changes;
    if ((which & FUSE_SET_ATTR_SIZE) != 0) changes.size = wanted.st_size;
    if ((which & FUSE_SET_ATTR_MODE) != 0) changes.mode = wanted.st_mode & 07777;
    if ((which & FUSE_SET_ATTR_UID) != 0) changes.uid = wanted.st_uid;
    if ((which & FUSE_SET_ATTR_GID) != 0) changes.gid = wanted.st_gid;
    changes.atime = time(FUSE_SET_ATTR_ATIME, FUSE_SET_ATTR_ATIME_NOW, wanted.st_atim);
    changes.mtime = time(FUSE_SET_ATTR_MTIME, FUSE_SET_ATTR_MTIME_NOW, wanted.st_mtim);
    return changes;
}

base::Task<> set_attributes(fuse_req_t raw, fuse_ino_t id, struct stat* wanted, int which,
                            fuse_file_info* info) {
    Request request(raw, id, info);
    const nfs::Caller caller = request.caller();
    const nfs::Changes changes = changes_of(*wanted, which);
    nfs::Handle* handle = request.open != nullptr ? request.open->file.get() : nullptr;
    base::Result<> outcome;
    if (changes.empty()) {
        outcome = co_await request.fs.metadata.stat(request.node, caller);
    } else {
        outcome = co_await request.fs.metadata.change(request.node, caller.credentials, changes, handle);
    }
    if (!outcome) co_return request.fail(outcome.error());
    request.reply_attributes();
}

// The kernel asks only where it does not check permissions itself.
base::Task<> check_access(fuse_req_t raw, fuse_ino_t id, int mask) {
    using namespace nfs::access;
    Request request(raw, id);
    const nfs::Caller caller = request.caller();
    const bool directory = request.node->is_directory();
    const uint32_t wanted = ((mask & R_OK) != 0 ? kRead : 0) | ((mask & W_OK) != 0 ? kModify | kExtend : 0) |
                            ((mask & X_OK) == 0 ? 0
                             : directory        ? kLookup
                                                : kExecute);
    const base::Result<> allowed =
        co_await request.fs.nodes.check_access(*request.node, caller.credentials, wanted);
    request.reply(allowed);
}

base::Task<> file_system_status(fuse_req_t raw, fuse_ino_t id) {
    constexpr uint64_t kBlock = 4096;
    Request request(raw, id);
    const nfs::Caller caller = request.caller();
    const base::Result<nfs::FsInfo> info =
        co_await request.fs.metadata.statfs(request.node, caller.credentials);
    if (!info) co_return request.fail(info.error());
    struct statvfs status {};
    status.f_bsize = status.f_frsize = kBlock;
    status.f_blocks = info->space_total / kBlock;
    status.f_bfree = info->space_free / kBlock;
    status.f_bavail = info->space_avail / kBlock;
    status.f_files = info->files_total;
    status.f_ffree = info->files_free;
    status.f_favail = info->files_avail;
    status.f_namemax = request.fs.info.max_name;
    if (!request.abandoned()) fuse_reply_statfs(request.take(), &status);
}

void reply_value(Request& request, const base::Result<std::string>& value, size_t room) {
    if (!value) return request.fail(value.error());
    if (room != 0 && room < value->size()) return request.fail(ERANGE);
    if (request.abandoned()) return;
    room == 0 ? fuse_reply_xattr(request.take(), value->size())
              : fuse_reply_buf(request.take(), value->data(), value->size());
}

bool has_nfs_acl(const Request& request) {
    return request.fs.config.acl && request.fs.info.supported.has(nfs::Attr::acl);
}

bool is_user_xattr(const Request& request, std::string_view name) {
    return name.starts_with(kUserPrefix) && request.fs.metadata.has_xattrs();
}

base::Task<> get_xattr(fuse_req_t raw, fuse_ino_t id, std::string name, size_t room) {
    Request request(raw, id);
    nfs::FileSystem& fs = request.fs;
    const nfs::Node& node = *request.node;
    base::Result<std::string> value = base::fail(EOPNOTSUPP);
    if (name == kPosixAcl && fs.attributes.has(nfs::Attr::acl)) {
        // The kernel asks right after it has fetched the attributes, and the ACL came with those.
        value = node.acl.empty() ? base::fail(ENODATA)
                                 : base::Result<std::string>(nfs::to_posix_acl(node.acl, node.stat.mode));
    } else if (name == "system.posix_acl_default" && fs.attributes.has(nfs::Attr::acl)) {
        value = base::fail(ENODATA);
    } else if (name == kNfsAcl && has_nfs_acl(request)) {
        const nfs::Caller caller = request.caller();
        value = co_await fs.metadata.get_acl(request.node, caller.credentials);
    } else if (is_user_xattr(request, name)) {
        const nfs::Caller caller = request.caller();
        const std::string_view bare = std::string_view(name).substr(kUserPrefix.size());
        value = co_await fs.metadata.get_xattr(request.node, caller.credentials, bare);
    }
    reply_value(request, value, room);
}

base::Task<> list_xattrs(fuse_req_t raw, fuse_ino_t id, size_t room) {
    Request request(raw, id);
    const nfs::Caller caller = request.caller();
    const auto names = co_await request.fs.metadata.list_xattrs(request.node, caller.credentials);
    if (!names) co_return request.fail(names.error());
    base::Result<std::string> list;
    if (has_nfs_acl(request) && request.node->stat.type != nfs::FileType::symlink)
        list->append(kNfsAcl).push_back('\0');
    for (const std::string& name : *names) list->append(kUserPrefix).append(name).push_back('\0');
    reply_value(request, list, room);
}

base::Task<> set_xattr(fuse_req_t raw, fuse_ino_t id, std::string name, std::string value, int flags) {
    using Mode = nfs::Metadata::XattrMode;
    Request request(raw, id);
    const nfs::Caller caller = request.caller();
    base::Result<> outcome = base::fail(EOPNOTSUPP);
    if (name == kNfsAcl && has_nfs_acl(request)) {
        if (value.empty() || value.size() % 4 != 0) co_return request.fail(EINVAL);
        nfs::Changes changes;
        changes.acl = value;
        outcome = co_await request.fs.metadata.change(request.node, caller.credentials, changes, nullptr);
        if (nfs::failed_with(outcome, nfs::Status::badxdr)) outcome = base::fail(EINVAL);
        request.server.invalidator.drop_attributes(*request.node);
    } else if (is_user_xattr(request, name)) {
        const Mode mode = (flags & XATTR_CREATE) != 0    ? Mode::create
                          : (flags & XATTR_REPLACE) != 0 ? Mode::replace
                                                         : Mode::either;
        const std::string_view bare = std::string_view(name).substr(kUserPrefix.size());
        outcome = co_await request.fs.metadata.set_xattr(request.node, caller.credentials, bare, value, mode);
    }
    request.reply(outcome);
}

base::Task<> remove_xattr(fuse_req_t raw, fuse_ino_t id, std::string name) {
    Request request(raw, id);
    if (!is_user_xattr(request, name)) co_return request.fail(EOPNOTSUPP);
    const nfs::Caller caller = request.caller();
    const std::string_view bare = std::string_view(name).substr(kUserPrefix.size());
    const base::Result<> outcome =
        co_await request.fs.metadata.remove_xattr(request.node, caller.credentials, bare);
    request.reply(outcome);
}

}  // namespace

void add_attribute_handlers(fuse_lowlevel_ops& operations) {
    operations.getattr = start<get_attributes>;
    operations.setattr = start<set_attributes>;
    operations.access = start<check_access>;
    operations.statfs = start<file_system_status>;
    operations.getxattr = start<get_xattr>;
    operations.listxattr = start<list_xattrs>;
    operations.setxattr = [](fuse_req_t request, fuse_ino_t id, const char* name, const char* value,
                             size_t size, int flags) {
        start<set_xattr>(request, id, name, std::string(value, size), flags);
    };
    operations.removexattr = start<remove_xattr>;
}

}  // namespace fuse
