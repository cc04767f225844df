#include "nfs/state/held_state.h"

namespace nfs {

void LockRanges::set(const LockRange& range) {
    LockRange merged = range;
    auto next = ranges_.lower_bound(range.first);
    if (next != ranges_.begin()) --next;
    while (next != ranges_.end() && (next->first <= range.last || next->first - 1 == range.last)) {
        const LockRange old = next->second;
        const bool apart = old.last < range.first || old.first > range.last;
        const bool adjacent = old.last + 1 == range.first || old.first > range.last;
        if (apart && !(adjacent && old.type == range.type)) {
            ++next;
            continue;
        }
        next = ranges_.erase(next);
        if (old.type == range.type) {
            merged.first = std::min(merged.first, old.first);
            merged.last = std::max(merged.last, old.last);
            continue;
        }
        if (old.first < range.first) ranges_[old.first] = {old.type, old.first, range.first - 1};
        if (old.last > range.last) ranges_[range.last + 1] = {old.type, range.last + 1, old.last};
    }
    if (range.type != LockType::none) ranges_[merged.first] = merged;
}

bool LockRanges::overlaps(const LockRange& range) const {
    const auto after = ranges_.upper_bound(range.last);
    return after != ranges_.begin() && std::prev(after)->second.last >= range.first;
}

bool LockRanges::is_yielded_by(const LockRange& range) const {
    if (range.type != LockType::read) return range.type == LockType::none;
    const auto after = ranges_.upper_bound(range.first);
    return after != ranges_.begin() && std::prev(after)->second.last >= range.last;
}

std::vector<LockRange> LockRanges::list() const {
    std::vector<LockRange> all;
    all.reserve(ranges_.size());
    for (const auto& [first, range] : ranges_) all.push_back(range);
    return all;
}

}  // namespace nfs
