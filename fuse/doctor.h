#pragma once

#include "fuse/failure.h"
#include "fuse/options.h"

namespace fuse {

// Prints a line for each step that a mount needs, up to the first that fails.
[[nodiscard]] Exit doctor(const Options& options);

}  // namespace fuse
