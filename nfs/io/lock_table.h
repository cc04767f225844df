#pragma once

#include "nfs/io/file_access.h"

namespace nfs {

// Which owner holds which lock on each file, and so which lock a read or a write relies on.
class LockTable {
public:
    // The owner's lock; null if it has none.
    [[nodiscard]] std::shared_ptr<Lock> find(const Node& node, LockOwner owner) const;
    // The same, made under the file's open if there is none. Call tidy() when it is no longer in use.
    std::shared_ptr<Lock> obtain(const FileAccess& file, LockOwner owner, uint32_t party);
    // Forgets the lock if it holds no range and no request uses it.
    void tidy(const Node& node, LockOwner owner);
    void erase(const Node& node, LockOwner owner);

    // The owners whose locks were first taken through the file.
    [[nodiscard]] std::vector<LockOwner> taken_through(const FileAccess& file) const;
    // The party of another owner that holds part of a range; 0 if there is none.
    [[nodiscard]] uint32_t holder(const Node& node, LockOwner other_than, const LockRange& range) const;
    [[nodiscard]] bool has_any(const Node& node) const { return held_.contains(&node); }
    // The lock that I/O through the file relies on. Reads and writes name no owner, so a lock covers the file
    // that it was taken through, and whatever its party does. Of several, a lost one comes first, and then
    // one that holds some of the bytes.
    [[nodiscard]] std::shared_ptr<Lock> covering(const FileAccess& file, const Caller& caller,
                                                 uint64_t offset, uint64_t length) const;

private:
    struct Held {
        std::shared_ptr<Lock> lock;
        const FileAccess* through = nullptr;  // only compared
        uint32_t party = 0;
    };
    using Owners = std::map<LockOwner, Held>;
    [[nodiscard]] const Owners& owners_of(const Node& node) const;

    std::unordered_map<const Node*, Owners> held_;
};

}  // namespace nfs
