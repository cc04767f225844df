#include "nfs/fs/metadata.h"

#include "nfs/fs/file_system.h"

namespace nfs {

base::Task<base::Result<>> Metadata::stat(NodePtr node, const Caller& caller) {
    co_await fs_.writer.drain(node);  // for the times that the writes will leave
    Node* parent = node->parent();
    if (!fs_.nodes.fresh(*node, base::now()) && parent != nullptr && parent->directory().listing) {
        const NodePtr directory = parent->shared_from_this();
        co_await directory->directory().changed.wait();
    }
    if (fs_.nodes.fresh(*node, base::now())) {
        ++fs_.stats.counters.attribute_hits;
        if (node->parent() != nullptr) fs_.prefetcher.note_hit(*node->parent());
        co_return base::Result<>{};
    }
    const bool lapsed = node->complete;
    const base::Result<> refreshed = co_await fs_.nodes.refresh(*node, caller.credentials);
    if (refreshed && lapsed && node->parent() != nullptr) fs_.prefetcher.note_miss(*node->parent(), caller);
    co_return refreshed;
}

base::Task<Answer> Metadata::modify(NodePtr node, Credentials credentials, std::string_view name,
                                    const std::function<void(Compound&)>& add) {
    // Writes that had to be sent again afterwards would undo the change, or be refused because of it.
    co_await fs_.writer.flush(node);
    if (node->file_if_any() != nullptr) fs_.client.give_back(node->file().delegation);
    OwnChange change(fs_.nodes, *node);
    Compound compound(name);
    compound.putfh(node->handle).getattr({Attr::change});
    add(compound);
    compound.getattr(fs_.attributes);
    Answer response = co_await fs_.call(*node, compound, credentials);

    node->access.clear();
    Nodes::expire(*node);
    if (File* file = node->file_if_any()) {
        Reader::drop(*file);
        if (file->writes && file->writes->extents.empty()) file->writes->end = 0;
        fs_.client.give_back(file->delegation);
    }
    if (!response) co_return response;
    change.began_at(response->attributes.front().stat.change);
    if (response->status == Status::ok) fs_.nodes.apply(*node, response->attributes.back(), response->sent);
    co_return response;
}

base::Task<base::Result<>> Metadata::change(NodePtr node, Credentials credentials, const Changes& changes,
                                            Handle* handle) {
    NewAttributes attributes;
    attributes.size = changes.size;
    attributes.acl = changes.acl;
    attributes.mode = changes.mode;
    attributes.atime = changes.atime;
    attributes.mtime = changes.mtime;
    if (changes.gid) credentials = prefer_groups(credentials, {&*changes.gid, 1});
    const bool through_handle = changes.size && handle != nullptr && handle->writable;
    const std::shared_ptr<Open> open = through_handle ? handle->open : nullptr;
    const std::shared_ptr<Lock> lock = through_handle ? Locker::covering(*handle) : nullptr;
    if (through_handle) credentials = handle->opener.credentials;
    const std::function<void(Compound&)> add = [&](Compound& compound) {
        compound.setattr(open, attributes).require(lock);
    };

    Answer response;
    for (bool by_name = owners_by_name_;; by_name = true) {
        if (changes.uid)
            attributes.owner = co_await fs_.id_map.name_of(*changes.uid, IdMap::Kind::user, by_name);
        if (changes.gid)
            attributes.group = co_await fs_.id_map.name_of(*changes.gid, IdMap::Kind::group, by_name);
        response = co_await modify(node, credentials, "SETATTR", add);
        if (response && (changes.uid || changes.gid)) owners_by_name_ = by_name;
        if (by_name || !failed_with(response, Status::badowner)) break;
    }
    if (!response) co_return base::fail(response);
    if (!node->complete) co_return co_await fs_.nodes.refresh(*node, credentials);
    co_return base::Result<>{};
}

base::Task<base::Result<std::string>> Metadata::read_link(NodePtr node, Credentials credentials) {
    if (node->link_target) co_return *node->link_target;
    Compound compound("READLINK");
    compound.putfh(node->handle).readlink();
    const Answer response = co_await fs_.call(*node, compound, credentials);
    if (!response) co_return base::fail(response);
    node->link_target = std::make_unique<std::string>(response->text);
    co_return response->text;
}

base::Task<base::Result<FsInfo>> Metadata::statfs(NodePtr node, Credentials credentials) {
    Compound compound("STATFS");
    compound.putfh(node->handle);
    compound.getattr({Attr::files_avail, Attr::files_free, Attr::files_total, Attr::maxname,
                      Attr::space_avail, Attr::space_free, Attr::space_total});
    const Answer response = co_await fs_.call(*node, compound, credentials);
    if (!response) co_return base::fail(response);
    co_return response->info;
}

base::Task<base::Result<>> Metadata::allocate(Handle& handle, uint64_t offset, uint64_t length, bool punch) {
    if (fs_.client.session().minor_version() < 2) co_return base::fail(EOPNOTSUPP);
    const std::function<void(Compound&)> add = [&](Compound& compound) {
        compound.allocate(handle.open, offset, length, punch).require(Locker::covering(handle));
    };
    const std::string_view name = punch ? "DEALLOCATE" : "ALLOCATE";
    const Answer response = co_await modify(handle.node, handle.opener.credentials, name, add);
    if (!response) co_return base::fail(response);
    co_return base::Result<>{};
}

base::Task<base::Result<uint64_t>> Metadata::seek(Handle& handle, uint64_t offset, bool hole) {
    Node& node = *handle.node;
    co_await fs_.writer.flush(handle.node);
    Answer response = fail(Status::notsupp);
    if (fs_.client.session().minor_version() >= 2) {
        Compound compound("SEEK");
        compound.putfh(node.handle).getattr(kVolatileAttrs).seek(handle.open, offset, hole);
        response = co_await fs_.call(node, compound, handle.opener.credentials);
    }
    if (!response && response.error().code != EOPNOTSUPP) co_return base::fail(response);
    if (response) {
        fs_.nodes.apply(node, response->attributes[0], response->sent);
    } else {  // as far as anyone can tell, the file is all data
        const base::Result<> known = co_await stat(handle.node, handle.opener);
        if (!known) co_return base::fail(known);
    }
    const uint64_t size = node.stat.size;
    const uint64_t found = response ? std::min(response->count, size) : hole ? size : offset;
    if (offset >= size || (!hole && found >= size)) co_return base::fail(ENXIO);
    co_return found;
}

base::Task<base::Result<uint64_t>> Metadata::copy(Handle& from, uint64_t from_offset, Handle& to,
                                                  uint64_t to_offset, uint64_t count) {
    constexpr uint64_t kMaxCopy = 64 << 20;  // so that one call stays well within its time-out
    constexpr int kMaxRounds = 8;
    if (fs_.client.session().minor_version() < 2) co_return base::fail(EOPNOTSUPP);
    co_await fs_.writer.flush(from.node);
    // The server refuses a range that passes the end of the source.
    const base::Result<> known = co_await stat(from.node, from.opener);
    if (!known) co_return base::fail(known);
    if (from_offset >= from.node->stat.size) co_return 0;
    count = std::min({count, from.node->stat.size - from_offset, kMaxCopy});

    const std::function<void(Compound&)> add = [&](Compound& compound) {
        compound.putfh(from.node->handle).savefh().putfh(to.node->handle);
        compound.copy(from.open, to.open, from_offset, to_offset, count).commit();
        compound.require(Locker::covering(from)).require(Locker::covering(to));
    };
    for (int round = 0; round < kMaxRounds; ++round) {
        const Answer response = co_await modify(to.node, to.opener.credentials, "COPY", add);
        // On these the kernel copies through its cache instead.
        if (!response && (response.error().code == EINVAL || response.error().code == EXDEV)) break;
        if (!response) co_return base::fail(response);
        if (response->count > count) co_return base::fail(EIO, "the server copied more than it was asked to");
        if (response->stability == Stability::file_sync) co_return response->count;
        if (!response->done(Op::commit) && response->status != Status::delay)
            co_return fail(response->status);
        if (response->done(Op::commit) && response->verifier == response->commit_verifier)
            co_return response->count;
    }
    co_return base::fail(EOPNOTSUPP);
}

}  // namespace nfs
