#pragma once

#include "nfs/fs/node.h"

namespace nfs {

class FileSystem;

// POSIX, OFD and flock locks. The server decides every conflict, those within this client too.
class Locker {
public:
    struct Request {
        LockOwner owner;
        LockRange range;
        pid_t thread = 0;
        pid_t process = 0;
        const bool* interrupted = nullptr;  // set for a request that waits; see wake()
    };
    struct Conflict {
        LockRange range;    // of type none if there is no conflict
        pid_t process = 0;  // if it is held on this machine
    };

    explicit Locker(FileSystem& fs) : fs_(fs) {}

    base::Task<base::Result<Conflict>> test(Handle& handle, const Request& request);
    // Afterwards this client's caches hold nothing from before the lock. The front end's still do.
    base::Task<base::Result<>> lock(Handle& handle, const Request& request);
    // Makes earlier writes stable first.
    base::Task<base::Result<>> unlock(NodePtr node, LockOwner owner, LockRange range);
    // Drops the locks that end with the open file description.
    base::Task<> release(Handle& handle);

    [[nodiscard]] static bool holds(const Node& node, LockOwner owner);
    // Makes the file's waiters try again, or see that they were interrupted.
    static void wake(Node& node) {
        ++node.file().lock_events;
        node.file().changed.notify_all();
    }
    // The lock that I/O through the handle relies on: a lost one if there is one.
    [[nodiscard]] static std::shared_ptr<Lock> covering(const Handle& handle);

private:
    base::Task<base::Result<>> try_lock(Handle& handle, const Request& request);
    base::Task<> keep_unlocking(std::shared_ptr<Lock> lock);
    static void tidy(File& file, LockOwner owner);

    FileSystem& fs_;
};

}  // namespace nfs
