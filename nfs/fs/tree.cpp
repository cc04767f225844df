#include "nfs/fs/tree.h"

#include <fmt/core.h>

#include <cstdlib>

#include "base/log.h"
#include "nfs/fs/file_system.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

bool in_doubt(const auto& result) {
    return !result && result.error().code == kInDoubt;
}

const Attributes* nth_attributes(const Response& response, size_t index) {
    return index < response.attributes.size() ? &response.attributes[index] : nullptr;
}

NodePtr cached_node(const Node& directory, std::string_view text) {
    const Name* name = Names::find(directory, text);
    return name != nullptr ? name->node : nullptr;
}

// NFS cannot remove an open file, so it lives on under a hidden name until it is closed.
bool must_hide(const NodePtr& node) {
    const File* file = node ? node->file_if_any() : nullptr;
    return file != nullptr && !file->handles.empty() && !file->hidden_in;
}

bool is_hidden_as(const NodePtr& node, std::string_view text) {
    const File* file = node ? node->file_if_any() : nullptr;
    return file != nullptr && file->hidden_in && file->hidden_as == text;
}

std::string hidden_name(const Node& node) {
    return fmt::format(".nfs{:016x}{:08x}", node.stat.fileid, arc4random());
}

}  // namespace

NewAttributes Tree::attributes_for(Permissions permissions) const {
    NewAttributes attributes;
    // A server that is told the umask can ignore it where the directory has an ACL to inherit.
    if (fs_.info.supported.has(Attr::mode_umask)) {
        attributes.mode = permissions.mode & 07777;
        attributes.umask = permissions.umask & 0777;
    } else {
        attributes.mode = permissions.mode & 07777 & ~permissions.umask;
    }
    return attributes;
}

// A refusal that contradicts the cache shows that another client has been in the directory.
template <class T>
tl::unexpected<base::Error> Tree::refused(Node& directory, std::string_view text, const T& result) {
    if (failed_with(result, Status::exist) || failed_with(result, Status::noent)) {
        if (Name* name = Names::find(directory, text)) fs_.names.erase(*name);
        Nodes::expire(directory);
    }
    return base::fail(result);
}

base::Task<base::Result<NodePtr>> Tree::look(Node& directory, std::string_view text, const Caller& caller) {
    Nodes::expire(directory);
    const base::Result<Name*> name = co_await fs_.names.ask(directory, text, caller, Intent::unknown);
    if (!name) co_return base::fail(name);
    co_return (*name)->node;
}

// After a creation in doubt: the name, if it is what this client made; null if it is absent; or EEXIST.
base::Task<base::Result<Name*>> Tree::settle_creation(Node& directory, std::string_view text,
                                                      const Caller& caller, FileType type,
                                                      Timestamp not_before) {
    const base::Result<NodePtr> found = co_await look(directory, text, caller);
    if (!found) co_return base::fail(found);
    if (!*found) co_return nullptr;
    const Stat& stat = (*found)->stat;
    const uint32_t uid = caller.credentials->uid;
    const bool same_owner = stat.uid == uid || uid == 0 || fs_.sharing != Sharing::kernel_checks;
    if (stat.type != type || !same_owner || stat.ctime < not_before ||
        (type == FileType::regular && stat.size != 0)) {
        co_return fail(Status::exist);
    }
    co_return Names::find(directory, text);
}

base::Task<base::Result<Tree::Created>> Tree::create(Node& directory, std::string_view text,
                                                     const Caller& caller, const Creation& creation) {
    constexpr int kMaxRounds = 16;  // another client may keep making and removing the name
    fs_.opener.abandon(caller);
    for (int round = 0; round < kMaxRounds; ++round) {
        const Timestamp not_before = directory.stat.mtime;
        base::Result<Created> created = co_await create_new(directory, text, caller, creation);
        NodePtr node;
        if (in_doubt(created) && creation.exclusive) {
            const auto name =
                co_await settle_creation(directory, text, caller, FileType::regular, not_before);
            if (!name) co_return base::fail(name);
            if (*name != nullptr) node = (*name)->node;
        } else if (in_doubt(created) || (failed_with(created, Status::exist) && !creation.exclusive)) {
            const base::Result<NodePtr> found = co_await look(directory, text, caller);
            if (!found) co_return base::fail(found);
            node = *found;
        } else {
            if (!created) co_return refused(directory, text, created);
            co_return created;
        }
        if (!node) continue;
        if (!node->is_regular()) break;  // the kernel walks the path again, and knows what to do with it

        auto handle = co_await fs_.opener.open_by_handle(node, caller, creation.mode);
        if (failed_with(handle, Status::stale)) continue;
        if (!handle) co_return base::fail(handle);
        if (creation.truncate && fs_.size_of(*node) > 0) {
            Changes changes;
            changes.size = 0;
            const base::Result<> truncated =
                co_await fs_.metadata.change(node, caller.credentials, changes, handle->get());
            if (!truncated) {
                co_await fs_.opener.release(std::move(*handle));
                co_return base::fail(truncated);
            }
        }
        co_return Created{&fs_.names.set(directory, text, node), std::move(*handle)};
    }
    co_return base::fail(ESTALE);
}

