#include "fuse/daemon/unmounting.h"

#include <spawn.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <sys/wait.h>

#include "base/log.h"
#include "base/text.h"
#include "fuse/daemon/remote_daemon.h"
#include "fuse/options/failure.h"

namespace fuse {

using base::printable;

namespace {

// An ordinary user unmounts through fusermount3, which says itself why it fails.
void run_fusermount(const std::string& mountpoint, bool lazy) {
    const std::array<const char*, 5> arguments{"fusermount3", lazy ? "-uz" : "-u", "--", mountpoint.c_str()};
    pid_t child = 0;
    const int error = posix_spawnp(&child, arguments[0], nullptr, nullptr,
                                   const_cast<char* const*>(arguments.data()), environ);
    if (error != 0)
        throw Failure(Exit::system, "cannot run fusermount3: {}; install fuse3", error_text(error));
    int status = 0;
    if (waitpid(child, &status, 0) < 0 || status != 0)
        throw Failure(Exit::failure, "cannot unmount {}", printable(mountpoint));
}

}  // namespace

bool detach(const std::string& mountpoint, UnmountFlags flags) {
    // Forcing aborts the connection even when the mount is busy, so nothing would be gained by keeping it.
    const bool lazy = flags.lazy || flags.force;
    if (geteuid() != 0) {
        run_fusermount(mountpoint, lazy);
        return true;
    }
    if (umount2(mountpoint.c_str(),
                UMOUNT_NOFOLLOW | (flags.force ? MNT_FORCE : 0) | (lazy ? MNT_DETACH : 0)) == 0)
        return true;
    if (errno == EBUSY) return false;
    throw Failure(Exit::failure, "cannot unmount {}: {}", printable(mountpoint), error_text(errno));
}

std::optional<MountEntry> clear_dead_mounts(const std::string& mountpoint) {
    for (;;) {
        auto mount = find_mount(mountpoint);
        if (!mount || RemoteDaemon::find(*mount)) return mount;
        // Only the kernel's word counts: the daemon might be in another network namespace.
        struct statfs ignored{};
        if (statfs(mountpoint.c_str(), &ignored) == 0 || (errno != ENOTCONN && errno != ECONNABORTED))
            return mount;
        detach(mountpoint, {.lazy = true});
        base::log::warning("replacing the dead mount on {}", printable(mountpoint));
    }
}

}  // namespace fuse
