#pragma once

#include "nfs/config.h"
#include "nfs/report.h"

namespace nfs {

// Does all that a mount does on the server, finds the export, and says goodbye. It fails with the
// transport's errors, EPROTONOSUPPORT (NFS version), ENOENT or ENOTDIR (no such export) or EACCES.
base::Task<base::Result<Report>> probe(const Config& config);

}  // namespace nfs
