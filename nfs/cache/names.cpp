#include "nfs/cache/names.h"

namespace nfs {

Name::~Name() {
    cache_.unlist(*this);
    cache_.detach(*this);
}

bool Name::undisputed() const {
    return seen_ > directory_.invalidated();
}

Names::Names(const Config& config, const Events& events, Chores& chores)
    : config_(config), events_(events), chores_(chores) {
    chores.add([this](base::Time now) { return sweep(now); });
}

const Name* Names::find(const Node& directory, std::string_view text) {
    if (!directory.children_) return nullptr;
    const auto found = directory.children_->find(text);
    return found == directory.children_->end() ? nullptr : &found->second;
}

NodeRef Names::node_of(const Node& directory, std::string_view text) {
    const Name* name = find(directory, text);
    return name != nullptr ? name->node_ : nullptr;
}

base::Duration Names::time_left(const Name& name, base::Time now) const {
    const LookupCache policy = config_.lookup_cache;
    const Node& directory = name.directory_;
    if (policy == LookupCache::none || (policy == LookupCache::positive && !name.node_) ||
        !name.undisputed()) {
        return {};
    }
    const bool renewable = name.seen_ >= directory.presumed();
    const base::Time confirmed = renewable ? std::max(name.seen_, directory.fetched()) : name.seen_;
    return std::max(confirmed + directory.lifetime() - now, base::Duration{});
}

Name& Names::obtain(Node& directory, std::string_view text) {
    if (!directory.children_) directory.children_ = std::make_unique<Named::Children>();
    auto& names = *directory.children_;
    auto found = names.find(text);
    if (found == names.end()) {
        found = names.try_emplace(std::string(text), *this, directory).first;
        found->second.text_ = found->first;
    }
    return found->second;
}

Entry Names::record(Node& directory, std::string_view text, NodeRef node, const Evidence& evidence) {
    Name& name = obtain(directory, text);
    if (name.node_ != node && evidence.sent < name.ordered_) return {std::move(node)};
    if (name.node_ != node && name.known()) events_.name_changed(directory, text, name.node_.get(), {});
    name.ordered_ = std::max(name.ordered_, evidence.sent);
    assign(name, std::move(node), evidence.as_of);
    return entry_of(name);
}

Entry Names::set(Node& directory, std::string_view text, NodeRef node, const Evidence& evidence,
                 Origin origin) {
    Name& name = obtain(directory, text);
    events_.name_changed(directory, text, name.node_.get(), origin);
    name.ordered_ = base::now();
    assign(name, std::move(node), evidence.as_of);
    return entry_of(name);
}

// The record stays, so that a reply which is still on its way cannot bring the old belief back.
void Names::distrust(Node& directory, std::string_view text) {
    Name& name = obtain(directory, text);
    events_.name_changed(directory, text, name.node_.get(), {});
    name.ordered_ = base::now();
    assign(name, nullptr, {});
    name.seen_ = {};
}

void Names::assign(Name& name, NodeRef node, base::Time seen) {
    if (name.node_ != node) {
        detach(name);
        name.node_.swap(node);
        name.seen_ = {};
    }
    name.seen_ = std::max(name.seen_, seen);
    if (name.node_) {
        Name* const earlier = std::exchange(name.node_->name_, &name);
        if (earlier != nullptr && !earlier->is_linked()) list(*earlier);
    }
    list(name);
}

void Names::detach(Name& name) {
    if (name.node_ && name.node_->name_ == &name) name.node_->name_ = nullptr;
}

void Names::list(Name& name) {
    unlist(name);
    by_age_.push_back(name);
    ++listed_;
    chores_.schedule_sweep(listed_ > kMaxNames);
}

void Names::unlist(Name& name) {
    if (!name.is_linked()) return;
    name.unlink();
    --listed_;
}

void Names::erase(Name& name) {
    // Dropping the node can take the name's own directory with it, if stale names form a cycle.
    const NodeRef node = name.node_;
    auto& names = *name.directory_.children_;
    names.erase(names.find(name.text_));
}

void Names::unpin(Node& node) {
    if (--node.pins_ > 0) return;
    if (node.name_ != nullptr) erase(*node.name_);
    chores_.schedule_sweep();
}

bool Names::sweep(base::Time now) {
    constexpr base::Duration kKeep = std::chrono::seconds(120);
    while (!by_age_.empty() && (listed_ > kMaxNames * 7 / 8 || by_age_.front().ordered_ < now - kKeep)) {
        Name& name = by_age_.front();
        if (name.node_ && name.node_->name_ == &name && name.node_->pins_ > 0) {
            unlist(name);  // it goes with the last pin
        } else {
            erase(name);
        }
    }
    return !by_age_.empty();
}

}  // namespace nfs
