#pragma once

#include "nfs/cache/node.h"

namespace nfs {

class WriteQueue;

// What the server knows of an open file, and what reading and writing need to. It lasts until the file is
// closed, and only the part that is named changes each of its records.
struct FileAccess {
    // Where reads have been going. It is ReadAhead's.
    struct Pattern {
        struct Stream {
            uint64_t next = 0;
            uint64_t length = 0;
            uint64_t ahead = 0;  // read-ahead has been started up to here
        };
        std::vector<Stream> streams;  // most recent first
        uint64_t scattered_bytes = 0;
        uint64_t sweep_offset = 0;
        std::vector<bool> touched;  // the file's blocks that scattered reads have been to
    };
    // The file's pending writes, and how many of their failures this opener has heard of. It is Writer's.
    struct Writes {
        std::shared_ptr<WriteQueue> queue;
        uint64_t seen_by_write = 0;
        uint64_t seen_by_sync = 0;
    };

    [[nodiscard]] bool writable() const { return writes.queue != nullptr; }
    // For an operation on the file: the opener's rights, under the request's tag and, if it has one, its
    // party.
    [[nodiscard]] Caller acting_for(const Caller& request) const {
        return {opener.identity, request.tag, request.party != 0 ? request.party : opener.party,
                request.through};
    }

    NodeRef node;
    Caller opener;
    std::shared_ptr<Open> open;
    Pattern pattern;
    Writes writes;
};

}  // namespace nfs
