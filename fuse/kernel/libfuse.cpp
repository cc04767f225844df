#include "fuse/kernel/libfuse.h"

#include <linux/fuse.h>
#include <unistd.h>

#include <utility>

namespace fuse::libfuse {

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)

void prepare(fuse_session* /*session*/) {}

void want(fuse_conn_info& connection, unsigned wanted) {
    const uint64_t all =
        wanted | FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_HANDLE_KILLPRIV_V2 | FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
    // Only `want_ext` may differ from the defaults, so `want` is left to libfuse.
    fuse_unset_feature_flag(&connection, UINT64_MAX);
    fuse_set_feature_flag(&connection, all & connection.capable_ext);
}

int reply_open(fuse_req_t request, const fuse_file_info& info) {
    fuse_file_info reply = info;
    reply.parallel_direct_writes = info.direct_io;
    return fuse_reply_open(request, &reply);
}

#else

namespace {

constexpr uint32_t kDirectIoAllowMmap = 1 << 4;     // of flags2; Linux 6.6
constexpr uint32_t kParallelDirectWrites = 1 << 6;  // Linux 6.2

thread_local bool answering_init = false;  // libfuse replies as soon as the handler returns

// A kernel ignores the flags that it does not know.
ssize_t write_reply(int fd, iovec* pieces, int count, void* /*data*/) {
    if (std::exchange(answering_init, false) && count == 2 && pieces[1].iov_len >= sizeof(fuse_init_out)) {
        auto& reply = *static_cast<fuse_init_out*>(pieces[1].iov_base);
        reply.flags |= FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2 | FUSE_INIT_EXT;
        reply.flags2 |= kDirectIoAllowMmap;
    }
    return writev(fd, pieces, count);
}

}  // namespace

void prepare(fuse_session* session) {
    fuse_custom_io io{};
    io.writev = write_reply;
    io.read = [](int fd, void* buffer, size_t size, void*) { return read(fd, buffer, size); };
    fuse_session_custom_io(session, &io, fuse_session_fd(session));
}

void want(fuse_conn_info& connection, unsigned wanted) {
    connection.want = wanted & connection.capable;
    answering_init = true;
}

int reply_open(fuse_req_t request, const fuse_file_info& info) {
    fuse_open_out reply{info.fh, info.keep_cache != 0 ? FOPEN_KEEP_CACHE : 0U};
    if (info.direct_io != 0) reply.open_flags |= FOPEN_DIRECT_IO | kParallelDirectWrites;
    return fuse_reply_buf(request, reinterpret_cast<const char*>(&reply), sizeof reply);
}

#endif

bool can_expire_entries(const fuse_conn_info& connection) {
    return (connection.capable & FUSE_CAP_EXPIRE_ONLY) != 0;
}

void expire_entry(fuse_session* session, fuse_ino_t parent, const std::string& name) {
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 16)
    fuse_lowlevel_notify_expire_entry(session, parent, name.c_str(), name.size());
#else
    fuse_lowlevel_notify_expire_entry(session, parent, name.c_str(), name.size(), FUSE_LL_EXPIRE_ONLY);
#endif
}

}  // namespace fuse::libfuse
