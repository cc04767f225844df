#include "nfs/ops/metadata.h"

namespace nfs {

base::Task<Answer> Metadata::modify(Node& node, const Caller& caller, const Modification& modification) {
    // Writes that had to be sent again afterwards would undo the change, or be refused because of it.
    co_await use_.writer.flush(node, caller);
    use_.client.give_back(node.delegation());
    const uint32_t mode = node.stat().mode;
    Answer response = co_await send(node, caller, modification);
    Nodes::revoke(node);
    if (modification.data) {
        // A write made meanwhile may have reached the server first, and must no longer be laid over reads.
        co_await use_.writer.flush(node, caller);
        // No front end expects the server to have cleared the set-id bits.
        if (node.stat().mode != mode) use_.events.attributes_changed(node, {.own = true});
        use_.events.data_changed(node, Events::made_by(caller));
        co_await use_.events.data_dropped(node, caller);
    }
    co_return response;
}

base::Task<Answer> Metadata::send(Node& node, const Caller& caller, const Modification& modification) {
    std::optional<OwnChange::Writing> writing;
    if (use_.files.has_writer(node)) writing = modification.data.value_or(OwnChange::Writing{});
    Compound compound(modification.name);
    compound.putfh(node.handle());
    const auto before = writing ? compound.getattr({Attr::change}) : Asked<Attributes>();
    const Asked<ChangeInfo> info = modification.add(compound);
    const auto after = compound.getattr(use_.mounted.attributes);
    OwnChange change(use_.nodes, node, caller, writing);
    Answer response = co_await use_.calls.call(node, compound, caller);
    if (!response) co_return response;
    if (writing) change.began_at(response[before]->stat.change);
    change.confirm(response[after], response->sent, response[info]);
    co_return response;
}

Outcome<> Metadata::modify_only(Node& node, const Caller& caller, const Modification& modification) {
    const Answer response = co_await modify(node, caller, modification);
    if (!response) co_return base::fail(response);
    co_return base::Result<>{};
}

Outcome<> Metadata::freshen(Node& node, const Caller& caller) {
    if (use_.nodes.fresh(node, base::now())) co_return base::Result<>{};
    co_return co_await use_.calls.refresh(node, caller);
}

Outcome<> Metadata::with_owners(const std::function<Outcome<>(bool by_name)>& send) {
    const bool by_name = owners_by_name_;
    base::Result<> outcome = co_await send(by_name);
    if (by_name || !failed_with(outcome, Status::badowner)) co_return outcome;
    outcome = co_await send(true);
    if (outcome) owners_by_name_ = true;
    co_return outcome;
}

Outcome<> Metadata::change(Node& node, Caller caller, const Changes& changes, const FileAccess* file) {
    const std::function send = [&](bool by_name) {
        return send_change(node, caller, changes, file, by_name);
    };
    co_return co_await with_owners(send);
}

Outcome<> Metadata::send_change(Node& node, Caller caller, const Changes& changes, const FileAccess* file,
                                bool by_name) {
    NewAttributes attributes{.size = changes.size,
                             .acl = changes.acl,
                             .mode = changes.mode,
                             .atime = changes.atime,
                             .mtime = changes.mtime};
    const bool through_file = changes.size && file != nullptr && file->writable();
    if (through_file) caller = file->acting_for(caller);
    IoState state;
    if (through_file) state = {file->open, use_.locks.covering(*file, caller, *changes.size, 1)};
    if (changes.gid) caller.identity.prefer_groups({&*changes.gid, 1});
    Modification modification{"SETATTR", [&](Compound& compound) {
                                  compound.setattr(state, attributes);
                                  return Asked<ChangeInfo>();
                              }};
    if (changes.size) modification.data = {*changes.size, *changes.size};

    if (changes.uid)
        attributes.owner = co_await use_.id_map.name_of(*changes.uid, IdMap::Kind::user, by_name);
    if (changes.gid)
        attributes.group = co_await use_.id_map.name_of(*changes.gid, IdMap::Kind::group, by_name);
    base::Result<> outcome = co_await modify_only(node, caller, modification);
    if (changes.acl && failed_with(outcome, Status::badxdr)) co_return base::fail(EINVAL);
    if (outcome && !node.complete()) outcome = co_await use_.calls.refresh(node, caller);
    co_return outcome;
}

Outcome<std::string> Metadata::read_link(Node& node, const Caller& caller) {
    if (node.link_target() != nullptr) co_return *node.link_target();
    Compound compound("READLINK");
    const auto target = compound.putfh(node.handle()).readlink();
    const Answer response = co_await use_.calls.call(node, compound, caller);
    if (!response) co_return base::fail(response);
    Nodes::set_link_target(node, *response[target]);
    co_return *response[target];
}

Outcome<Space> Metadata::space(Node& node, const Caller& caller) {
    Compound compound("STATFS");
    const auto info = compound.putfh(node.handle())
                          .getattr_of_file_system({Attr::files_avail, Attr::files_free, Attr::files_total,
                                                   Attr::space_avail, Attr::space_free, Attr::space_total});
    const Answer response = co_await use_.calls.call(node, compound, caller);
    if (!response) co_return base::fail(response);
    co_return static_cast<const Space&>(*response[info]);
}

Outcome<> Metadata::allocate(const FileAccess& file, Caller caller, uint64_t offset, uint64_t length,
                             bool punch) {
    if (use_.mounted.minor_version < 2) co_return base::fail(EOPNOTSUPP);
    const auto add = [&](Compound& compound) {
        compound.allocate({file.open, use_.locks.covering(file, caller, offset, length)}, offset, length,
                          punch);
        return Asked<ChangeInfo>();
    };
    const Modification modification{punch ? "DEALLOCATE" : "ALLOCATE", add,
                                    OwnChange::Writing{.greatest_size = punch ? 0 : offset + length}};
    co_return co_await modify_only(*file.node, caller, modification);
}

Outcome<uint64_t> Metadata::seek(const FileAccess& file, Caller caller, uint64_t offset, bool hole) {
    Node& node = *file.node;
    co_await use_.writer.flush(node, caller);
    Compound compound("SEEK");
    const auto attributes = compound.putfh(node.handle()).getattr(kVolatileAttrs);
    const auto sought =
        compound.seek({file.open, use_.locks.covering(file, caller, offset, 1)}, offset, hole);
    Answer response = fail(Status::notsupp);
    if (use_.mounted.minor_version >= 2) response = co_await use_.calls.call(node, compound, caller);
    if (!response && response.error().code != EOPNOTSUPP) co_return base::fail(response);
    if (response) {
        use_.nodes.judge(node, *response[attributes], response->sent);
    } else {  // as far as anyone can tell, the file is all data
        const base::Result<> known = co_await freshen(node, caller);
        if (!known) co_return base::fail(known);
    }
    const uint64_t size = node.stat().size;
    const uint64_t found = response ? std::min(*response[sought], size) : hole ? size : offset;
    if (offset >= size || (!hole && found >= size)) co_return base::fail(ENXIO);
    co_return found;
}

Outcome<uint64_t> Metadata::copy(const FileAccess& from, uint64_t from_offset, const FileAccess& to,
                                 uint64_t to_offset, uint64_t count, Caller caller) {
    constexpr uint64_t kMaxCopy = 64 << 20;  // so that one call stays well within its time-out
    constexpr int kMaxRounds = 8;
    if (use_.mounted.minor_version < 2) co_return base::fail(EOPNOTSUPP);
    co_await use_.writer.flush(*from.node, caller);
    // The server refuses a range that passes the end of the source.
    const base::Result<> known = co_await freshen(*from.node, from.opener);
    if (!known) co_return base::fail(known);
    if (from_offset >= from.node->stat().size) co_return 0;
    count = std::min({count, from.node->stat().size - from_offset, kMaxCopy});

    Asked<WriteResult> asked;
    Asked<Verifier> committed;
    const auto add = [&](Compound& compound) {
        const IoState source{from.open, use_.locks.covering(from, caller, from_offset, count)};
        const IoState target{to.open, use_.locks.covering(to, caller, to_offset, count)};
        compound.putfh(from.node->handle()).savefh().putfh(to.node->handle());
        asked = compound.copy(source, target, from_offset, to_offset, count);
        committed = compound.commit();
        return Asked<ChangeInfo>();
    };
    const Modification modification{"COPY", add, OwnChange::Writing{.greatest_size = to_offset + count}};
    for (int round = 0; round < kMaxRounds; ++round) {
        const Answer response = co_await modify(*to.node, caller, modification);
        // On these the caller copies by reading and writing instead.
        if (!response && (response.error().code == EINVAL || response.error().code == EXDEV)) break;
        if (!response) co_return base::fail(response);
        const WriteResult& copied = *response[asked];
        const Verifier* verifier = response[committed];
        if (copied.count > count) co_return base::fail(EIO, "the server copied more than it was asked to");
        if (copied.stability == Stability::file_sync || (verifier != nullptr && *verifier == copied.verifier))
            co_return copied.count;
        if (verifier == nullptr && response->status != Status::delay) co_return fail(response->status);
    }
    co_return base::fail(EOPNOTSUPP);
}

}  // namespace nfs