base::Task<base::Result<Tree::Created>> Tree::create_new(Node& directory, std::string_view text,
                                                         const Caller& caller, const Creation& creation) {
    const NewAttributes attributes = attributes_for(creation.permissions);
    const Credentials credentials = fs_.fit_groups(caller.credentials, directory);
    Client::Opening opening{std::make_shared<Open>(fs_.client, credentials, creation.mode.share_access)};
    OpenArguments arguments = fs_.client.open_arguments(*opening.open, false);
    arguments.claim = OpenArguments::Claim::name;
    arguments.name = text;
    arguments.create = &attributes;

    OwnChange change(fs_.nodes, directory);
    Compound compound("OPEN");
    compound.putfh(directory.handle).savefh().open(arguments).getfh().getattr(fs_.attributes);
    compound.restorefh().getattr(kVolatileAttrs);
    const Answer response = co_await fs_.call(directory, compound, credentials, &opening);
    if (!response) co_return base::fail(response);
    change.confirm(response->change, nth_attributes(*response, 1), response->sent);
    fs_.client.give_back(opening.delegation);
    if (!response->done(Op::getfh)) co_return fail(response->status);

    NodePtr node;
    if (response->done(Op::getattr)) {
        node = fs_.nodes.obtain(response->handle, response->attributes[0], response->sent);
    } else {  // its ACL was too large for the reply cache
        node = fs_.nodes.obtain_regular(response->handle);
        co_await fs_.nodes.refresh(*node, credentials);
    }
    if (!node || !node->is_regular())
        co_return base::fail(EIO, "the server created something other than a file");
    co_return Created{&fs_.names.set(directory, text, node), fs_.opener.attach(node, opening.open, caller)};
}

base::Task<base::Result<Name*>> Tree::make(Node& directory, std::string_view text, const Caller& caller,
                                           const NewObject& object, Permissions permissions) {
    const NewAttributes attributes = attributes_for(permissions);
    while (true) {
        const Timestamp not_before = directory.stat.mtime;
        OwnChange change(fs_.nodes, directory);
        Compound compound("CREATE");
        compound.putfh(directory.handle)
            .savefh()
            .create(text, object, attributes)
            .getfh()
            .getattr(fs_.attributes);
        compound.restorefh().getattr(kVolatileAttrs);
        const Answer response = co_await fs_.call(directory, compound, caller.credentials);
        if (!response && !in_doubt(response)) co_return refused(directory, text, response);
        if (response) change.confirm(response->change, nth_attributes(*response, 1), response->sent);
        if (response && response->done(Op::getattr)) {
            const NodePtr node = fs_.nodes.obtain(response->handle, response->attributes[0], response->sent);
            if (!node || node == fs_.root) co_return base::fail(EIO, "the server created something else");
            if (object.type == FileType::symlink)
                node->link_target = std::make_unique<std::string>(object.target);
            co_return &fs_.names.set(directory, text, node);
        }
        const base::Result<Name*> name =
            co_await settle_creation(directory, text, caller, object.type, not_before);
        if (!name || *name != nullptr) co_return name;
        if (response) co_return base::fail(ENOENT);
    }
}

