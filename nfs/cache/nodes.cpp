#include "nfs/cache/nodes.h"

#include <malloc.h>

namespace nfs {

Node::~Node() {
    table_.remove(*this);
}

Nodes::Nodes(const Config& config, const Client& client, const Events& events, Chores& chores)
    : config_(config), client_(client), events_(events) {
    chores.add([this](base::Time) {
        shrink();
        return false;
    });
}

void Nodes::remove(Node& node) {
    const auto found = table_.find(node.handle());
    if (found != table_.end() && found->second == &node) table_.erase(found);
    forgotten_change_ = std::max(forgotten_change_, node.changed_);
    events_.node_gone(node);
}

// Gives memory back after many nodes have gone.
void Nodes::shrink() {
    constexpr size_t kWorthwhile = 4096;
    if (peak_ < table_.size() + std::max(kWorthwhile, table_.size() / 4)) return;
    peak_ = table_.size();
    table_.rehash(0);
    malloc_trim(0);
}

NodeRef Nodes::find(const FileHandle& handle) const {
    const auto found = table_.find(handle);
    return found == table_.end() ? nullptr : found->second->shared_from_this();
}

NodeRef Nodes::obtain(const FileHandle& handle, FileType type) {
    NodeRef node = find(handle);
    if (node && node->stat_.type == type) return node;
    if (node) table_.erase(handle);  // the server has reused the handle
    node = std::make_shared<Node>(*this, handle);
    node->stat_.type = type;
    // It may be such a node, brought back by a reply from before the change.
    node->outdated_ = node->changed_ = forgotten_change_;
    table_.emplace(node->handle(), node.get());
    peak_ = std::max(peak_, table_.size());
    return node;
}

NodeRef Nodes::obtain(const FileHandle& handle, const Attributes& attributes, base::Time sent) {
    if (handle.empty() || !attributes.present.has(Attr::type)) return nullptr;
    NodeRef node = obtain(handle, attributes.stat.type);
    judge(*node, attributes, sent);
    return node;
}

void Nodes::expire(Node& node, Origin origin) {
    node.outdated_ = base::now();
    events_.attributes_changed(node, origin);
}

void Nodes::invalidate(Node& node) {
    expire(node);
    drop_content(node);
}

void Nodes::give_up(Node& node) {
    node.lifetime_ = {};
    invalidate(node);
}

void Nodes::drop_content(Node& node) {
    revoke(node);
    node.invalidated_ = base::now();
    node.link_target_ = nullptr;
    node.first_read_ = base::Time::max();
    if (node.is_directory()) events_.names_changed(node);
    events_.data_changed(node, {});
}

void Nodes::resolve_doubt(Node& node) {
    if (node.is_directory() && node.presumed_ > node.invalidated_) drop_content(node);
    if (node.first_read_ > node.presumed_) return;
    node.first_read_ = base::Time::max();
    events_.data_changed(node, {});
}

void Nodes::set_link_target(Node& node, std::string_view target) {
    node.link_target_ = std::make_unique<std::string>(target);
}

std::shared_ptr<Delegation> Nodes::set_delegation(Node& node, std::shared_ptr<Delegation> delegation) {
    return std::exchange(node.delegation_, std::move(delegation));
}

base::Duration Nodes::time_left(const Node& node, base::Time now) const {
    if (!node.complete()) return {};
    if (delegated(node, now)) return std::max<base::Duration>(config_.acregmin, base::Duration{1});
    return std::max(node.fetched_ + node.lifetime_ - now, base::Duration{});
}

void Nodes::grant(Node& node, const Identity& identity, uint32_t allowed, const Evidence& evidence) {
    constexpr size_t kMaxUsers = 64;
    std::erase_if(node.grants_, [&](const Node::Grant& known) { return known.identity == identity; });
    if (evidence.current && node.complete()) aliases_.note_access(node, identity.uid(), allowed);
    if (!evidence.current || !node.undisturbed_since(evidence.sent)) return;
    if (node.grants_.size() == kMaxUsers) node.grants_.erase(node.grants_.begin());
    node.grants_.push_back({identity, allowed, evidence.sent});
}

void Nodes::revoke(Node& node, std::optional<uint32_t> uid) {
    std::erase_if(node.grants_,
                  [uid](const Node::Grant& known) { return !uid || known.identity.uid() == uid; });
}

uint32_t Nodes::allowed(const Node& node, const Identity& identity, base::Time now) const {
    // The server's idea of a user's groups can change while the file does not.
    const base::Duration longest = node.is_directory() ? config_.acdirmax : config_.acregmax;
    const auto known = std::ranges::find(node.grants_, identity, &Node::Grant::identity);
    return known != node.grants_.end() && now - known->checked < longest && fresh(node, now) ? known->allowed
                                                                                             : 0;
}

bool Nodes::allows(const Node& node, const Identity& identity, uint32_t wanted, base::Time now) const {
    return (wanted & ~allowed(node, identity, now)) == 0;
}

}  // namespace nfs
