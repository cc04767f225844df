#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "fuse/daemon/unmounting.h"
#include "fuse/options/options.h"

// Commands for a mount that exists. None of them sends it a request, and each throws a Failure.

namespace fuse {

void show_status(const std::string& path, bool json);

enum class StatsFormat { text, json, prometheus, mountstats };
// With an interval, it goes on until the mount does not.
void show_stats(const std::string& path, StatsFormat format,
                std::optional<std::chrono::milliseconds> interval);

// Changes the generic flags. `list` may repeat the mount's other options, but not change them.
void remount(const std::string& path, const std::string& list, Invoker invoker);

// Unless forced or lazy, returns once the daemon has written everything and said goodbye to the server.
void unmount(const std::string& path, UnmountFlags flags);

}  // namespace fuse
