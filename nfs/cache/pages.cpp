#include "nfs/cache/pages.h"

namespace nfs {

Pages::Pages(Events& events, Chores& chores) : chores_(chores) {
    events.add(*this);
    chores.add([this](base::Time now) { return sweep(now); });
}

PagePtr Pages::find(const Node& directory, uint64_t cookie) const {
    const auto slots = slots_.find(&directory);
    if (slots == slots_.end()) return nullptr;
    const auto slot = slots->second.find(cookie);
    return slot == slots->second.end() ? nullptr : slot->second.page;
}

PagePtr Pages::arrived(const Node& directory, uint64_t cookie) const {
    const PagePtr page = find(directory, cookie);
    return page && page->arrived ? page : nullptr;
}

void Pages::keep(const Node& directory, const PagePtr& page) {
    Slot& slot = slots_[&directory][page->start];
    slot.directory = &directory;
    slot.page = page;
    entries_ -= std::exchange(slot.charge, page->entries.size() + 1);
    entries_ += slot.charge;
    slot.unlink();
    if (!page->arrived) return;
    by_age_.push_back(slot);
    chores_.schedule_sweep(entries_ > kMaxEntries);
}

void Pages::drop(const Node& directory, const Page& page) {
    if (find(directory, page.start).get() != &page) return;
    auto& slots = slots_[&directory];
    entries_ -= slots.extract(page.start).mapped().charge;
    if (slots.empty()) slots_.erase(&directory);
}

void Pages::drop_all(const Node& directory) {
    const auto slots = directory.is_directory() ? slots_.find(&directory) : slots_.end();
    if (slots == slots_.end()) return;
    for (const auto& [cookie, slot] : slots->second) entries_ -= slot.charge;
    slots_.erase(slots);
}

bool Pages::sweep(base::Time now) {
    constexpr base::Duration kKeep = std::chrono::seconds(120);
    while (!by_age_.empty() && (entries_ > kMaxEntries * 7 / 8 || by_age_.front().page->sent < now - kKeep)) {
        const PagePtr page = by_age_.front().page;
        drop(*by_age_.front().directory, *page);
    }
    return !by_age_.empty();
}

}  // namespace nfs