base::Task<base::Result<Name*>> Tree::link(NodePtr node, Node& directory, std::string_view text,
                                           const Caller& caller) {
    if (node->file_if_any() != nullptr) fs_.client.give_back(node->file().delegation);
    co_await fs_.writer.drain(node);
    const Credentials credentials = fs_.fit_groups(caller.credentials, directory);
    while (true) {
        OwnChange change(fs_.nodes, directory);
        OwnChange file_change(fs_.nodes, *node);
        Compound compound("LINK");
        compound.putfh(node->handle).getattr({Attr::change}).savefh().putfh(directory.handle).link(text);
        compound.getattr(kVolatileAttrs).restorefh().getattr(kVolatileAttrs);
        const Answer response = co_await fs_.call(*node, compound, credentials);
        if (response) {
            change.confirm(response->change, nth_attributes(*response, 1), response->sent);
            file_change.began_at(response->attributes[0].stat.change);
            if (response->status == Status::ok) {
                fs_.nodes.apply(*node, response->attributes[2], response->sent);
            } else {
                Nodes::expire(*node);
            }
            co_return &fs_.names.set(directory, text, node);
        }
        if (failed_with(response, Status::stale)) fs_.note_stale(directory);
        if (!in_doubt(response)) co_return refused(directory, text, response);
        const base::Result<NodePtr> found = co_await look(directory, text, caller);
        if (!found) co_return base::fail(found);
        if (*found == node) co_return Names::find(directory, text);
    }
}

base::Task<base::Result<>> Tree::send_remove(Node& directory, std::string_view text, const Caller& caller) {
    const NodePtr node = cached_node(directory, text);
    while (true) {
        OwnChange change(fs_.nodes, directory);
        Compound compound("REMOVE");
        compound.putfh(directory.handle).remove(text).getattr(kVolatileAttrs);
        const Answer response = co_await fs_.call(directory, compound, caller.credentials);
        if (response) {
            change.confirm(response->change, nth_attributes(*response, 0), response->sent);
            fs_.names.set(directory, text, nullptr);
            break;
        }
        if (!in_doubt(response)) co_return refused(directory, text, response);
        const base::Result<NodePtr> found = co_await look(directory, text, caller);
        if (!found) co_return base::fail(found);
        if (!*found || (node && *found != node)) break;
    }
    if (node) Nodes::expire(*node);
    co_return base::Result<>{};
}

base::Task<base::Result<>> Tree::send_rename(Node& from, std::string_view from_text, Node& to,
                                             std::string_view to_text, const Caller& caller) {
    const NodePtr node = cached_node(from, from_text);
    const NodePtr replaced = cached_node(to, to_text);
    Credentials credentials = fs_.fit_groups(caller.credentials, to);
    if (node) credentials = fs_.fit_groups(credentials, *node);
    while (true) {
        OwnChange from_change(fs_.nodes, from);
        std::optional<OwnChange> to_change;
        if (&to != &from) to_change.emplace(fs_.nodes, to);
        Compound compound("RENAME");
        compound.putfh(from.handle)
            .savefh()
            .putfh(to.handle)
            .rename(from_text, to_text)
            .getattr(kVolatileAttrs);
        if (to_change) compound.restorefh().getattr(kVolatileAttrs);
        const Answer response = co_await fs_.call(from, compound, credentials);
        if (response) {
            from_change.confirm(response->change, nth_attributes(*response, to_change ? 1 : 0),
                                response->sent);
            if (to_change)
                to_change->confirm(response->target_change, nth_attributes(*response, 0), response->sent);
            break;
        }
        if (failed_with(response, Status::stale)) fs_.note_stale(to);
        if (!in_doubt(response)) co_return refused(from, from_text, response);
        Nodes::expire(to);
        const base::Result<NodePtr> found = co_await look(from, from_text, caller);
        if (!found) co_return base::fail(found);
        if (!*found || (node && *found != node)) break;
    }
    // The kernel moves its entry, with the time that it has left.
    const Name* old_name = Names::find(from, from_text);
    const base::Time lent_until = old_name != nullptr ? old_name->lent_until : base::Time{};
    fs_.names.set(from, from_text, nullptr);
    Name& name = fs_.names.set(to, to_text, node);
    if (node) {
        name.lent_until = lent_until;
        to.directory().lent.push_back(name);
        Nodes::expire(*node);
    } else {
        fs_.names.erase(name);
    }
    if (replaced) Nodes::expire(*replaced);
    co_return base::Result<>{};
}

