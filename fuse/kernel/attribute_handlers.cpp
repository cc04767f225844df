// Attributes and access.

#include <unistd.h>

#include "fuse/kernel/request.h"

namespace fuse {

namespace {

// The kernel is about to read, or to seek to the end.
base::Task<> get_size(Request& request) {
    const base::Result<> known = co_await request.volume.stat(request.node, request.caller);
    if (!known) co_return request.fail(known.error());
    if (request.open->pages.reads)
        co_await request.server.caches.teach_size(*request.node, *request.open->file, request.caller);
    const nfs::Description description = co_await request.server.caches.describe(*request.node);
    request.reply(description, nullptr);
}

// For stat(2), or for the kernel's check of permissions.
base::Task<> get_attributes(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    Request request(raw, id, info);
    const Walker walker = request.walker();
    if (request.open != nullptr) co_return co_await get_size(request);
    Server& server = request.server;
    Caches::SizeQuery query;
    server.caches.begin(*request.node, query);
    const Admissions::Check check(server.admissions, *request.node);
    const base::Result<> known = co_await server.walks.stat(request.node, walker);
    if (!known) co_return request.fail(known.error());
    const Admissions::Viewer viewer = co_await server.admissions.consider(request.node, walker);
    if (viewer.is_refused) {
        server.walks.end(request.thread);
    } else if (server.walks.should_start_again(*request.node, walker)) {
        co_return request.fail(ESTALE);
    }
    // The caller may map as much as it is told of, whether or not the kernel keeps this answer.
    if (server.caches.may_lag(*request.node, request.thread) &&
        server.callers.intent(request.thread).may_report)
        co_await server.teach_size(request.node, request.caller);
    nfs::Description description = co_await server.caches.describe(*request.node);
    description.stat.size = std::min(description.stat.size, query.at_most);
    request.reply(description, &viewer);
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
    nfs::Changes changes = changes_of(*wanted, which);
    // The kernel takes the set-group-ID bit out for a caller who is not in the group here. That is for the
    // server to judge.
    if (changes.mode && request.uid != 0 &&
        !caller.identity.is_in(request.volume.describe(*request.node).stat.gid) &&
        request.server.callers.intent(request.thread, std::chrono::milliseconds(100)).new_mode ==
            (*changes.mode | S_ISGID))
        *changes.mode |= S_ISGID;
    nfs::OpenFile* file = request.open != nullptr ? request.open->file.get() : nullptr;
    if (file == nullptr) {
        const bool reached = co_await request.may_reach(request.node);
        if (!reached) co_return;
    }
    const base::Result<> outcome = co_await request.volume.change(request.node, caller, changes, file);
    if (!outcome) co_return request.fail(outcome.error());
    Caches& caches = request.server.caches;
    if (!changes.size) {
        const nfs::Description description = co_await caches.describe(*request.node);
        co_return request.reply(description, nullptr);
    }
    // While it truncates, the kernel holds back the writes that dropping pages may wait for. It drops them
    // itself.
    const nfs::Description description = request.volume.describe(*request.node);
    if (request.abandoned()) co_return;
    request.reply(description, nullptr);
    caches.note_extended(*request.node, description.stat.size);
    caches.note_shortened(*request.node, description.stat.size);
}

// The kernel asks only where it does not check permissions itself.
base::Task<> check_access(fuse_req_t raw, fuse_ino_t id, int mask) {
    static_assert(R_OK == nfs::rights::kRead && W_OK == nfs::rights::kWrite && X_OK == nfs::rights::kExecute);
    Request request(raw, id);
    const nfs::Caller& caller = request.identify();
    const uint32_t wanted = nfs::rights::to_access(mask, request.volume.describe(*request.node).stat.type);
    const base::Result<> allowed = co_await request.volume.check_access(request.node, caller, wanted);
    request.reply(allowed);
}

base::Task<> file_system_status(fuse_req_t raw, fuse_ino_t id) {
    constexpr uint64_t kBlock = 4096;
    Request request(raw, id);
    const nfs::Caller& caller = request.identify();
    const base::Result<nfs::Space> info = co_await request.volume.space(request.node, caller);
    if (!info) co_return request.fail(info.error());
    struct statvfs status{};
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

}  // namespace

void add_attribute_handlers(fuse_lowlevel_ops& operations) {
    operations.getattr = start<get_attributes>;
    operations.setattr = start<set_attributes>;
    operations.access = start<check_access>;
    operations.statfs = start<file_system_status>;
}

}  // namespace fuse
