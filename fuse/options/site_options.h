#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "fuse/options/options.h"

namespace fuse {

constexpr const char* kSiteFile = "/etc/nfsmount.conf";

// What nfsmount.conf(5) and the files in its .d folder add to a mount, as a list in which the last wins.
[[nodiscard]] std::string site_options(std::string_view server, std::string_view mountpoint,
                                       const std::filesystem::path& file = kSiteFile);

// parse_options, for a list that overrides those.
[[nodiscard]] Options parse_over_site_options(std::string_view source, std::string_view mountpoint,
                                              const std::string& list, Invoker invoker);

}  // namespace fuse
