#include "nfs/ops/remover.h"

#include <fmt/core.h>

#include <cstdlib>

#include "base/log.h"

namespace nfs {

namespace {

std::string hidden_name(const Node& node) {
    return fmt::format(".nfs{:016x}{:08x}", node.stat().fileid, arc4random());
}

}  // namespace

bool Remover::is_hidden_as(const NodeRef& node, std::string_view name) const {
    const auto found = hidden_.find(node.get());
    return found != hidden_.end() && found->second.name == name;
}

// What a name leads to, as far as this client's own open files go. If it is `expected` to exist, it must.
Outcome<NodeRef> Remover::identify(Node& directory, std::string_view name, const Caller& caller,
                                   bool expected) {
    const Name* known = Names::find(directory, name);
    if (known != nullptr && (known->node() || (known->known() && !expected))) co_return known->node();
    const base::Result<Entry> entry = co_await use_.lookups.ask(directory, name, caller);
    if (!entry) co_return base::fail(entry);
    if (!entry->node && expected) co_return base::fail(ENOENT);
    co_return entry->node;
}

// The caller has the name's turn.
Outcome<> Remover::prepare(Victim& victim, Node& directory, std::string_view name, const Caller& caller) {
    while (victim.node) {
        const NodeRef node = victim.node;
        if (node->is_directory()) co_await await_closes(*node, caller);
        victim.turn.emplace(use_.turns, Turns::Kind::exclusive, node.get());
        co_await victim.turn->wait(caller);
        if (!use_.files.is_open(*node) || is_hidden(*node)) {
            co_await use_.writer.flush(*node, caller);  // or the writes of a close would find the file gone
            co_await use_.files.await_closes(*node, caller);
            break;
        }
        // Counting on another link that has gone would lose the file, so only the server's word will do.
        if (node->stat().links > 1 || !use_.nodes.fresh(*node, base::now())) {
            const base::Result<Entry> entry = co_await use_.lookups.ask(directory, name, caller);
            if (!entry) co_return base::fail(entry);
            victim.node = entry->node;
        }
        victim.must_hide = victim.node == node && node->stat().links <= 1;
        if (victim.node == node) break;
        victim.turn.reset();
    }
    co_return base::Result<>{};
}

Outcome<> Remover::remove(Node& directory, std::string_view name, const Caller& caller) {
    Turns::Turn turn(use_.turns, Turns::Kind::exclusive, &directory, name);
    co_await turn.wait(caller);
    const base::Result<NodeRef> node = co_await identify(directory, name, caller, true);
    if (!node) co_return base::fail(node);
    if (is_hidden_as(*node, name)) {
        co_await await_closes(directory, caller);
        co_return is_hidden_as(*node, name) ? base::fail(EBUSY) : base::Result<>{};
    }
    Victim victim{*node};
    const base::Result<> prepared = co_await prepare(victim, directory, name, caller);
    if (!prepared) co_return prepared;
    if (!victim.node) co_return base::fail(ENOENT);
    const Tree::Place place{directory, name, victim.node};
    if (!victim.must_hide) co_return co_await use_.tree.remove(place, caller);

    const std::string hidden = hidden_name(*victim.node);
    const Tree::Place aside{directory, hidden};
    const base::Result<Entry> renamed = co_await use_.tree.rename(place, aside, caller);
    if (!renamed) co_return base::fail(renamed);
    note_hidden({directory, hidden, victim.node}, caller);
    co_await remove_hidden(victim.node);  // in case it was closed meanwhile
    co_return base::Result<>{};
}

Outcome<Entry> Remover::rename(Node& from, std::string_view from_name, Node& to, std::string_view to_name,
                               const Caller& caller) {
    Turns::Turn turn(use_.turns, Turns::Kind::exclusive, &to, to_name);
    co_await turn.wait(caller);
    const base::Result<NodeRef> moved = co_await identify(from, from_name, caller, true);
    if (!moved) co_return base::fail(moved);
    const base::Result<NodeRef> replaced = co_await identify(to, to_name, caller, false);
    if (!replaced) co_return base::fail(replaced);
    if (is_hidden_as(*moved, from_name) || is_hidden_as(*replaced, to_name)) co_return base::fail(EBUSY);
    Victim victim{*replaced};
    const base::Result<> prepared = co_await prepare(victim, to, to_name, caller);
    if (!prepared) co_return base::fail(prepared);

    const Tree::Place source{from, from_name, *moved}, target{to, to_name, victim.node};
    if (!victim.must_hide || victim.node == *moved) co_return co_await move(source, target, caller);
    co_return co_await replace_open_file(source, target, caller);
}

// Few servers mind moving an open file, and programs often close one and rename it at once. So a RENAME waits
// for that CLOSE only after it has been refused.
Outcome<Entry> Remover::move(const Tree::Place& from, const Tree::Place& to, const Caller& caller) {
    const bool closing = use_.files.is_closing(*from.node);
    base::Result<Entry> renamed = co_await use_.tree.rename(from, to, caller);
    if (!closing || !(failed_with(renamed, Status::file_open) || failed_with(renamed, Status::access)))
        co_return renamed;
    co_await use_.files.await_closes(*from.node, caller);
    co_return co_await use_.tree.rename(from, to, caller);
}

// A second link keeps the old file, so that its name is never absent. Not every server allows one.
Outcome<Entry> Remover::replace_open_file(const Tree::Place& from, const Tree::Place& to,
                                          const Caller& caller) {
    const std::string hidden = hidden_name(*to.node);
    const Tree::Place aside{to.directory, hidden, to.node}, vacant{to.directory, hidden};
    const base::Result<Entry> linked = co_await use_.tree.link(aside, caller);
    base::Result<Entry> moved = base::fail(EIO);
    // Another client may have replaced the file first, and then there is nothing to keep.
    const bool gone = failed_with(linked, Status::stale) || failed_with(linked, Status::noent);
    if (!linked && !gone) moved = co_await use_.tree.rename(to, vacant, caller);
    if (linked || moved) note_hidden(aside, caller);

    base::Result<Entry> renamed = co_await move(from, to, caller);
    if (renamed) {
        co_await remove_hidden(to.node);  // in case it was closed meanwhile
    } else if (linked || moved) {
        const Caller unseen = hidden_.at(to.node.get()).remover;
        const Tree::Place back{to.directory, to.name};
        if (linked) co_await use_.tree.remove(aside, unseen);
        if (moved) co_await use_.tree.rename(aside, back, unseen);
        forget_hidden(*to.node);
    }
    co_return renamed;
}

void Remover::note_hidden(const Tree::Place& place, const Caller& caller) {
    // No front end knows of what is done to the hidden name later.
    hidden_[place.node.get()] = {
        place.directory.shared_from_this(), std::string(place.name), {caller.identity, caller.tag}};
    hidden_in_[&place.directory].insert(place.node.get());
}

void Remover::forget_hidden(const Node& node) {
    const Hidden hidden = std::move(hidden_.extract(&node).mapped());
    auto& others = hidden_in_[hidden.directory.get()];
    others.erase(&node);
    if (others.empty()) hidden_in_.erase(hidden.directory.get());
    unhidden_.notify_all();
}

base::Task<> Remover::unhide(NodeRef node) {
    if (!is_hidden(*node)) co_return;
    const Caller caller = hidden_.at(node.get()).remover;
    Turns::Turn turn(use_.turns, Turns::Kind::exclusive, node.get());
    co_await turn.wait(caller);
    co_await remove_hidden(node);
    unhidden_.notify_all();  // it may have been opened again
}

// The caller has the node's turn.
base::Task<> Remover::remove_hidden(const NodeRef& node) {
    if (!is_hidden(*node) || use_.files.is_open(*node)) co_return;
    const Hidden hidden = hidden_.at(node.get());
    co_await use_.writer.flush(*node, hidden.remover);
    co_await use_.files.await_closes(*node, hidden.remover);
    const Tree::Place place{*hidden.directory, hidden.name, node};
    const base::Result<> removed = co_await use_.tree.remove(place, hidden.remover);
    if (!removed && removed.error().code != ENOENT && removed.error().code != ESTALE)
        base::log::warning("{} could not be removed: {}", hidden.name, base::describe(removed.error()));
    forget_hidden(*node);
}

base::Task<> Remover::await_unhiding(const Node& directory, const Caller& caller) {
    const auto is_closed = [this](const Node* node) { return !use_.files.is_open(*node); };
    while (true) {
        const auto found = hidden_in_.find(&directory);
        if (found == hidden_in_.end() || std::none_of(found->second.begin(), found->second.end(), is_closed))
            break;
        co_await use_.monitor.wait(unhidden_, caller, Reason::other_operation);
    }
}

// The same, and since a front end may hear of a close a little late, it gives that a moment.
base::Task<> Remover::await_closes(const Node& directory, const Caller& caller) {
    const base::Time deadline = base::now() + std::chrono::milliseconds(100);
    while (hidden_in_.contains(&directory) && base::now() < deadline)
        co_await use_.monitor.wait(unhidden_, caller, Reason::other_operation, deadline);
    co_await await_unhiding(directory, caller);
}

}  // namespace nfs
