#pragma once

#include "xprt/connection.h"

namespace xprt::rdma {

base::Task<base::Result<std::shared_ptr<Connection>>> connect(ConnectOptions options, Pool& pool);

}  // namespace xprt::rdma
