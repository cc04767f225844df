#pragma once

#include <optional>
#include <string_view>

#include "nfs/types.h"

namespace fuse {

[[nodiscard]] nfs::OpenMode mode_of(int open_flags);

// What the system call behind a request may go on to do. The default rules nothing out, and is always right.
struct Intent {
    // What the kernel may check it for, in bits of nfs::rights.
    struct Needs {
        uint32_t of_directories = nfs::rights::kAll;
        uint32_t of_others = nfs::rights::kAll;

        bool operator==(const Needs&) const = default;
    };

    bool may_create = true;
    bool may_open = true;
    std::optional<nfs::OpenMode> mode;  // of its open, where that is known
    Needs needs;
    bool may_keep = true;              // a reference to what it finds, without asking anything more about it
    bool may_report = true;            // the attributes that it fetches, as a stat does
    bool reads_xattr = false;          // it is known to be a getxattr
    bool may_lock_description = true;  // with a flock or an OFD lock
    std::optional<uint32_t> new_mode;  // of a chmod

    bool operator==(const Intent&) const = default;
};

// From the text of /proc/TID/syscall.
[[nodiscard]] Intent intent_of(std::string_view system_call);

}  // namespace fuse
