#pragma once

#include "nfs/io/blocks.h"
#include "nfs/io/writer.h"

namespace nfs {

// Reads file data, and decides what to read ahead.
class Reader {
public:
    using Data = std::vector<xprt::Buffer>;
    struct Uses {
        const Export& mounted;
        const xprt::Pool& pool;
        Monitor& monitor;
        Blocks& blocks;
        const Writer& writer;
        const LockTable& locks;
    };

    explicit Reader(Uses uses) : use_(uses) {}

    // Short only at the end of the file. It includes this client's writes that the server may not have.
    Outcome<Data> read(FileAccess& file, Caller caller, uint64_t offset, size_t size, bool direct);
    // The whole file, if that has been fetched already. It leaves the cache.
    [[nodiscard]] xprt::Buffer take_whole(const Node& node);

private:
    // One read, and the size that the file had for it.
    struct Span {
        const FileAccess& file;
        const Caller& caller;
        uint64_t offset;
        uint64_t end;
        uint64_t file_size;

        [[nodiscard]] bool ends_with(const Block& block) const;
    };

    [[nodiscard]] std::vector<BlockPtr> cover(const Span& span, bool direct);
    Outcome<Data> gather(const Span& span, std::vector<BlockPtr> blocks);

    // read_ahead.cpp
    void read_ahead(const Span& span, FileAccess::Pattern& pattern);
    void follow_stream(const Span& span, FileAccess::Pattern::Stream& stream);
    void follow_scatter(const Span& span, FileAccess::Pattern& pattern);
    // Starts READs for what is missing of a range, and returns how far the budget let it go.
    uint64_t fill(const Span& span, uint64_t offset, uint64_t end);
    [[nodiscard]] uint32_t block_size() const;

    Uses use_;
    size_t demand_bytes_ = 0;
    base::Condition demand_done_;
};

}  // namespace nfs
