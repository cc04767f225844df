#include "fuse/kernel/attach.h"

#include <fmt/core.h>
#include <sys/mount.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>

#include "base/log.h"
#include "base/text.h"
#include "fuse/kernel/outer_directory.h"
#include "fuse/kernel/request.h"
#include "fuse/options/failure.h"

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
    if (server.spec.kernel_permissions) wanted |= FUSE_CAP_POSIX_ACL;
    if (!server.spec.local_posix_locks) wanted |= FUSE_CAP_POSIX_LOCKS;
    if (!server.spec.local_flock) wanted |= FUSE_CAP_FLOCK_LOCKS;
    libfuse::want(*connection, wanted);
    connection->max_write = kMaxRequest;
    connection->max_background = 1024;
    connection->congestion_threshold = 768;
    connection->time_gran = 1;
    if (!libfuse::can_expire_entries(*connection)) server.caches.let_names_lapse();
    server.maps_direct_io = connection->proto_minor >= 39;  // Linux 6.6
    server.initialised = true;
    server.channel->changed.notify_all();
}

std::vector<std::string> fusermount_options(const MountSpec& spec) {
    const auto has = [&](unsigned long flag) { return (spec.flags & flag) != 0; };
    std::vector<std::string> options = spec.fuse_options();
    options.insert(options.end(), {"fsname=" + spec.source, has(MS_RDONLY) ? "ro" : "rw",
                                   has(MS_NOSUID) ? "nosuid" : "suid", has(MS_NODEV) ? "nodev" : "dev"});
    if (has(MS_NOEXEC)) options.emplace_back("noexec");
    if (has(MS_NOATIME)) options.emplace_back("noatime");
    return options;
}

fuse_session* new_session(Server& server) {
    const MountSpec& spec = server.spec;
    fuse_lowlevel_ops operations{};
    operations.init = initialise;
    add_name_handlers(operations);
    add_attribute_handlers(operations);
    add_xattr_handlers(operations);
    add_directory_handlers(operations);
    add_file_handlers(operations);
    add_lock_handlers(operations, spec);
    add_outer_handlers(operations);

    char* options = nullptr;
    fuse_opt_add_opt(&options, "subtype=rdma-fuse");
    if (!spec.by_root) {
        for (const std::string& option : fusermount_options(spec))
            fuse_opt_add_opt_escaped(&options, option.c_str());
    }
    fuse_args arguments = FUSE_ARGS_INIT(0, nullptr);
    for (const char* argument : {"rdma-fuse", "-o", static_cast<const char*>(options)})
        fuse_opt_add_arg(&arguments, argument);
    fuse_session* session = fuse_session_new(&arguments, &operations, sizeof operations, &server);
    fuse_opt_free_args(&arguments);
    std::free(options);
    return session;
}

// INIT can only lower the kernel's read-ahead. Only root may raise it, and others get by on the daemon's.
void tune_page_cache(dev_t device) {
    const std::string folder = fmt::format("/sys/class/bdi/{}:{}/", major(device), minor(device));
    std::ofstream(folder + "read_ahead_kb") << kMaxRequest / 1024;
    std::ofstream(folder + "max_ratio") << 20;  // of dirty pages, for shared mappings
}

tl::unexpected<base::Error> libfuse_refused() {
    return base::fail(EPERM,
                      last_complaint.empty() ? "fusermount3 refused" : base::printable(last_complaint));
}

// Starts to take requests, and returns once INIT is answered.
base::Task<base::Result<>> open_channel(Server& server) {
    const MountSpec& spec = server.spec;
    libfuse::prepare(server.session);
    server.caches.lend_root(server.root_id);
    server.notifier.attach(server.session);
    base::Workers* copiers = server.copiers ? &*server.copiers : nullptr;
    server.channel =
        std::make_unique<Channel>(server.session, server.volume.pool(), copiers, spec.copy_threads);
    while (!server.initialised && !server.channel->gone()) co_await server.channel->changed.wait();
    if (!server.initialised) co_return base::fail(EIO, "the kernel ended the FUSE connection while mounting");
    co_return base::Result<>{};
}

base::Task<base::Result<>> attach_as_user(Server& server) {
    if (fuse_session_mount(server.session, server.spec.mountpoint.c_str()) != 0) co_return libfuse_refused();
    server.device = device_at(AT_FDCWD, server.spec.mountpoint);
    co_return co_await open_channel(server);
}

// The mount appears only when it is ready.
base::Task<base::Result<>> attach_as_root(Server& server) {
    const MountSpec& spec = server.spec;
    OuterMount outer(server);
    base::Result<> outcome = co_await outer.mount();
    if (outcome) outcome = co_await open_channel(server);
    if (!outcome) co_return outcome;
    const base::Result<base::Descriptor> inner = co_await outer.take_inner();
    if (!inner) co_return base::fail(inner);
    server.device = device_at(inner->get(), "");
    tune_page_cache(server.device);
    if (spec.kernel_permissions && (spec.flags & MS_RDONLY) == 0)
        co_await server.read_only.start(*inner, spec.mountpoint);
    if (move_mount(inner->get(), "", AT_FDCWD, spec.mountpoint.c_str(), MOVE_MOUNT_F_EMPTY_PATH) < 0)
        co_return base::fail(EPERM, error_text(errno));
    co_return outcome;
}

}  // namespace

dev_t device_at(int directory, const std::string& path) {
    struct statx mount{};
    statx(directory, path.c_str(), AT_STATX_DONT_SYNC | AT_EMPTY_PATH, 0, &mount);
    return makedev(mount.stx_dev_major, mount.stx_dev_minor);
}

base::Task<base::Result<>> attach(Server& server) {
    fuse_set_log_func(note_complaint);
    server.session = new_session(server);
    base::Result<> outcome = libfuse_refused();
    if (server.session != nullptr) {
        const auto attach_as = server.spec.by_root ? attach_as_root : attach_as_user;
        outcome = co_await attach_as(server);
    }
    fuse_set_log_func(nullptr);
    if (outcome) co_return outcome;
    co_return base::fail(outcome.error().code,
                         fmt::format("cannot mount on {}: {}", base::printable(server.spec.mountpoint),
                                     outcome.error().message));
}

void detach(Server& server) {
    const bool gone = server.channel && server.channel->gone();
    server.channel = nullptr;
    if (server.session == nullptr) return;
    // Unmounting goes by path, unless the connection has ended. After a lazy unmount, the path may lead to
    // another mount.
    const MountSpec& spec = server.spec;
    const bool in_place = !gone && device_at(AT_FDCWD, spec.mountpoint) == server.device;
    if (!spec.by_root && (gone || in_place)) fuse_session_unmount(server.session);
    fuse_session_destroy(std::exchange(server.session, nullptr));
    if (spec.by_root && in_place) umount2(spec.mountpoint.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
}

}  // namespace fuse
