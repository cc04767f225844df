#include "nfs/io/lock_table.h"

namespace nfs {

const LockTable::Owners& LockTable::owners_of(const Node& node) const {
    static const Owners none;
    const auto found = held_.find(&node);
    return found == held_.end() ? none : found->second;
}

std::shared_ptr<Lock> LockTable::find(const Node& node, LockOwner owner) const {
    const Owners& owners = owners_of(node);
    const auto found = owners.find(owner);
    return found == owners.end() ? nullptr : found->second.lock;
}

std::shared_ptr<Lock> LockTable::obtain(const FileAccess& file, LockOwner owner, uint32_t party) {
    Held& held = held_[file.node.get()][owner];
    if (!held.lock) held.lock = std::make_shared<Lock>(file.open);
    if (held.lock->ranges.empty()) held = {held.lock, &file, party};
    return held.lock;
}

void LockTable::tidy(const Node& node, LockOwner owner) {
    const std::shared_ptr<Lock> lock = find(node, owner);
    if (lock && lock->ranges.empty() && lock->users == 0) erase(node, owner);
}

void LockTable::erase(const Node& node, LockOwner owner) {
    Owners& owners = held_[&node];
    owners.erase(owner);
    if (owners.empty()) held_.erase(&node);
}

std::vector<LockOwner> LockTable::taken_through(const FileAccess& file) const {
    std::vector<LockOwner> owners;
    for (const auto& [owner, held] : owners_of(*file.node)) {
        if (held.through == &file) owners.push_back(owner);
    }
    return owners;
}

uint32_t LockTable::holder(const Node& node, LockOwner other_than, const LockRange& range) const {
    for (const auto& [owner, held] : owners_of(node)) {
        if (owner != other_than && held.lock->ranges.overlaps(range)) return held.party;
    }
    return 0;
}

std::shared_ptr<Lock> LockTable::covering(const FileAccess& file, const Caller& caller, uint64_t offset,
                                          uint64_t length) const {
    const LockRange bytes{LockType::none, offset, offset + std::max<uint64_t>(length, 1) - 1};
    const auto rank = [&bytes](const Lock& lock) {
        return std::pair(lock.health == State::Health::lost, lock.ranges.overlaps(bytes));
    };
    std::shared_ptr<Lock> found;
    for (const auto& [owner, held] : owners_of(*file.node)) {
        const bool covers = held.through == &file || (held.party != 0 && held.party == caller.party);
        if (!covers || held.lock->ranges.empty()) continue;
        if (!found || rank(*held.lock) > rank(*found)) found = held.lock;
    }
    return found;
}

}  // namespace nfs
