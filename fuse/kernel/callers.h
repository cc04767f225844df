#pragma once

#include "base/descriptor.h"
#include "fuse/kernel/libfuse.h"
#include "nfs/fs/names.h"

namespace fuse {

[[nodiscard]] base::Descriptor open_thread_file(pid_t thread, std::string_view name);  // in /proc

// What FUSE does not say about the thread behind a request, read from /proc. Only files that take no
// lock which that thread may hold are read, since it is waiting for this daemon.
class Callers {
public:
    [[nodiscard]] nfs::Caller identify(fuse_req_t request);
    // Unknown unless this process may trace the thread. Call it before the request first waits.
    [[nodiscard]] nfs::Intent intent(pid_t thread);
    // Whether a signal is going to end the thread, or has.
    [[nodiscard]] static bool dying(pid_t thread);

private:
    struct Thread {
        nfs::Credentials credentials;
        base::Time read;
        base::Descriptor system_call;
    };
    std::unordered_map<pid_t, Thread> threads_;
};

}  // namespace fuse
