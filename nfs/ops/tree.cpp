#include "nfs/ops/tree.h"

#include "nfs/ops/doubt.h"

namespace nfs {

NewAttributes Tree::attributes_for(Permissions permissions) const {
    NewAttributes attributes;
    // A server that is told the umask can ignore it where the directory has an ACL to inherit.
    if (use_.mounted.info.supported.has(Attr::mode_umask)) {
        attributes.mode = permissions.mode & 07777;
        attributes.umask = permissions.umask & 0777;
    } else {
        attributes.mode = permissions.mode & 07777 & ~permissions.umask;
    }
    return attributes;
}

// A change without an answer may have been made. A refusal may show that another client has been there.
tl::unexpected<base::Error> Tree::failed(Node& directory, std::string_view name, const base::Error& error) {
    if (error.status == 0 || error.code == EEXIST || error.code == ENOENT)
        use_.names.distrust(directory, name);
    return tl::unexpected(error);
}

// The node has lost or moved a name, which changes its link count and ctime. A delegation does not show that.
void Tree::release(const NodeRef& node, const Caller& caller) {
    if (!node) return;
    use_.client.give_back(node->delegation());
    use_.nodes.expire(*node, Events::made_by(caller));
}

// A new object comes without attributes if its ACL was too large for the reply cache, or it has gone already.
// Null if it is not what was asked for.
NodeRef Tree::obtain_new(const FileHandle& handle, FileType type, const Attributes* attributes,
                         base::Time sent) {
    NodeRef node = attributes != nullptr ? use_.nodes.obtain(handle, *attributes, sent)
                                         : use_.nodes.obtain(handle, type);
    return node && node->stat().type == type && node != use_.mounted.root ? node : nullptr;
}

void Tree::note_creator(const Node& node, const Caller& caller) {
    if (node.complete()) use_.nodes.aliases().note_created(node, caller.identity.uid());
}

// A creation was made if the name leads to what this client would have made.
Outcome<Entry> Tree::look_for_new(Node& directory, std::string_view name, const Caller& caller, FileType type,
                                  const Before& before) {
    base::Result<Entry> entry = co_await use_.lookups.ask(directory, name, caller);
    if (!entry) co_return entry;
    if (!entry->node) co_return base::fail(kInDoubt);
    const Stat& stat = entry->node->stat();
    const uint32_t uid = caller.identity.uid();
    const bool same_owner = stat.uid == uid || uid == 0 || !use_.config.local_permissions ||
                            use_.nodes.aliases().ownership(*entry->node, uid) >= Ownership::sole;
    if (entry->node == before.node || stat.type != type || !same_owner || stat.ctime < before.modified ||
        (type == FileType::regular && stat.size != 0))
        co_return fail(Status::exist);
    co_return entry;
}

// Any other change was made if the name now leads to its node, or no longer does.
Outcome<Entry> Tree::look_for(const Place& place, const Caller& caller, bool present) {
    base::Result<Entry> entry = co_await use_.lookups.ask(place.directory, place.name, caller);
    if (!entry) co_return entry;
    if ((entry->node == place.node) != present) co_return base::fail(kInDoubt);
    co_return present ? std::move(*entry) : Entry{};
}

Outcome<Entry> Tree::create(Node& directory, std::string_view name, const Caller& caller,
                            const Creation& creation) {
    Turns::Turn turn(use_.turns, Turns::Kind::shared, &directory, name);
    co_await turn.wait(caller);
    const Before before{directory.stat().mtime, Names::node_of(directory, name)};
    const Step<Entry> send = [&] { return send_create(directory, name, caller, creation); };
    const Step<Entry> look = [&] { return look_for_new(directory, name, caller, FileType::regular, before); };
    co_return co_await exactly_once(send, look);
}

Outcome<Entry> Tree::send_create(Node& directory, std::string_view name, const Caller& caller,
                                 const Creation& creation) {
    const NewAttributes attributes = attributes_for(creation.permissions);
    const Caller fitted = Calls::fit_groups(caller, directory);
    Client::Opening opening{std::make_shared<Open>(use_.client, fitted, Opener::share_access(creation.mode))};
    OpenArguments arguments = use_.client.open_arguments(*opening.open, false);
    arguments.claim = OpenArguments::Claim::name;
    arguments.name = name;
    arguments.create = &attributes;

    Compound compound("OPEN");
    opening.result = compound.putfh(directory.handle()).savefh().open(arguments);
    opening.file = compound.getfh();
    const auto made = compound.getattr(use_.mounted.attributes);
    const auto after = compound.restorefh().getattr(kVolatileAttrs);
    OwnChange change(use_.nodes, directory, caller);
    const Answer response = co_await use_.calls.call(directory, compound, fitted, &opening);
    if (!response) co_return failed(directory, name, response.error());
    const Evidence evidence =
        change.confirm(response[after], response->sent, &response[opening.result]->change);
    use_.client.give_back(opening.delegation);
    if (!response->done(opening.file)) co_return failed(directory, name, {kInDoubt});

    const NodeRef node =
        obtain_new(*response[opening.file], FileType::regular, response[made], response->sent);
    if (!node) co_return base::fail(EIO, "the server created something other than a file");
    Entry entry = use_.names.set(directory, name, node, evidence, Events::made_by(caller));
    entry.file = use_.files.add(node, opening.open, caller);
    if (!response->done(made)) co_await use_.calls.refresh(*node, fitted);
    note_creator(*node, caller);
    note_creator(*node, caller);
    co_return entry;
}

Outcome<Entry> Tree::make(Node& directory, std::string_view name, const Caller& caller,
                          const NewObject& object, Permissions permissions) {
    const Before before{directory.stat().mtime, Names::node_of(directory, name)};
    const Step<Entry> send = [&] { return send_make(directory, name, caller, object, permissions); };
    const Step<Entry> look = [&] { return look_for_new(directory, name, caller, object.type, before); };
    co_return co_await exactly_once(send, look);
}

Outcome<Entry> Tree::send_make(Node& directory, std::string_view name, const Caller& caller,
                               const NewObject& object, Permissions permissions) {
    Compound compound("CREATE");
    const auto info =
        compound.putfh(directory.handle()).savefh().create(name, object, attributes_for(permissions));
    const auto handle = compound.getfh();
    const auto made = compound.getattr(use_.mounted.attributes);
    const auto after = compound.restorefh().getattr(kVolatileAttrs);
    OwnChange change(use_.nodes, directory, caller);
    const Answer response = co_await use_.calls.call(directory, compound, caller);
    if (!response) co_return failed(directory, name, response.error());
    const Evidence evidence = change.confirm(response[after], response->sent, response[info]);
    if (!response->done(handle)) co_return failed(directory, name, {kInDoubt});

    const NodeRef node = obtain_new(*response[handle], object.type, response[made], response->sent);
    if (!node) co_return base::fail(EIO, "the server created something else");
    if (object.type == FileType::symlink) Nodes::set_link_target(*node, object.target);
    Entry entry = use_.names.set(directory, name, node, evidence, Events::made_by(caller));
    if (!response->done(made)) co_await use_.calls.refresh(*node, caller);
    co_return entry;
}

Outcome<Entry> Tree::link(const Place& place, const Caller& caller) {
    use_.client.give_back(place.node->delegation());
    co_await use_.writer.drain(*place.node, caller);
    const Step<Entry> send = [&] { return send_link(place, caller); };
    const Step<Entry> look = [&] { return look_for(place, caller, true); };
    co_return co_await exactly_once(send, look);
}

Outcome<Entry> Tree::send_link(const Place& place, const Caller& caller) {
    Node& node = *place.node;
    Compound compound("LINK");
    const auto info = compound.putfh(node.handle()).savefh().putfh(place.directory.handle()).link(place.name);
    const auto after = compound.getattr(kVolatileAttrs);
    const auto linked = compound.restorefh().getattr(use_.mounted.attributes);
    OwnChange change(use_.nodes, place.directory, caller);
    OwnChange node_change(use_.nodes, node, caller);
    const Caller fitted = Calls::fit_groups(caller, place.directory);
    const Answer response = co_await use_.calls.call(node, compound, fitted);
    if (failed_with(response, Status::stale)) use_.calls.note_stale(place.directory);
    if (!response) co_return failed(place.directory, place.name, response.error());
    const Evidence evidence = change.confirm(response[after], response->sent, response[info]);
    node_change.confirm(response[linked], response->sent);
    co_return use_.names.set(place.directory, place.name, place.node, evidence, Events::made_by(caller));
}

Outcome<> Tree::remove(const Place& place, const Caller& caller) {
    use_.client.give_back(place.node->delegation());
    const Step<Entry> send = [&] { return send_remove(place, caller); };
    const Step<Entry> look = [&] { return look_for(place, caller, false); };
    const base::Result<Entry> removed = co_await exactly_once(send, look);
    release(place.node, caller);
    if (!removed) co_return base::fail(removed);
    co_return base::Result<>{};
}

Outcome<Entry> Tree::send_remove(const Place& place, const Caller& caller) {
    Compound compound("REMOVE");
    const auto info = compound.putfh(place.directory.handle()).remove(place.name);
    const auto after = compound.getattr(kVolatileAttrs);
    OwnChange change(use_.nodes, place.directory, caller);
    const Answer response = co_await use_.calls.call(place.directory, compound, caller);
    if (!response) co_return failed(place.directory, place.name, response.error());
    const Evidence evidence = change.confirm(response[after], response->sent, response[info]);
    co_return use_.names.set(place.directory, place.name, nullptr, evidence, Events::made_by(caller));
}

Outcome<Entry> Tree::rename(const Place& from, const Place& to, const Caller& caller) {
    use_.client.give_back(from.node->delegation());
    if (to.node) use_.client.give_back(to.node->delegation());
    // Whoever finds the file under its new name should find what was written to it.
    co_await use_.writer.drain(*from.node, caller);
    const Step<Entry> send = [&] { return send_rename(from, to, caller); };
    const Step<Entry> look = [&] { return look_for(from, caller, false); };
    base::Result<Entry> renamed = co_await exactly_once(send, look);
    release(from.node, caller);
    release(to.node, caller);
    co_return renamed;
}

Outcome<Entry> Tree::send_rename(const Place& from, const Place& to, const Caller& caller) {
    const bool across = &from.directory != &to.directory;
    Compound compound("RENAME");
    compound.putfh(from.directory.handle()).savefh().putfh(to.directory.handle());
    const auto info = compound.rename(from.name, to.name);
    const auto to_after = compound.getattr(kVolatileAttrs);
    const auto from_after = across ? compound.restorefh().getattr(kVolatileAttrs) : to_after;
    OwnChange from_change(use_.nodes, from.directory, caller);
    std::optional<OwnChange> to_change;
    if (across) to_change.emplace(use_.nodes, to.directory, caller);
    const Caller fitted = Calls::fit_groups(Calls::fit_groups(caller, to.directory), *from.node);
    const Answer response = co_await use_.calls.call(from.directory, compound, fitted);
    if (!response) {
        if (failed_with(response, Status::stale)) use_.calls.note_stale(to.directory);
        failed(to.directory, to.name, response.error());
        co_return failed(from.directory, from.name, response.error());
    }
    const Evidence source =
        from_change.confirm(response[from_after], response->sent, &response[info]->source);
    const Evidence target =
        across ? to_change->confirm(response[to_after], response->sent, &response[info]->target) : source;

    // The reply does not say what was moved. And if both names led to one file, nothing was.
    const Name* moved = Names::find(from.directory, from.name);
    const Name* replaced = Names::find(to.directory, to.name);
    const bool as_believed =
        source.current && target.as_of == target.sent && moved != nullptr && moved->undisputed() &&
        moved->node() == from.node &&
        (replaced == nullptr || (replaced->undisputed() && replaced->node() != from.node));
    use_.names.set(from.directory, from.name, nullptr, source, Events::made_by(caller));
    Entry entry = use_.names.set(to.directory, to.name, from.node, target, Events::made_by(caller));
    if (as_believed) co_return entry;
    use_.names.distrust(from.directory, from.name);
    use_.names.distrust(to.directory, to.name);
    co_return Entry{from.node};
}

}  // namespace nfs
