#pragma once

#include <deque>

#include "nfs/cache/node.h"

// The records of write-behind. Only Writer sees them.

namespace nfs {

// Written bytes that are not yet known to be on the server's stable storage.
struct Extent {
    enum class Stage { filling, queued, unstable, done };

    uint64_t serial = 0;
    uint64_t offset = 0;
    size_t size = 0;
    xprt::Buffer buffer;  // `size` bytes, then room for more while it is filling
    size_t charge = 0;    // the pool memory that it keeps
    Stage stage = Stage::filling;
    Stability stability = Stability::unstable;
    bool appended = false;  // the server must have everything before it first
    bool awaited = false;   // its writer hears of a failure directly
    base::Result<> outcome;
    Verifier verifier{};
    uint64_t epoch = 0;  // in which it was written
    base::Time created;
    IoState state;
    Caller writer;

    [[nodiscard]] uint64_t end() const { return offset + size; }
    [[nodiscard]] bool written() const { return stage >= Stage::unstable; }
};
using ExtentPtr = std::shared_ptr<Extent>;

// One file's extents. The file's writers and the tasks that send for them share it. It is listed while it has
// extents that nothing is moving along yet.
class WriteQueue : public AutoUnlink, public std::enable_shared_from_this<WriteQueue> {
public:
    using Table = std::unordered_map<const Node*, WriteQueue*>;

    WriteQueue(Table& table, NodeRef of) : node(std::move(of)), table_(table) { table_[node.get()] = this; }
    ~WriteQueue() { table_.erase(node.get()); }

    const NodeRef node;
    std::deque<ExtentPtr> extents;  // in the order written; they leave from the front
    uint64_t last_serial = 0;
    uint64_t commit_wanted = 0;  // up to this serial
    size_t unwritten = 0;        // extents
    size_t unwritten_bytes = 0;
    size_t unstable_bytes = 0;
    unsigned on_wire = 0;
    bool checking = false;  // the first WRITE of a burst is on the wire
    bool committing = false;
    bool rewriting = false;
    uint64_t failures = 0;
    base::Error failure;  // the latest
    base::Condition progress;

private:
    Table& table_;
};

}  // namespace nfs
