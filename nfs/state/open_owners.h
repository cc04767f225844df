#pragma once

#include <cstdint>
#include <vector>

namespace nfs {

// Open-owners, each lent to one OPEN at a time. They are used again because a server keeps an owner after its
// last CLOSE, and may search through all of them at each OPEN: FreeBSD keeps them in a list for two minutes.
class OpenOwners {
public:
    // An owner never passes from one user to another, and is never 0.
    [[nodiscard]] uint64_t take(uint32_t uid) {
        if (free_.empty()) free_.push_back(++last_);
        const uint32_t number = free_.back();
        free_.pop_back();
        return uint64_t{uid} << 32 | number;
    }
    // Only once nothing that was sent for the owner can still be executed.
    void put_back(uint64_t owner) { free_.push_back(static_cast<uint32_t>(owner)); }

private:
    std::vector<uint32_t> free_;
    uint32_t last_ = 0;
};

}  // namespace nfs
