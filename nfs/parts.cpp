#include "nfs/parts.h"

namespace nfs {

Volume::Parts::Parts(Config configuration, xprt::PoolLimits limits)
    : config(std::move(configuration)), pool(limits) {
    events.add(*this);
    pool.on_pressure([this] {
        blocks.relieve();
        writer.hurry();
    });
}

base::Task<> Volume::Parts::finish_closing(OpenFile& file) {
    if (!files.is_open(*file.node)) blocks.drop(*file.node);
    co_await locker.release(file);
    if (file.writable()) co_await writer.flush(*file.node, file.opener);
    file.open = nullptr;
    co_await remover.unhide(file.node);
}

void Volume::Parts::lock_available(const FileHandle& file, uint64_t owner) {
    if (const NodeRef node = nodes.find(file)) locker.notify(*node, owner);
}

// Reads must come here to fail, so what the front ends have cached goes.
void Volume::Parts::lock_lost(const FileHandle& file) {
    if (const NodeRef node = nodes.find(file)) nodes.invalidate(*node);
}

void Volume::Parts::delegation_recalled(const FileHandle& file) {
    if (const NodeRef node = nodes.find(file)) file_prefetcher.note_recalled(*node);
}

bool Volume::Parts::delegation_reclaimed(const std::shared_ptr<Delegation>& delegation, uint64_t change) {
    const NodeRef node = nodes.find(delegation->file);
    if (!node || !node->delegation() || node->stat().change != change || node->being_changed() ||
        files.has_writer(*node))
        return false;
    // A rename would have moved the change attribute, so what the old one vouched for still holds.
    delegation->granted = Nodes::set_delegation(*node, delegation)->granted;
    return true;
}

std::optional<CallbackTarget::Version> Volume::Parts::version_of(const FileHandle& file) {
    const NodeRef node = nodes.find(file);
    if (!node) return std::nullopt;
    return CallbackTarget::Version{node->stat().change + (writer.has_unsent(*node) ? 1 : 0),
                                   writer.size_of(*node)};
}

}  // namespace nfs
