#pragma once

#include <unordered_map>

#include "base/descriptor.h"
#include "fuse/kernel/intent.h"
#include "fuse/kernel/libfuse.h"
#include "nfs/caller.h"

namespace fuse {

// What /proc/TID/status says of a thread. It takes no lock that the thread may hold while it waits for this
// daemon, as /proc/TID/stat would.
struct ThreadStatus {
    bool exists = false;
    bool doomed = false;   // a pending signal is going to end it
    bool exiting = false;  // or dumping core
    bool blocked = false;  // in a wait that no signal ends
    uint32_t process = 0;
    std::vector<uint32_t> groups;

    [[nodiscard]] static ThreadStatus of(pid_t thread);
};

// Whether the thread can see a mount on a directory of this name in the file system on `device`.
[[nodiscard]] bool sees_mount_on(pid_t thread, dev_t device, std::string_view name);

// The thread and its caller, as one request shows them.
struct Walker {
    pid_t thread;
    const nfs::Caller& caller;
};

// What FUSE does not say about the thread behind a request.
class Callers {
public:
    // Fills in the identity and the party, which is the process.
    void identify(const fuse_ctx& context, nfs::Caller& caller);
    // It rules nothing out unless this process may trace the thread, which must have been identified.
    [[nodiscard]] Intent intent(pid_t thread, base::Duration patience = std::chrono::milliseconds(1));

private:
    struct Thread {
        nfs::Identity identity;
        uid_t uid = 0;
        gid_t gid = 0;
        uint32_t process = 0;
        base::Time read;
        base::Descriptor system_call{};
    };
    std::unordered_map<pid_t, Thread> threads_;
};

}  // namespace fuse
