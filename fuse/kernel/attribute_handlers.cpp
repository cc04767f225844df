// Attributes, extended attributes and ACLs.

#include <sys/xattr.h>
#include <unistd.h>

#include "fuse/kernel/request.h"

namespace fuse {

namespace {

constexpr std::string_view kUserPrefix = "user.";
constexpr std::string_view kNfsAcl = "system.nfs4_acl";
constexpr std::string_view kPosixAcl = "system.posix_acl_access";

nfs::FileType type_of(const Request& request) {
    return request.volume.describe(*request.node).stat.type;
}

base::Task<> get_attributes(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    Request request(raw, id, info);
    const PathWalks::Walker walker = request.walker();
    base::Result<> known;
    if (request.open == nullptr) {
        known = co_await request.server.walks.stat(request.node, walker);
    } else {  // it is about to read, or to seek to the end
        known = co_await request.volume.stat(request.node, request.caller);
        if (known && request.open->readable)
            co_await request.server.caches.teach_size(*request.node, *request.open->file, request.caller);
    }
    if (!known) co_return request.fail(known.error());
    const nfs::Description description = co_await request.server.caches.describe(*request.node);
    request.reply(description);
}

nfs::Changes changes_of(const struct stat& wanted, int which) {
    const auto time = [which](int given, int now, timespec value) -> std::optional<nfs::NewTime> {
        if ((which & now) != 0) return nfs::NewTime{};
        if ((which & given) == 0) return std::nullopt;
        return nfs::NewTime{nfs::Timestamp{value.tv_sec, static_cast<uint32_t>(value.tv_nsec)}};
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
    const nfs::Caller& caller = request.identify();
    const nfs::Changes changes = changes_of(*wanted, which);
    nfs::OpenFile* file = request.open != nullptr ? request.open->file.get() : nullptr;
    const base::Result<> outcome = co_await request.volume.change(request.node, caller, changes, file);
    if (!outcome) co_return request.fail(outcome.error());
    Caches& caches = request.server.caches;
    if (!changes.size) {
        const nfs::Description description = co_await caches.describe(*request.node);
        co_return request.reply(description);
    }
    // While it truncates, the kernel holds back the writes that dropping pages may wait for. It drops them
    // itself.
    const nfs::Description description = request.volume.describe(*request.node);
    if (request.abandoned()) co_return;
    request.reply(description);
    caches.note_extended(*request.node, description.stat.size);
    caches.note_shortened(*request.node, description.stat.size);
}

// The kernel asks only where it does not check permissions itself.
base::Task<> check_access(fuse_req_t raw, fuse_ino_t id, int mask) {
    using namespace nfs::access;
    Request request(raw, id);
    const nfs::Caller& caller = request.identify();
    const bool directory = type_of(request) == nfs::FileType::directory;
    const uint32_t wanted = ((mask & R_OK) != 0 ? kRead : 0) | ((mask & W_OK) != 0 ? kModify | kExtend : 0) |
                            ((mask & X_OK) == 0 ? 0
                             : directory        ? kLookup
                                                : kExecute);
    const base::Result<> allowed = co_await request.volume.check_access(request.node, caller, wanted);
    request.reply(allowed);
}

base::Task<> file_system_status(fuse_req_t raw, fuse_ino_t id) {
    constexpr uint64_t kBlock = 4096;
    Request request(raw, id);
    const nfs::Caller& caller = request.identify();
    const base::Result<nfs::Space> info = co_await request.volume.space(request.node, caller);
    if (!info) co_return request.fail(info.error());
    struct statvfs status {};
    status.f_bsize = status.f_frsize = kBlock;
    status.f_blocks = info->space_total / kBlock;
    status.f_bfree = info->space_free / kBlock;
    status.f_bavail = info->space_avail / kBlock;
    status.f_files = info->files_total;
    status.f_ffree = info->files_free;
    status.f_favail = info->files_avail;
    status.f_namemax = request.volume.abilities().max_name;
    if (!request.abandoned()) fuse_reply_statfs(request.take(), &status);
}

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

base::Task<> get_xattr(fuse_req_t raw, fuse_ino_t id, std::string name, size_t room) {
    Request request(raw, id);
    base::Result<std::string> value = base::fail(EOPNOTSUPP);
    if (name == kPosixAcl && request.server.shows_posix_acls()) {
        // The kernel asks right after it has fetched the attributes, and the ACL came with those.
        value = request.volume.posix_acl(*request.node);
        if (value->empty()) value = base::fail(ENODATA);
    } else if (name == "system.posix_acl_default" && request.server.shows_posix_acls()) {
        value = base::fail(ENODATA);
    } else if (name == kNfsAcl && request.volume.abilities().acls) {
        const nfs::Caller& caller = request.identify();
        value = co_await request.volume.get_acl(request.node, caller);
    } else if (is_user_xattr(request, name)) {
        const nfs::Caller& caller = request.identify();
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
    if (request.volume.abilities().acls && type_of(request) != nfs::FileType::symlink)
        list->append(kNfsAcl).push_back('\0');
    for (const std::string& name : *names) list->append(kUserPrefix).append(name).push_back('\0');
    reply_value(request, list, room);
}

base::Task<> set_xattr(fuse_req_t raw, fuse_ino_t id, std::string name, std::string value, int flags) {
    using Mode = nfs::XattrMode;
    Request request(raw, id);
    const nfs::Caller& caller = request.identify();
    base::Result<> outcome = base::fail(EOPNOTSUPP);
    if (name == kNfsAcl && request.volume.abilities().acls) {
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
    if (!is_user_xattr(request, name)) co_return request.fail(EOPNOTSUPP);
    const nfs::Caller& caller = request.identify();
    const std::string_view bare = std::string_view(name).substr(kUserPrefix.size());
    const base::Result<> outcome = co_await request.volume.remove_xattr(request.node, caller, bare);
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
