#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace nfs {

// A session's fore-channel slots (RFC 8881, section 2.10.6.1). The lowest free one is used first.
class SlotTable {
public:
    static constexpr uint32_t kMaxSlots = 64;

    explicit SlotTable(uint32_t granted) : size_(std::min(granted, kMaxSlots)), usable_(size_) {
        sequences_.fill(1);
    }

    // Bulk calls leave a quarter of the slots to small ones. A call that fetches may wait in its slot for
    // memory, so those leave one more, for the WRITEs that free it.
    enum class Use { small, sending, fetching };
    [[nodiscard]] bool available(Use use) const {
        auto limit = static_cast<int>(usable_ - usable_ / 4);
        if (use == Use::fetching && limit > 1) --limit;
        return lowest_free() < usable_ && (use == Use::small || std::popcount(busy_) < limit);
    }
    uint32_t acquire() {
        const uint32_t slot = lowest_free();
        busy_ |= uint64_t{1} << slot;
        return slot;
    }
    void release(uint32_t slot) { busy_ &= ~(uint64_t{1} << slot); }

    // The sequence id of the slot's present or next request.
    [[nodiscard]] uint32_t sequence(uint32_t slot) const { return sequences_[slot]; }
    void advance(uint32_t slot) { ++sequences_[slot]; }

    [[nodiscard]] uint32_t highest_busy() const { return std::bit_width(busy_ | 1) - 1; }
    [[nodiscard]] uint32_t size() const { return size_; }
    void set_target(uint32_t highest_slot) { usable_ = std::min(highest_slot, size_ - 1) + 1; }

private:
    [[nodiscard]] uint32_t lowest_free() const { return std::countr_one(busy_); }

    uint32_t size_;
    uint32_t usable_;
    uint64_t busy_ = 0;
    std::array<uint32_t, kMaxSlots> sequences_{};
};

}  // namespace nfs
