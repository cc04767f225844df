#pragma once

#include "fuse/kernel/server.h"

namespace fuse {

// Mounts the server's file system and answers INIT. detach() undoes it, also after a failure.
base::Task<base::Result<>> attach(Server& server);
// Unmounts, if that is still to do. No request may be in progress.
void detach(Server& server);

// Of whatever is uppermost on a path, which is relative to `directory` and may be empty. It sends no request.
[[nodiscard]] dev_t device_at(int directory, const std::string& path);

}  // namespace fuse
