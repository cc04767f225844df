#pragma once

#include "xprt/connection.h"
#include "xprt/watched.h"

namespace xprt::tcp {

// A connected, non-blocking socket that notices a dead peer within seconds.
base::Task<base::Result<std::unique_ptr<Watched>>> open_socket(const ConnectOptions& options);

// True if the peer owes an acknowledgement, of data or of a probe, and has sent none for `interval`.
[[nodiscard]] bool is_unanswered(int fd, base::Duration interval);

}  // namespace xprt::tcp
