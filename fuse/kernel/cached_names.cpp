// The names that the kernel holds.

#include "fuse/kernel/caches.h"

namespace fuse {

namespace {

constexpr size_t kMaxAbsent = 65536;
// A path walk may have used a name this long before the request that it leads to arrives.
constexpr std::chrono::seconds kWalkTime{1};

// Where names can only lapse. The kernel counts in ticks of up to 10 ms, and may keep a name for two more.
constexpr std::chrono::milliseconds kShortLoan{10};
constexpr std::chrono::milliseconds kLapse{30};
// A directory that keeps changing lends nothing, so that hardly any listing of it has to wait.
constexpr std::chrono::seconds kQuiet{3};

}  // namespace

bool Caches::Dentry::is(const Inode& in, std::string_view name) const {
    return parent == in.id && text == name;
}

void Caches::place(Dentry& dentry, Inode& parent, std::string_view text, base::Time until, bool in_use) {
    dentry.parent = parent.id;
    dentry.text = text;
    dentry.until = std::max(dentry.until, until);
    if (in_use && !dentry.is_linked()) parent.children.push_back(dentry);
}

void Caches::withdraw(Dentry& dentry) {
    const base::Time now = base::now();
    if (dentry.is_linked() && dentry.until + kWalkTime > now) expire_name(*node(dentry.parent), dentry.text);
    dentry.unlink();
    dentry.until = std::min(dentry.until, now);
}

bool Caches::may_name(const Inode& inode, const Inode& parent, std::string_view text) {
    const Dentry& name = inode.name;
    return inode.is_directory || name.parent == 0 || name.is(parent, text) ||
           name.until + kWalkTime < base::now();
}

bool Caches::may_name(const nfs::Node& node, const nfs::Node& directory, std::string_view text) const {
    const Inode* inode = find(node);
    const Inode* parent = find(directory);
    return inode == nullptr || parent == nullptr || may_name(*inode, *parent, text);
}

base::Duration Caches::time_to_lend(const Inode& parent, const nfs::Entry& entry,
                                    const nfs::Description& description) const {
    if (!lend_names_) return {};
    if (!names_lapse_) return entry.valid_for;
    const bool is_directory = entry.node && description.stat.type == nfs::FileType::directory;
    if (!is_directory || parent.doubted + kQuiet > base::now()) return {};
    return std::min<base::Duration>(entry.valid_for, kShortLoan);
}

fuse_entry_param Caches::lend(const nfs::Node& directory, std::string_view text, const nfs::Entry& entry,
                              const nfs::Description& description) {
    Inode& parent = *find(directory);
    const base::Time now = base::now();
    base::Duration time = time_to_lend(parent, entry, description);
    fuse_entry_param lent{};
    if (entry.node) {
        Inode* known = find(*entry.node);
        Inode& inode = known != nullptr ? *known : add(entry.node, ++last_id_);
        inode.is_directory = description.stat.type == nfs::FileType::directory;
        if (inode.lookups++ == 0) {
            inode.least_size = inode.size = description.stat.size;
            inode.change = description.stat.change;
        }
        const bool named = may_name(inode, parent, text);
        if (!named || withheld_.contains(entry.node.get())) time = {};
        if (named) {
            if (!inode.name.is(parent, text)) withdraw(inode.name);
            place(inode.name, parent, text, now + time, time.count() > 0);
        }
        lent.ino = inode.id;
        lent.attr = lend_attributes(*entry.node, description);
        lent.attr_timeout = seconds(description.valid_for);
    } else if (time.count() > 0) {
        for (; !absent_.empty() && (absent_.size() >= kMaxAbsent || absent_.front().until + kWalkTime < now);
             absent_.pop_front())
            withdraw(absent_.front());
        place(absent_.emplace_back(), parent, text, now + time, true);
    }
    lent.entry_timeout = seconds(time);
    return lent;
}

Caches::KnownName Caches::name_of(const nfs::Node& node) const {
    const Inode* inode = find(node);
    const auto parent = inodes_.find(inode != nullptr ? inode->name.parent : 0);
    return parent == inodes_.end() ? KnownName{} : KnownName{parent->second.node, inode->name.text};
}

// If the inode still has a name, the entry that moves is another link, which has no time.
void Caches::note_renamed(const nfs::Node& node, const nfs::Node& directory, std::string_view text) {
    Inode* inode = find(node);
    Inode* parent = find(directory);
    if (inode != nullptr && parent != nullptr && inode->name.parent == 0)
        place(inode->name, *parent, text, base::now(), true);
}

void Caches::expire_name(const nfs::Node& directory, std::string_view text) {
    Inode* parent = find(directory);
    if (parent == nullptr) return;
    if (!names_lapse_) return notifier_.expire_name(parent->id, text);
    if (!parent->children.empty()) parent->doubted = base::now();
}

base::Task<> Caches::names_lapsed(const nfs::Node& directory) {
    const Inode* inode = find(directory);
    const base::Duration left = inode != nullptr ? inode->doubted + kLapse - base::now() : base::Duration{};
    if (left.count() > 0) co_await base::sleep(left);
}

void Caches::withdraw_name(const nfs::Node& node) {
    if (Inode* inode = find(node)) withdraw(inode->name);
}

void Caches::withhold_name(const nfs::Node& node) {
    withheld_.insert(&node);
    withdraw_name(node);
}

void Caches::stop_withholding(const nfs::Node& node) {
    withheld_.erase(withheld_.find(&node));
}

void Caches::name_changed(const nfs::Node& directory, std::string_view text, const nfs::Node* before,
                          nfs::Origin origin) {
    if (!is_kernels(origin)) return expire_name(directory, text);
    const Inode* parent = find(directory);
    if (parent == nullptr) return;
    if (Inode* inode = before != nullptr ? find(*before) : nullptr;
        inode != nullptr && inode->name.is(*parent, text)) {
        inode->name.parent = 0;
        inode->name.unlink();
    }
    // A name that is being made has usually just been lent as absent.
    if (!absent_.empty() && absent_.back().is(*parent, text)) absent_.pop_back();
}

void Caches::names_changed(const nfs::Node& directory) {
    Inode* parent = find(directory);
    while (parent != nullptr && !parent->children.empty()) withdraw(parent->children.front());
}

}  // namespace fuse
