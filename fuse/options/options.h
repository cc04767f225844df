#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "fuse/options/mount_spec.h"
#include "nfs/config.h"

namespace fuse {

constexpr uint16_t kTcpPort = 2049, kRdmaPort = 20049;

// What SERVER:/PATH and -o ask for.
struct Options {
    nfs::Config config;
    MountSpec spec;  // all but the mount point
    bool names_protocol = false;
    bool remount = false;
    bool retry_in_background = false;
    std::optional<std::chrono::minutes> retry;
    base::log::Level log_level = base::log::Level::info;
    std::vector<std::string> warnings;  // about what `sloppy` let pass
};

struct Invoker {
    bool root = false;
    unsigned cpus = 1;
    bool mount_command = false;  // mount(8) runs the program as its helper
    [[nodiscard]] static Invoker current(bool mount_command = false);
};

struct Source {
    std::string server;
    std::string path;  // absolute, with no empty component and no "."
};

// Throws a Failure unless it is of the form SERVER:/PATH or SERVER:PATH.
[[nodiscard]] Source parse_source(std::string_view source);

// Throws a Failure that names the option at fault.
[[nodiscard]] Options parse_options(std::string_view source, const std::string& list,
                                    Invoker invoker = Invoker::current());

// The settings that last as long as the mount, as options that select them again.
[[nodiscard]] std::vector<std::string> lasting_options(const Options& options);

// The part of --help that lists the options.
[[nodiscard]] std::string options_help();

}  // namespace fuse
