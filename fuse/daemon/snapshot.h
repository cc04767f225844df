#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "fuse/options/options.h"
#include "nfs/report.h"

// A snapshot is all that a daemon tells about itself, as one JSON object with the field names of
// nfs/report.h. Every view is made from it. Its strings have been through base::printable.

namespace fuse {

using Json = nlohmann::json;

struct CounterField {
    const char* name;
    uint64_t nfs::Counters::* member;
    const char* help;
};

struct GaugeField {
    const char* name;
    uint64_t nfs::Report::* member;
    const char* help;
};

[[nodiscard]] std::span<const CounterField> counter_fields();
[[nodiscard]] std::span<const GaugeField> gauge_fields();

// `attached` is false once the file system has been unmounted.
[[nodiscard]] std::string take_snapshot(const Options& options, const nfs::Report& report, bool attached);

}  // namespace fuse
