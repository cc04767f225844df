#pragma once

#include "nfs/io/calls.h"
#include "nfs/io/lock_table.h"

namespace nfs {

// One READ: on the wire, or arrived and waiting for whoever it was read ahead for.
struct Block : AutoUnlink {
    Block(size_t& budget_used, uint64_t start, uint32_t count)
        : used(budget_used), offset(start), length(count) {}
    ~Block() { used -= charge; }
    [[nodiscard]] uint64_t end() const { return offset + length; }

    size_t& used;
    const Node* cached_for = nullptr;  // while it is in the cache
    uint64_t offset;
    uint32_t length;    // asked for
    size_t charge = 0;  // against the budget; 0 unless it was read ahead
    size_t served = 0;
    base::Time started;
    bool arrived = false;
    bool eof = false;
    base::Result<xprt::Buffer> data;
    base::Condition arrival;
};
using BlockPtr = std::shared_ptr<Block>;

// Sends READs, and keeps what was read ahead. Front ends keep what has been read, so a block is dropped once
// it has been served.
class Blocks final : NodeListener {
public:
    struct Uses {
        xprt::Pool& pool;
        Monitor& monitor;
        Chores& chores;
        Events& events;
        Calls& calls;
        const LockTable& locks;
    };
    // What the cache has at an offset.
    struct Found {
        BlockPtr block;                // that covers it
        uint64_t next = kToEndOfFile;  // where the next one starts
    };

    explicit Blocks(Uses uses);

    // Starts a READ for the caller alone.
    BlockPtr fetch(const FileAccess& file, const Caller& caller, uint64_t offset, uint64_t length);
    // Starts one for whoever comes. No cached block may overlap it.
    void fetch_ahead(const FileAccess& file, const Caller& caller, uint64_t offset, uint64_t length);
    // Keeps the start of a file, which came with its OPEN.
    void keep(Node& node, const ReadResult& read, base::Time sent);

    [[nodiscard]] Found find(const Node& node, uint64_t offset) const;
    [[nodiscard]] bool has_any(const Node& node) const { return cached_.contains(&node); }
    // Gives part of a block that has arrived, and drops the block once all of it has been given.
    xprt::Buffer serve(Block& block, uint64_t offset, size_t size);
    void drop(const Node& node, uint64_t first = 0, uint64_t end = kToEndOfFile);
    void drop(Block& block);

    // Bytes that may still be read ahead.
    [[nodiscard]] size_t room() const;
    [[nodiscard]] unsigned on_wire() const { return on_wire_; }
    // Lets go of all that was read ahead, because the pool has run out.
    void relieve();

private:
    base::Task<> send(BlockPtr block, NodeRef node, IoState state, Caller caller);
    void cache(const Node& node, const BlockPtr& block);
    bool sweep(base::Time now);
    void data_changed(const Node& node, uint64_t first, uint64_t end) override { drop(node, first, end); }
    void node_gone(const Node& node) override { drop(node); }

    Uses use_;
    size_t cached_bytes_ = 0;
    std::unordered_map<const Node*, std::map<uint64_t, BlockPtr>> cached_;  // by offset; disjoint
    AutoList<Block> by_age_;
    unsigned on_wire_ = 0;
    base::Time paused_until_;
};

}  // namespace nfs
