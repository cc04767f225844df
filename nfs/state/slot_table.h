#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>

namespace nfs {

// A session's fore-channel slots (RFC 8881, section 2.10.6.1). The lowest free one is used first.
class SlotTable {
public:
    static constexpr uint32_t kMaxSlots = 64;

    explicit SlotTable(uint32_t granted)
        : size_(std::min(granted, kMaxSlots)), allowed_(size_), usable_(size_) {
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
    void advance(uint32_t slot) {
        ++sequences_[slot];
        if (slot < allowed_) retired_ &= ~(uint64_t{1} << slot);
    }
    // A server may have kept the sequence id of a slot that it retired and has now given back, or not. If it
    // rejects the old one, this starts the slot afresh. False if the slot was never retired.
    bool restart(uint32_t slot) {
        return (retired_ >> slot & 1) != 0 && std::exchange(sequences_[slot], 1) != 1;
    }

    // The sa_highest_slotid of a request in `slot`.
    [[nodiscard]] uint32_t highest(uint32_t slot) const {
        return std::max(slot, std::min<uint32_t>(std::bit_width(busy_ | 1), allowed_) - 1);
    }
    [[nodiscard]] uint32_t size() const { return size_; }
    // The highest slot that the server accepts, and the highest that it would like to see.
    void set_limits(uint32_t enforced, uint32_t target) {
        allowed_ = std::min(enforced, size_ - 1) + 1;
        usable_ = std::min(target, allowed_ - 1) + 1;
        if (allowed_ < kMaxSlots) retired_ |= ~uint64_t{0} << allowed_;
    }
    // The server has refused `slot`, which is not the first, and so all above it.
    void retire_from(uint32_t slot) { set_limits(std::min(slot, allowed_) - 1, usable_ - 1); }

private:
    [[nodiscard]] uint32_t lowest_free() const { return std::countr_one(busy_); }

    uint32_t size_;
    uint32_t allowed_;
    uint32_t usable_;
    uint64_t busy_ = 0;
    uint64_t retired_ = 0;  // at some time since their last use
    std::array<uint32_t, kMaxSlots> sequences_{};
};

}  // namespace nfs
