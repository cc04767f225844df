#pragma once

#include <string>

#include "fuse/daemon/snapshot.h"

// What `status` and `stats` print.

namespace fuse {

[[nodiscard]] std::string status_view(const Json& snapshot);
// Totals since the mount was made.
[[nodiscard]] std::string stats_view(const Json& snapshot);
// What happened in the `seconds` between two snapshots.
[[nodiscard]] std::string interval_view(const Json& before, const Json& after, double seconds);

// Prometheus's text exposition format.
[[nodiscard]] std::string prometheus_view(const Json& snapshot);
// The format of /proc/self/mountstats.
[[nodiscard]] std::string mountstats_view(const Json& snapshot);

}  // namespace fuse
