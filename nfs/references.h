#pragma once

#include <memory>

#include "base/loop.h"
#include "base/result.h"
#include "nfs/types.h"

namespace nfs {

template <class T = void>
using Outcome = base::Task<base::Result<T>>;

// References are opaque. None may outlive Volume::stop().
class Node;
class OpenFile;
class OpenDirectory;
struct Closer {
    void operator()(OpenFile* file) const;
    void operator()(OpenDirectory* directory) const;
};
using NodeRef = std::shared_ptr<Node>;              // equal if it is the same object on the server
using FileRef = std::unique_ptr<OpenFile, Closer>;  // dropping it closes it in the background
using DirectoryRef = std::unique_ptr<OpenDirectory, Closer>;

// What a name leads to.
struct Entry {
    NodeRef node;                // null if the name is absent
    base::Duration valid_for{};  // how long that may be believed without asking again
    FileRef file;                // only where the operation opens it
};

struct Lookup {
    bool current = false;  // no cache may answer
    // If the server is asked and the name leads to a regular file that the caller may open like this, the
    // same call opens it. Unless `current`, a file that can now be opened without a call is left closed.
    std::optional<OpenMode> open;
};

}  // namespace nfs
