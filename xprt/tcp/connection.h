#pragma once

#include "xprt/connection.h"

namespace xprt::tcp {

base::Task<base::Result<std::shared_ptr<Connection>>> connect(ConnectOptions options, Pool& pool);

}  // namespace xprt::tcp
