#pragma once

// libfuse's low-level API, and all that differs between its versions from 3.14 on.

#define FUSE_USE_VERSION 314
#include <fuse_lowlevel.h>

#include <string>

namespace fuse::libfuse {

// After mounting, and before the first request.
void prepare(fuse_session* session);

// In the handler of INIT. Asks for the FUSE_CAP flags in `wanted`, and for three that 3.14 cannot ask for:
// PARALLEL_DIROPS, HANDLE_KILLPRIV_V2 and DIRECT_IO_ALLOW_MMAP. None of libfuse's defaults remains.
void want(fuse_conn_info& connection, unsigned wanted);

// Like fuse_reply_open. Writes that pass the page cache by may run in parallel.
int reply_open(fuse_req_t request, const fuse_file_info& info);

// Linux can from 6.2. An older kernel would drop the entry instead, and libfuse 3.14 does not prevent that.
[[nodiscard]] bool can_expire_entries(const fuse_conn_info& connection);
void expire_entry(fuse_session* session, fuse_ino_t parent, const std::string& name);

}  // namespace fuse::libfuse
