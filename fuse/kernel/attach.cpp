#include "fuse/kernel/attach.h"

#include <fmt/core.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "base/log.h"
#include "base/text.h"
#include "fuse/kernel/request.h"

namespace fuse {

namespace {

constexpr unsigned kMaxRequest = 1 << 20;

std::string last_complaint;  // of libfuse's, while mounting

void note_complaint(fuse_log_level /*level*/, const char* format, va_list arguments) {
    std::array<char, 512> text{};
    std::vsnprintf(text.data(), text.size(), format, arguments);
    last_complaint = text.data();
    if (last_complaint.ends_with('\n')) last_complaint.pop_back();
}

void initialise(void* data, fuse_conn_info* connection) {
    auto& server = *static_cast<Server*>(data);
    unsigned wanted = FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_DONT_MASK | FUSE_CAP_READDIRPLUS |
                      FUSE_CAP_CACHE_SYMLINKS;
    // Without an attribute cache, the kernel must ask before each read whether its pages are good.
    wanted |= server.volume.config().acregmax.count() == 0 ? FUSE_CAP_AUTO_INVAL_DATA
                                                           : FUSE_CAP_EXPLICIT_INVAL_DATA;
    if (server.shows_posix_acls()) wanted |= FUSE_CAP_POSIX_ACL;
    if (!server.spec.local_posix_locks) wanted |= FUSE_CAP_POSIX_LOCKS;
    if (!server.spec.local_flock) wanted |= FUSE_CAP_FLOCK_LOCKS;
    libfuse::want(*connection, wanted);
    connection->max_write = kMaxRequest;
    connection->max_background = 1024;
    connection->congestion_threshold = 768;
    connection->time_gran = 1;
    if (!libfuse::can_expire_entries(*connection)) server.caches.let_names_lapse();
    server.initialised = true;
    server.channel->changed.notify_all();
}

fuse_session* new_session(Server& server) {
    const MountSpec& spec = server.spec;
    fuse_lowlevel_ops operations{};
    operations.init = initialise;
    add_name_handlers(operations);
    add_attribute_handlers(operations);
    add_directory_handlers(operations);
    add_file_handlers(operations);
    add_lock_handlers(operations, spec);

    char* options = nullptr;
    fuse_opt_add_opt(&options, "subtype=rdma-fuse");
    fuse_opt_add_opt_escaped(&options, ("fsname=" + spec.source).c_str());
    if (spec.shared) fuse_opt_add_opt(&options, "allow_other");
    if (spec.kernel_permissions) fuse_opt_add_opt(&options, "default_permissions");
    for (const std::string& option : spec.kernel_options) fuse_opt_add_opt_escaped(&options, option.c_str());
    fuse_args arguments = FUSE_ARGS_INIT(0, nullptr);
    for (const char* argument : {"rdma-fuse", "-o", static_cast<const char*>(options)})
        fuse_opt_add_arg(&arguments, argument);
    fuse_session* session = fuse_session_new(&arguments, &operations, sizeof operations, &server);
    fuse_opt_free_args(&arguments);
    std::free(options);
    return session;
}

// Of whatever is uppermost on the mount point. It sends no request.
dev_t device_at(const std::string& mountpoint) {
    struct statx mount {};
    statx(AT_FDCWD, mountpoint.c_str(), AT_STATX_DONT_SYNC, 0, &mount);
    return makedev(mount.stx_dev_major, mount.stx_dev_minor);
}

// INIT can only lower the kernel's read-ahead. Only root may raise it, and others get by on the daemon's.
void tune_page_cache(dev_t device) {
    const std::string folder = fmt::format("/sys/class/bdi/{}:{}/", major(device), minor(device));
    std::ofstream(folder + "read_ahead_kb") << kMaxRequest / 1024;
    std::ofstream(folder + "max_ratio") << 20;  // of dirty pages, for shared mappings
}

}  // namespace

base::Task<base::Result<>> attach(Server& server) {
    const MountSpec& spec = server.spec;
    fuse_set_log_func(note_complaint);
    server.session = new_session(server);
    const bool mounted =
        server.session != nullptr && fuse_session_mount(server.session, spec.mountpoint.c_str()) == 0;
    fuse_set_log_func(nullptr);
    if (!mounted) {
        const std::string why =
            last_complaint.empty() ? "fusermount3 refused" : base::printable(last_complaint);
        co_return base::fail(EPERM,
                             fmt::format("cannot mount on {}: {}", base::printable(spec.mountpoint), why));
    }
    server.device = device_at(spec.mountpoint);
    libfuse::prepare(server.session);

    server.caches.lend_root();
    server.notifier.attach(server.session);
    base::Workers* copiers = server.copiers ? &*server.copiers : nullptr;
    server.channel =
        std::make_unique<Channel>(server.session, server.volume.pool(), copiers, spec.copy_threads);
    while (!server.initialised && !server.channel->gone()) co_await server.channel->changed.wait();
    if (!server.initialised) co_return base::fail(EIO, "the kernel ended the FUSE connection while mounting");
    tune_page_cache(server.device);
    co_return base::Result<>{};
}

void detach(Server& server) {
    const bool gone = server.channel && server.channel->gone();
    server.channel = nullptr;
    if (server.session == nullptr) return;
    // libfuse unmounts by path unless the connection has ended. After a lazy unmount, the path may lead to
    // another mount.
    if (gone || device_at(server.spec.mountpoint) == server.device) fuse_session_unmount(server.session);
    fuse_session_destroy(std::exchange(server.session, nullptr));
}

}  // namespace fuse
