#pragma once

#include "xprt/connection.h"
#include "xprt/watched.h"

namespace xprt::tcp {

// A connected, non-blocking socket that notices a dead peer within seconds.
base::Task<base::Result<std::unique_ptr<Watched>>> open_socket(const ConnectOptions& options);

}  // namespace xprt::tcp
