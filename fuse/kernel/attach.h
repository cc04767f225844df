#pragma once

#include "fuse/kernel/server.h"

namespace fuse {

// Mounts the server's file system and answers INIT. detach() undoes it, also after a failure.
base::Task<base::Result<>> attach(Server& server);
// Unmounts, if that is still to do. No request may be in progress.
void detach(Server& server);

}  // namespace fuse