// A delegation would be recalled, and writes would find the file gone.
base::Task<> Tree::prepare_to_lose_name(NodePtr node) {
    if (!node) co_return;
    if (node->is_directory()) co_await await_unhiding(node);
    if (node->file_if_any() == nullptr) co_return;
    fs_.client.give_back(node->file().delegation);
    if (node->file().handles.empty()) co_await fs_.writer.flush(node);
}

// close(2) returns before the kernel sends the release that removes a hidden name.
base::Task<> Tree::await_unhiding(NodePtr directory) {
    Directory& state = directory->directory();
    if (state.hidden > state.unhiding) co_await state.changed.wait_for(100ms);
    while (state.unhiding > 0) co_await state.changed.wait();
}

base::Task<base::Result<>> Tree::remove(Node& directory, std::string_view text, const Caller& caller) {
    const NodePtr node = cached_node(directory, text);
    if (is_hidden_as(node, text)) {
        co_await await_unhiding(node->file().hidden_in);
        co_return is_hidden_as(node, text) ? base::fail(EBUSY) : base::Result<>{};
    }
    co_await prepare_to_lose_name(node);
    if (!must_hide(node)) co_return co_await send_remove(directory, text, caller);

    const std::string hidden = hidden_name(*node);
    const base::Result<> renamed = co_await send_rename(directory, text, directory, hidden, caller);
    if (renamed) co_await note_hidden(node, directory, hidden, caller);
    co_return renamed;
}

base::Task<base::Result<>> Tree::rename(Node& from, std::string_view from_text, Node& to,
                                        std::string_view to_text, const Caller& caller) {
    const NodePtr node = cached_node(from, from_text);
    const NodePtr replaced = cached_node(to, to_text);
    if (is_hidden_as(node, from_text) || is_hidden_as(replaced, to_text)) co_return base::fail(EBUSY);
    if (node && node->file_if_any() != nullptr) fs_.client.give_back(node->file().delegation);
    // Whoever finds the file under its new name should find what was written to it.
    if (node) co_await fs_.writer.drain(node);
    co_await prepare_to_lose_name(replaced);
    if (!must_hide(replaced)) co_return co_await send_rename(from, from_text, to, to_text, caller);

    // A second link keeps the old file, so that the name is never absent. Not every server allows one.
    const std::string hidden = hidden_name(*replaced);
    const base::Result<Name*> linked = co_await link(replaced, to, hidden, caller);
    base::Result<> moved = base::fail(EIO);
    if (!linked) moved = co_await send_rename(to, to_text, to, hidden, caller);
    const base::Result<> renamed = co_await send_rename(from, from_text, to, to_text, caller);
    if (renamed && (linked || moved)) {
        co_await note_hidden(replaced, to, hidden, caller);
    } else if (linked) {
        co_await send_remove(to, hidden, caller);
    } else if (moved) {
        co_await send_rename(to, hidden, to, to_text, caller);
    }
    co_return renamed;
}

base::Task<> Tree::note_hidden(NodePtr node, Node& directory, const std::string& text, const Caller& caller) {
    File& file = node->file();
    Names::take_back(directory, text);
    file.hidden_in = directory.shared_from_this();
    file.hidden_as = text;
    file.hidden_by = caller.credentials;
    ++directory.directory().hidden;
    if (!file.handles.empty()) co_return;
    ++directory.directory().unhiding;  // it was closed meanwhile
    co_await unhide(node, file.hidden_in);
}

base::Task<> Tree::unhide(NodePtr node, NodePtr directory) {
    File& file = node->file();
    if (file.hidden_in) {
        const Caller caller{file.hidden_by};
        const std::string text = file.hidden_as;
        co_await fs_.writer.flush(node);
        fs_.client.give_back(file.delegation);
        // A listing may have shown the name to the kernel.
        const Name* name = Names::find(*directory, text);
        if (name != nullptr && name->lent_until > base::now()) fs_.kernel.invalidate_name(*name);
        const base::Result<> removed = co_await send_remove(*directory, text, caller);
        if (!removed && removed.error().code != ENOENT && removed.error().code != ESTALE) {
            base::log::warning("{} could not be removed: {}", text, base::describe(removed.error()));
        }
        if (std::exchange(file.hidden_in, nullptr)) --directory->directory().hidden;
    }
    --directory->directory().unhiding;
    directory->directory().changed.notify_all();
}

}  // namespace nfs
