#pragma once

#include "xprt/connection.h"
#include "xprt/descriptor.h"

namespace xprt::tcp {

// A connected, non-blocking socket that notices a dead peer within seconds.
base::Task<base::Result<std::unique_ptr<Descriptor>>> open_socket(const ConnectOptions& options);

}  // namespace xprt::tcp
