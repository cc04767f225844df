#include "nfs/ops/creator.h"

namespace nfs {

Outcome<Entry> Creator::create(Node& directory, std::string_view name, const Caller& caller,
                               const Creation& creation) {
    constexpr int kMaxRounds = 64;  // another client may keep making and removing the name
    const Lookup and_open{true, creation.mode};
    for (int round = 0; round < kMaxRounds; ++round) {
        base::Result<Entry> entry = co_await use_.tree.create(directory, name, caller, creation);
        if (entry && entry->file) co_return entry;
        if (failed_with(entry, Status::exist) && !creation.exclusive)
            entry = co_await use_.lookups.ask(directory, name, caller, and_open);
        if (!entry || (entry->node && !entry->node->is_regular())) co_return entry;
        if (!entry->node) continue;
        const base::Result<> opened = co_await open_existing(*entry, caller, creation);
        if (opened) co_return entry;
        if (!failed_with(opened, Status::stale)) co_return base::fail(opened);
    }
    co_return base::fail(ESTALE);
}

Outcome<> Creator::open_existing(Entry& entry, const Caller& caller, const Creation& creation) {
    if (!entry.file) {
        base::Result<FileRef> file = co_await use_.opener.open(entry.node, caller, creation.mode);
        if (!file) co_return base::fail(file);
        entry.file = std::move(*file);
    }
    if (!creation.truncate) co_return base::Result<>{};
    const Changes changes{.size = 0};
    const Caller unseen{caller.identity, caller.tag, caller.party};  // the front end expects a new file
    co_return co_await use_.metadata.change(*entry.node, unseen, changes, entry.file.get());
}

}  // namespace nfs
