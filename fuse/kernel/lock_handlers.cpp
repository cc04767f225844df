// fcntl(2) and flock(2) locks.

#include <sys/file.h>

#include "fuse/kernel/server.h"

namespace fuse {

namespace {

nfs::LockRange range_of(const struct flock& lock) {
    nfs::LockRange range{nfs::LockType::none, static_cast<uint64_t>(lock.l_start)};
    if (lock.l_type != F_UNLCK)
        range.type = lock.l_type == F_RDLCK ? nfs::LockType::read : nfs::LockType::write;
    if (lock.l_len != 0) range.last = range.first + lock.l_len - 1;
    return range;
}

base::Task<> test_lock(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info, struct flock* wanted) {
    const nfs::Locker::Request query{{info->lock_owner, false}, range_of(*wanted)};
    Request request(raw, id, info);
    const base::Result<nfs::Locker::Conflict> conflict =
        co_await request.fs.locker.test(*request.open->file, query);
    if (!conflict) co_return request.fail(conflict.error());
    const nfs::LockRange& range = conflict->range;
    struct flock found {};
    found.l_type = static_cast<short>(range.type == nfs::LockType::none   ? F_UNLCK
                                      : range.type == nfs::LockType::read ? F_RDLCK
                                                                          : F_WRLCK);
    found.l_start = static_cast<off_t>(range.first);
    found.l_len = range.last == nfs::kToEndOfFile ? 0 : static_cast<off_t>(range.length());
    found.l_pid = conflict->process;
    if (!request.abandoned()) fuse_reply_lock(request.take(), &found);
}

void interrupt(fuse_req_t /*raw*/, void* data) {
    auto& request = *static_cast<Request*>(data);
    request.interrupted = true;
    nfs::Locker::wake(*request.node);
}

// Locking and unlocking are where the caches of two machines meet.
base::Task<> set_lock(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info, nfs::Locker::Request wanted,
                      bool wait) {
    Request request(raw, id, info);
    nfs::Node& node = *request.node;
    Invalidator& invalidator = request.server.invalidator;
    wanted.thread = request.thread;
    const bool unlocking = wanted.range.type == nfs::LockType::none;
    if (wait && !unlocking) {
        wanted.interrupted = &request.interrupted;
        fuse_req_interrupt_func(raw, interrupt, &request);
    }
    if (nfs::Locker::holds(node, wanted.owner) && node.file().has_writer()) {
        co_await invalidator.drop_pages(node.kernel.id);  // for what is dirty in a shared mapping
    }
    base::Result<> outcome;
    if (unlocking) {
        outcome = co_await request.fs.locker.unlock(request.node, wanted.owner, wanted.range);
    } else {
        const uint64_t version = node.version;
        outcome = co_await request.fs.locker.lock(*request.open->file, wanted);
        if (outcome && node.version != version) co_await invalidator.drop_pages(node.kernel.id);
        if (outcome && request.abandoned())
            co_await request.fs.locker.unlock(request.node, wanted.owner, wanted.range);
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
            const nfs::Locker::Request wanted{{info->lock_owner, false}, range_of(*lock), 0, lock->l_pid};
            start<set_lock>(request, id, info, wanted, wait != 0);
        };
    }
    if (!spec.local_flock) {
        operations.flock = [](fuse_req_t request, fuse_ino_t id, fuse_file_info* info, int operation) {
            nfs::Locker::Request wanted{{info->lock_owner, true}};
            if ((operation & LOCK_SH) != 0) wanted.range.type = nfs::LockType::read;
            if ((operation & LOCK_EX) != 0) wanted.range.type = nfs::LockType::write;
            start<set_lock>(request, id, info, wanted, (operation & LOCK_NB) == 0);
        };
    }
}

}  // namespace fuse
