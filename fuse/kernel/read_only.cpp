#include "fuse/kernel/read_only.h"

#include <fcntl.h>
#include <sys/mount.h>

#include "base/log.h"
#include "base/text.h"
#include "fuse/kernel/attach.h"

namespace fuse {

namespace {

// Sets "ro" or "rw" on the file system, and so for its bind mounts and in other namespaces too.
bool reconfigure(const base::Descriptor& mount, const char* flag) {
    const base::Descriptor context(fspick(mount.get(), "", FSPICK_EMPTY_PATH | FSPICK_CLOEXEC));
    return context && fsconfig(context.get(), FSCONFIG_SET_FLAG, flag, nullptr, 0) == 0 &&
           fsconfig(context.get(), FSCONFIG_CMD_RECONFIGURE, nullptr, nullptr, 0) == 0;
}

}  // namespace

base::Task<> ReadOnly::start(const base::Descriptor& mount, const std::string& mountpoint) {
    const bool read_only = co_await volume_.is_read_only(volume_.root());
    if (!read_only || !reconfigure(mount, "ro")) co_return;
    mountpoint_ = mountpoint;
    device_ = device_at(mount.get(), "");
    in_force_ = true;
    thread_.emplace(1);
    check_root_later();
}

base::Task<> ReadOnly::stop() {
    in_force_ = false;
    timer_.cancel();
    co_await tasks_.join();
}

bool ReadOnly::must_check(const nfs::Node& node) const {
    return in_force_ && !caches_.holds(node) && volume_.describe(node).stat.type == nfs::FileType::directory;
}

base::Task<> ReadOnly::check(nfs::NodeRef directory) {
    const bool read_only = co_await volume_.is_read_only(directory);
    if (read_only || !in_force_) co_return;
    bool writable = false;
    const std::function<void()> work = [&] { writable = make_writable(); };
    co_await thread_->run(work);
    if (writable) {
        in_force_ = false;
    } else {
        base::log::warning("the export can be written, but its mount is no longer on {}; remount it with rw",
                           base::printable(mountpoint_));
    }
}

// A write that the kernel refuses is never seen here, so only asking shows that the export has changed.
void ReadOnly::check_root_later() {
    using namespace std::chrono_literals;
    timer_.start(std::clamp<std::chrono::seconds>(volume_.config().acdirmin, 1s, 30s), [this] {
        if (!in_force_) return;
        if (tasks_.running() == 0) tasks_.spawn(check(volume_.root()));
        check_root_later();
    });
}

// By path, since a descriptor that was kept would make the mount busy.
bool ReadOnly::make_writable() const {
    const base::Descriptor mount(open(mountpoint_.c_str(), O_PATH | O_CLOEXEC));
    return mount && device_at(mount.get(), "") == device_ && reconfigure(mount, "rw");
}

}  // namespace fuse
