#pragma once

#include "fuse/options/failure.h"
#include "fuse/options/options.h"

namespace fuse {

// Prints a line for each step that a mount needs, up to the first that fails.
[[nodiscard]] Exit doctor(const Options& options);

}  // namespace fuse
