#include "nfs/fs/names.h"

#include "nfs/fs/file_system.h"

namespace nfs {

Name::~Name() {
    cache.unlist(*this);
    if (node && node->name == this) node->name = nullptr;
}

void Names::unlist(Name& name) {
    if (!name.Hook<ByAge>::is_linked()) return;
    name.Hook<ByAge>::unlink();
    --listed_;
}

Name* Names::find(const Node& directory, std::string_view text) {
    if (directory.directory_if_any() == nullptr) return nullptr;
    auto& names = directory.directory_if_any()->names;
    const auto found = names.find(text);
    return found == names.end() ? nullptr : &found->second;
}

base::Duration Names::time_left(const Name& name, base::Time now) const {
    const LookupCache policy = fs_.config.lookup_cache;
    const Node& parent = name.parent;
    if (policy == LookupCache::none || (policy == LookupCache::positive && !name.node) ||
        name.seen < parent.directory_if_any()->names_since) {
        return {};
    }
    const bool renewable = name.seen >= parent.directory_if_any()->unsure_at;
    const base::Time confirmed = renewable ? std::max(name.seen, parent.fetched) : name.seen;
    return std::max(confirmed + parent.lifetime - now, base::Duration{});
}

base::Duration Names::lend(Name& name, base::Time now) {
    // Without the kernel's own check, every step of every user's path must come here to be authorised.
    if (fs_.sharing == Sharing::server_checks) return {};
    if (name.node && name.node->name == nullptr) name.node->name = &name;
    if (name.node && name.node->name != &name) return {};
    const base::Duration left = time_left(name, now);
    name.Hook<Lent>::unlink();
    if (left.count() > 0) {
        name.lent_until = now + left;
        name.parent.directory().lent.push_back(name);
    }
    return left;
}

void Names::take_back(Node& directory, std::string_view text) {
    if (Name* name = find(directory, text)) {
        name->lent_until = {};
        name->Hook<Lent>::unlink();
    }
}

Evidence Names::witness(Node& directory, const Attributes* attributes, base::Time sent) {
    const base::Time before = directory.directory().names_since;
    if (attributes != nullptr) fs_.nodes.apply(directory, *attributes, sent);
    const base::Time after = directory.directory().names_since;
    return {sent, after != before ? after : sent};
}

// The name no longer says what it did. If the kernel has it, it must hear of that.
void Names::detach(Name& name) {
    if (name.lent_until != base::Time{} && name.lent_until + std::chrono::seconds(1) > base::now()) {
        fs_.kernel.invalidate_name(name);
        if (name.node) name.node->misnamed = true;
    }
    name.lent_until = {};
    name.Hook<Lent>::unlink();
    if (name.node && name.node->name == &name) name.node->name = nullptr;
}

Name& Names::record(Node& directory, std::string_view text, NodePtr node, const Evidence& evidence) {
    Name* name = find(directory, text);
    if (name != nullptr && name->seen > evidence.sent && name->node != node) return *name;
    if (name == nullptr) {
        const auto added = directory.directory().names.try_emplace(std::string(text), *this, directory).first;
        name = &added->second;
        name->text = added->first;
    }
    if (name->node != node) {
        detach(*name);
        name->node = std::move(node);
    }
    name->seen = std::max(name->seen, evidence.as_of);
    if (name->node && name->node != fs_.root) {
        Name*& first = name->node->name;
        // The first name stays while the kernel may be using it, so that opening checks it.
        if (first == nullptr || (first != name && first->lent_until < evidence.sent)) {
            if (first != nullptr && !first->Hook<ByAge>::is_linked()) {
                by_age_.push_back(*first);
                ++listed_;
            }
            first = name;
        }
    }
    unlist(*name);
    by_age_.push_back(*name);
    ++listed_;
    fs_.schedule_sweep(listed_ > kMaxNames);
    return *name;
}

Name& Names::set(Node& directory, std::string_view text, NodePtr node) {
    take_back(directory, text);
    const base::Time now = base::now();
    return record(directory, text, std::move(node), {now, now});
}

void Names::erase(Name& name) {
    detach(name);
    // Dropping the node can take the name's own directory with it, if stale names form a cycle.
    const NodePtr node = std::move(name.node);
    auto& names = name.parent.directory().names;
    names.erase(names.find(name.text));
}

void Names::invalidate(Node& directory) {
    Directory& state = directory.directory();
    const base::Time now = base::now();
    state.names_since = now;
    state.listing_cookie = state.misses = 0;  // a listing would not last either
    Listings::invalidate(directory);
    for (; !state.lent.empty(); state.lent.pop_front()) {
        if (state.lent.front().lent_until > now) fs_.kernel.invalidate_name(state.lent.front());
    }
}

bool Names::sweep(base::Time seen_before) {
    while (!by_age_.empty() && (listed_ > kMaxNames * 7 / 8 || by_age_.front().seen < seen_before)) {
        Name& name = by_age_.front();
        const bool in_use = name.node && name.node->name == &name && name.node->kernel.lookups > 0;
        if (in_use) {
            unlist(name);  // it goes when the kernel forgets the node
        } else {
            erase(name);
        }
    }
    return !by_age_.empty();
}

Name* Names::cached(Node& directory, std::string_view text, const Caller& caller, Intent intent) const {
    Name* name = find(directory, text);
    const base::Time now = base::now();
    if (name == nullptr || time_left(*name, now).count() == 0) return nullptr;
    if (!fs_.nodes.allows(directory, caller.credentials, access::kLookup, now)) return nullptr;
    if (!name->node) return name;
    // A kernel that asks for a name it may still use has its reasons: it is creating, or met ESTALE.
    const bool forced = name->Hook<Lent>::is_linked() && name->lent_until > now;
    const bool checked_at_open = name->node->name == name;
    if (may_create(intent) || forced || (!checked_at_open && name->node->is_regular())) return nullptr;
    return fs_.nodes.fresh(*name->node, now) ? name : nullptr;
}

base::Task<base::Result<Name*>> Names::lookup(Node& directory, std::string_view text, const Caller& caller,
                                              Intent intent) {
    if (text.size() > fs_.info.max_name) co_return base::fail(ENAMETOOLONG);
    Name* name = fs_.opener.retried_name(directory, text, caller);
    if (name == nullptr) name = cached(directory, text, caller, intent);
    if (name == nullptr && !may_create(intent) && directory.directory().listing) {
        co_await directory.directory().changed.wait();
        name = cached(directory, text, caller, intent);
    }
    if (name != nullptr) {
        ++fs_.stats.counters.lookup_hits;
        fs_.prefetcher.note_hit(directory);
        co_return name;
    }
    ++fs_.stats.counters.lookup_misses;
    take_back(directory, text);
    const base::Result<Name*> found = co_await ask(directory, text, caller, intent);
    if (!found && found.error().code == ESTALE && may_create(intent)) {
        // The kernel walks a path again after ESTALE, except when it was looking up a name to create. If
        // the name is absent, saying so lets the creation itself fail with ESTALE.
        const bool absent = co_await absent_by_path(directory, text, caller);
        if (absent) co_return base::fail(ENOENT);
    }
    if (!found || !(*found)->node || may_create(intent)) co_return found;
    // A listing would save nothing for a file that is being read: its open costs the same one call.
    if (intent != Intent::read || !(*found)->node->is_regular()) fs_.prefetcher.note_miss(directory, caller);
    co_return found;
}

// Whether the path that led to a directory, which has gone, now leads to no such name.
base::Task<bool> Names::absent_by_path(Node& directory, std::string_view text, const Caller& caller) {
    std::vector<std::string> path{std::string(text)};
    const Node* top = &directory;
    for (; top->name != nullptr && path.size() < kMaxDepth; top = top->parent())
        path.emplace_back(top->name->text);
    if (top != fs_.root.get()) co_return false;
    for (NodePtr node = fs_.root; node; path.pop_back()) {
        if (path.empty() || !node->is_directory()) co_return false;
        const base::Result<Name*> name = co_await ask(*node, path.back(), caller, Intent::unknown);
        if (!name) co_return false;
        node = (*name)->node;
    }
    co_return true;
}

base::Task<base::Result<Name*>> Names::ask(Node& directory, std::string_view text, const Caller& caller,
                                           Intent intent) {
    const base::Time now = base::now();
    const bool check_directory = !fs_.nodes.allows(directory, caller.credentials, access::kLookup, now);
    // A caller that is opening gets the open and the data in the same call, if the name turns out to be a
    // file.
    const Name* known = find(directory, text);
    const bool speculate = intent == Intent::read && (known == nullptr || !known->node) &&
                           fs_.client.session().limits().max_operations >= 12;

    Compound compound("LOOKUP");
    compound.putfh(directory.handle);
    if (check_directory) compound.getattr(fs_.attributes).access();
    const size_t lookup_at = compound.operations().size();
    compound.lookup(text).getfh().getattr(fs_.attributes);
    const size_t lookup_end = compound.operations().size();
    Client::Opening opening;
    if (speculate) opening = fs_.opener.speculate(compound, caller);
    const Answer response = co_await fs_.call(directory, compound, caller.credentials, &opening, lookup_at);
    if (!response) co_return base::fail(response);

    const Evidence evidence =
        witness(directory, check_directory ? response->attributes.data() : nullptr, response->sent);
    NodePtr node;
    if (response->completed >= lookup_end) {
        node =
            fs_.nodes.obtain(response->handle, response->attributes[check_directory ? 1 : 0], response->sent);
        if (!node) co_return base::fail(EIO, "the server gave no file type");
        if (node == fs_.root) co_return base::fail(ELOOP);
    } else if (response->status != Status::noent && response->status != Status::stale) {
        co_return fail(response->status);
    }
    if (check_directory) {
        // Where the OPEN's own ACCESS has followed, the lookup itself is the evidence.
        Nodes::grant(directory, caller.credentials, speculate ? access::kLookup : response->allowed,
                     response->sent);
    }
    Name& name = record(directory, text, node, evidence);
    if (speculate && response->done(Op::open)) fs_.opener.keep_speculation(node, opening, *response, caller);
    co_return &name;
}

}  // namespace nfs
