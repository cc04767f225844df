// fcntl(2) and flock(2) locks.

#include <sys/file.h>

#include "fuse/kernel/request.h"

namespace fuse {

namespace {

nfs::LockRange range_of(const struct flock& lock) {
    nfs::LockRange range{nfs::LockType::none, static_cast<uint64_t>(lock.l_start)};
    if (lock.l_type != F_UNLCK)
        range.type = lock.l_type == F_RDLCK ? nfs::LockType::read : nfs::LockType::write;
    if (lock.l_len != 0) range.last = range.first + lock.l_len - 1;
    return range;
}

// A flock or an OFD lock ends at RELEASE, which comes after close(2) has returned. So the machine that holds
// one may have told this one to go ahead while its LOCKU is still on the way. FLUSH is no place to end it:
// that comes for every copy of the descriptor. Programs that use POSIX locks, which do end there, get their
// answer at once.
std::chrono::milliseconds patience_of(Request& request) {
    const bool patient = request.server.callers.intent(request.thread).may_lock_description;
    return std::chrono::milliseconds(patient ? 50 : 0);
}

base::Task<> test_lock(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info, struct flock* wanted) {
    nfs::LockRequest query{{info->lock_owner, false}, range_of(*wanted)};
    Request request(raw, id, info);
    request.identify();
    query.patience = patience_of(request);
    const base::Result<nfs::LockConflict> conflict =
        co_await request.volume.test_lock(*request.open->file, request.caller, query);
    if (!conflict) co_return request.fail(conflict.error());
    const nfs::LockRange& range = conflict->range;
    struct flock found{};
    found.l_type = static_cast<short>(range.type == nfs::LockType::none   ? F_UNLCK
                                      : range.type == nfs::LockType::read ? F_RDLCK
                                                                          : F_WRLCK);
    found.l_start = static_cast<off_t>(range.first);
    found.l_len = range.last == nfs::kToEndOfFile ? 0 : static_cast<off_t>(range.length());
    found.l_pid = static_cast<pid_t>(conflict->party);
    if (!request.abandoned()) fuse_reply_lock(request.take(), &found);
}

base::Task<> set_lock(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info, nfs::LockRequest wanted) {
    Request request(raw, id, info);
    const nfs::Caller& caller = request.identify();
    nfs::OpenFile& file = *request.open->file;
    if (!wanted.wait && wanted.range.type != nfs::LockType::none) wanted.patience = patience_of(request);
    std::stop_source interrupts;
    const std::stop_token interrupt = interrupts.get_token();
    request.on_interrupt = [&interrupts] { interrupts.request_stop(); };
    if (wanted.wait)
        fuse_req_interrupt_func(
            raw, [](fuse_req_t, void* data) { static_cast<Request*>(data)->interrupt(); }, &request);
    // What was written through a shared mapping under the old lock must reach the server under it.
    if (request.volume.holds_lock(*request.node, wanted.owner))
        co_await request.server.caches.write_out_mappings(*request.node);
    const base::Result<> outcome = co_await request.volume.set_lock(file, caller, wanted, interrupt);
    if (outcome && wanted.range.type != nfs::LockType::none) {
        request.server.caches.drop_old_attributes(*request.node);
        if (request.open->pages.reads) co_await request.server.caches.teach_size(*request.node, file, caller);
    }
    if (outcome && request.abandoned()) {
        wanted.range.type = nfs::LockType::none;
        co_await request.volume.set_lock(file, caller, wanted, interrupt);
    }
    request.reply(outcome);
}

}  // namespace

// Where there is no handler, the kernel keeps the locks, for this machine alone.
void add_lock_handlers(fuse_lowlevel_ops& operations, const MountSpec& spec) {
    if (!spec.local_posix_locks) {
        operations.getlk = start<test_lock>;
        operations.setlk = [](fuse_req_t request, fuse_ino_t id, fuse_file_info* info, struct flock* lock,
                              int wait) {
            const nfs::LockRequest wanted{{info->lock_owner, false}, range_of(*lock), wait != 0};
            start<set_lock>(request, id, info, wanted);
        };
    }
    if (!spec.local_flock) {
        operations.flock = [](fuse_req_t request, fuse_ino_t id, fuse_file_info* info, int operation) {
            nfs::LockRequest wanted{{info->lock_owner, true}, {}, (operation & LOCK_NB) == 0};
            if ((operation & LOCK_SH) != 0) wanted.range.type = nfs::LockType::read;
            if ((operation & LOCK_EX) != 0) wanted.range.type = nfs::LockType::write;
            start<set_lock>(request, id, info, wanted);
        };
    }
}

}  // namespace fuse
