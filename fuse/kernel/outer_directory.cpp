#include "fuse/kernel/outer_directory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/mount.h>

#include "fuse/kernel/request.h"
#include "fuse/options/failure.h"

namespace fuse {

namespace {

// Where the outer directory goes: a mount point even in a chroot, so its propagation can be turned off.
constexpr const char* kStage = "/proc";

fuse_lowlevel_ops inner_handlers;

bool is_being_attached(fuse_req_t request, fuse_ino_t id) {
    const Server& server = server_of(request);
    return id < server.root_id && server.device == 0;
}

void get_outer_attributes(fuse_req_t request, fuse_ino_t id, fuse_file_info* info) {
    if (!is_being_attached(request, id)) return inner_handlers.getattr(request, id, info);
    struct stat attributes{};
    attributes.st_mode = S_IFDIR | S_IXUSR;
    attributes.st_nlink = 3;  // a file system with a removed inode in use cannot be made read-only
    fuse_reply_attr(request, &attributes, 0);
}

// The kernel never asks again about the name of a mount's root.
void look_up_inner(fuse_req_t request, fuse_ino_t parent, const char* text) {
    if (!is_being_attached(request, parent)) return inner_handlers.lookup(request, parent, text);
    Server& server = server_of(request);
    const nfs::Node& root = *server.volume.root();
    fuse_entry_param entry{};
    entry.ino = server.root_id;
    entry.attr = server.caches.lend_attributes(root, server.volume.describe(root));
    entry.entry_timeout = INT32_MAX;
    fuse_reply_entry(request, &entry);
}

std::string mount_data(const MountSpec& spec, int device) {
    std::vector<std::string> data = spec.fuse_options();
    data.push_back(fmt::format("fd={},rootmode={:o},user_id=0,group_id={}", device, S_IFDIR, getgid()));
    return fmt::to_string(fmt::join(data, ","));
}

tl::unexpected<base::Error> refused(std::string_view step) {
    const int error = errno;
    return base::fail(EPERM, fmt::format("{}: {}", step, error_text(error)));
}

}  // namespace

void add_outer_handlers(fuse_lowlevel_ops& operations) {
    inner_handlers = operations;
    operations.getattr = get_outer_attributes;
    operations.lookup = look_up_inner;
}

base::Task<base::Result<>> OuterMount::mount() {
    const int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    if (device < 0) co_return refused("/dev/fuse");
    // libfuse takes a descriptor over, and leaves mounting to us.
    fuse_session_mount(server_.session, fmt::format("/dev/fd/{}", device).c_str());

    const MountSpec& spec = server_.spec;
    const std::string data = mount_data(spec, device);
    base::Result<> outcome;
    const std::function<void()> work = [&] {
        if (unshare(CLONE_NEWNS) < 0 || ::mount(nullptr, kStage, nullptr, MS_PRIVATE, nullptr) < 0 ||
            ::mount(spec.source.c_str(), kStage, "fuse.rdma-fuse", spec.flags, data.c_str()) < 0)
            outcome = refused("the kernel refused");
    };
    co_await thread_.run(work);
    co_return outcome;
}

base::Task<base::Result<base::Descriptor>> OuterMount::take_inner() {
    const std::string path = fmt::format("{}{}", kStage, kInnerDirectory);
    base::Result<base::Descriptor> inner;
    const std::function<void()> work = [&] {
        inner = base::Descriptor(open_tree(AT_FDCWD, path.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
        if (!*inner) inner = refused("open_tree");
        umount2(kStage, MNT_DETACH);
    };
    co_await thread_.run(work);
    co_return std::move(inner);
}

}  // namespace fuse
