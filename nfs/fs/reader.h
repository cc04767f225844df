#pragma once

#include "nfs/fs/node.h"

namespace nfs {

class FileSystem;
class Reader;

// One READ: on the wire, or arrived and waiting for whoever it was read ahead for.
struct Block : Hook<ByAge> {
    Block(Reader& owner, uint64_t start, uint32_t count) : reader(owner), offset(start), length(count) {}
    ~Block();

    Reader& reader;
    File* file = nullptr;  // while it is in that file's cache
    uint64_t offset;
    uint32_t length;    // asked for
    size_t charge = 0;  // against the cache's budget
    size_t served = 0;
    base::Time started;
    bool arrived = false;
    bool eof = false;
    base::Result<xprt::Buffer> data;
    base::Condition arrival;
};

// Reads file data, and reads ahead. The kernel keeps what has been read, so a block is dropped once it
// has been served.
class Reader {
public:
    using Data = std::vector<xprt::Buffer>;

    explicit Reader(FileSystem& fs) : fs_(fs) {}

    // Short only at the end of the file. It includes this client's writes that the server may not have.
    base::Task<base::Result<Data>> read(Handle& handle, uint64_t offset, size_t size, bool direct);

    // Keeps the start of a file, which came with its OPEN.
    void keep(File& file, const xprt::Buffer& data, bool eof);
    // The whole file, if that is what keep() was given. It leaves the cache.
    [[nodiscard]] static xprt::Buffer take_whole(File& file);
    static void drop(File& file, uint64_t offset = 0, uint64_t end = UINT64_MAX);

    // Bytes that may still be read ahead.
    [[nodiscard]] size_t room() const;
    // Lets go of all that was read ahead, because the pool has run out.
    void relieve();
    // Drops blocks from before a time. True if any are left.
    bool sweep(base::Time started_before);

private:
    friend struct Block;
    using BlockPtr = std::shared_ptr<Block>;

    [[nodiscard]] std::vector<BlockPtr> cover(Handle& handle, uint64_t offset, uint64_t end, bool direct);
    base::Task<base::Result<Data>> gather(Handle& handle, std::vector<BlockPtr> blocks, uint64_t offset,
                                          uint64_t end);
    BlockPtr start(Handle& handle, uint64_t offset, uint64_t length);
    base::Task<> fetch(BlockPtr block, NodePtr node, std::shared_ptr<Open> open, std::shared_ptr<Lock> lock,
                       Credentials credentials);
    void cache(File& file, const BlockPtr& block);
    static void uncache(Block& block);

    // read_ahead.cpp
    void read_ahead(Handle& handle, uint64_t offset, uint64_t end);
    void follow_stream(Handle& handle, Handle::Stream& stream);
    void follow_scatter(Handle& handle, uint64_t offset, uint64_t end);
    // Starts READs for what is missing of a range, and returns how far the budget let it go.
    uint64_t fill(Handle& handle, uint64_t offset, uint64_t end);
    [[nodiscard]] uint32_t block_size() const;

    FileSystem& fs_;
    List<Block, ByAge> by_age_;
    size_t cached_bytes_ = 0;
    size_t demand_bytes_ = 0;
    unsigned reads_on_wire_ = 0;
    base::Condition demand_done_;
    base::Time paused_until_;
};

}  // namespace nfs
