#pragma once

#include <map>
#include <span>

#include "fuse/options/options.h"

namespace fuse {

// Options while they are being read. What depends on several of them is settled at the end.
struct Draft : Options {
    std::optional<uint32_t> minorversion;
    std::optional<bool> kernel_permissions;
    unsigned long flags_given = 0;                // either way
    std::map<std::string, std::string> contexts;  // SELinux labels, by option
    bool attribute_cache = true;
    bool wait_for_writes = false;
    bool sloppy = false;
};

// One option as it was given.
struct Setting {
    std::string_view name;
    std::string_view value;
    bool on = true;  // false for the "no" form
};

struct Option {
    // Forms joined by spaces, each `name`, `[no]name` or `name=VALUE`. The last that is given wins.
    std::string_view forms;
    std::string_view help;
    // Throws a Failure with the reason if the setting is refused. Null for a harmless option.
    void (*apply)(Draft&, const Setting&) = nullptr;
};

// Every option. It drives parsing and --help, and a test holds the man page to it.
[[nodiscard]] std::span<const Option> option_table();

}  // namespace fuse
