#pragma once

#include "nfs/ops/metadata.h"
#include "nfs/ops/tree.h"

namespace nfs {

// open(2) with O_CREAT: makes a file, or opens the one that is there.
class Creator {
public:
    struct Uses {
        Tree& tree;
        Lookups& lookups;
        Opener& opener;
        Metadata& metadata;
    };

    explicit Creator(Uses uses) : use_(uses) {}

    Outcome<Entry> create(Node& directory, std::string_view name, const Caller& caller,
                          const Creation& creation);

private:
    Outcome<> open_existing(Entry& entry, const Caller& caller, const Creation& creation);

    Uses use_;
};

}  // namespace nfs
