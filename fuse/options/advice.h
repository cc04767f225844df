#pragma once

#include "base/result.h"
#include "fuse/options/options.h"

namespace fuse {

// Describes a failure to reach the server. The kernel's client defaults to TCP, so where the options may be
// meant for that, the remedy is to say so in them.
[[nodiscard]] std::string advise(const Options& options, const base::Error& error);

}  // namespace fuse
