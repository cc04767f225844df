#pragma once

#include <functional>

#include "xprt/rpc.h"

// Record marking (RFC 5531, section 11).

namespace xprt::tcp {

constexpr uint32_t kLastFragment = 0x80000000;

// Reassembles records from a byte stream. It does no I/O: its user reads into spaces() and says how much
// came. Small records pass through a staging area, many to a read. Of a large one only the start does.
class RecordReader {
public:
    static constexpr size_t kStagingSize = 16384;

    // `memory_for` may supply memory for a record that starts with `prefix` and has at most `size` bytes.
    // Where it gives too little, the record goes on the heap.
    using MemoryFor = std::function<Buffer(const rpc::Prefix& prefix, size_t size)>;
    RecordReader(size_t max_record, MemoryFor memory_for)
        : max_record_(max_record), memory_for_(std::move(memory_for)) {}

    // Where the next bytes belong, in order. Valid once next() has found no record.
    [[nodiscard]] std::array<std::span<uint8_t>, 2> spaces();
    void filled(size_t size);
    // The next whole record, if there is one. Fails if a record is too large.
    [[nodiscard]] base::Result<std::optional<Buffer>> next();

private:
    [[nodiscard]] Bytes staged() const { return {staging_.data() + begin_, end_ - begin_}; }
    [[nodiscard]] base::Result<bool> start_fragment();

    size_t max_record_;
    MemoryFor memory_for_;
    std::vector<uint8_t> staging_ = std::vector<uint8_t>(kStagingSize);
    size_t begin_ = 0;
    size_t end_ = 0;
    Buffer record_;
    size_t size_ = 0;     // of the record so far
    size_t missing_ = 0;  // from the present fragment
    bool last_ = false;
};

}  // namespace xprt::tcp
