#include "nfs/fs/nodes.h"

#include <malloc.h>

#include "nfs/fs/file_system.h"

namespace nfs {

Node::~Node() {
    table.remove(*this);
}

bool File::has_writer() const {
    return std::any_of(handles.begin(), handles.end(), std::mem_fn(&Handle::writable));
}

File& Node::file() {
    if (!file_) file_ = std::make_unique<File>(*this);
    return *file_;
}

Directory& Node::directory() {
    if (!directory_) directory_ = std::make_unique<Directory>();
    return *directory_;
}

void Nodes::remove(Node& node) {
    const auto found = table_.find(node.handle);
    if (found != table_.end() && found->second == &node) table_.erase(found);
    if (node.file_if_any() != nullptr) {
        fs_.client.give_back(node.file().delegation);
        Reader::drop(node.file());
    }
    if (node.directory_if_any() != nullptr) Listings::invalidate(node);
}

void Nodes::shrink() {
    constexpr size_t kWorthwhile = 4096;
    if (peak_ < table_.size() + std::max(kWorthwhile, table_.size() / 4)) return;
    peak_ = table_.size();
    table_.rehash(0);
    malloc_trim(0);
}

NodePtr Nodes::find(const FileHandle& handle) const {
    const auto found = table_.find(handle);
    return found == table_.end() ? nullptr : found->second->shared_from_this();
}

NodePtr Nodes::obtain(const FileHandle& handle, const Attributes& attributes, base::Time sent) {
    if (handle.empty() || !attributes.present.has(Attr::type)) return nullptr;
    NodePtr node = find(handle);
    if (node && node->stat.type != attributes.stat.type) {  // the server has reused the handle
        table_.erase(handle);
        node = nullptr;
    }
    if (!node) {
        node = std::make_shared<Node>(*this, handle);
        node->stat = attributes.stat;
        table_.emplace(node->handle, node.get());
        peak_ = std::max(peak_, table_.size());
    }
    apply(*node, attributes, sent);
    return node;
}

NodePtr Nodes::obtain_regular(const FileHandle& handle) {
    Attributes only_type;
    only_type.present.set(Attr::type);
    only_type.stat.type = FileType::regular;
    return obtain(handle, only_type, {});
}

void Nodes::apply(Node& node, const Attributes& attributes, base::Time sent) {
    const Stat& fresh = attributes.stat;
    Stat& stat = node.stat;
    if (!attributes.present.has(Attr::change) || !attributes.present.has(Attr::size)) return expire(node);
    // Replies that were on the wire together may arrive in either order.
    const bool crossed = sent < node.applied;
    if (crossed && std::tie(fresh.change, fresh.size) < std::tie(stat.change, stat.size)) return;

    const bool full = attributes.present.has(Attr::type);
    const bool changed = fresh.change != stat.change || fresh.size != stat.size || fresh.mtime != stat.mtime;
    const bool foreign = changed && node.changing == 0;
    const base::Time now = base::now();
    const base::Duration shortest = node.is_directory() ? fs_.config.acdirmin : fs_.config.acregmin;
    const base::Duration longest = node.is_directory() ? fs_.config.acdirmax : fs_.config.acregmax;
    // As in nfs(5): the longer a file has stayed the same, the longer its attributes are believed.
    if (changed || now - node.fetched >= node.lifetime) {
        node.lifetime = std::min(changed ? shortest : std::max(shortest, node.lifetime * 2), longest);
    }

    if (full) {
        if (fresh.mode != stat.mode || fresh.uid != stat.uid || fresh.gid != stat.gid) node.access.clear();
        const FileType type = stat.type;
        stat = fresh;
        stat.type = type;
        node.acl = attributes.acl;
    } else {
        stat.change = fresh.change;
        stat.size = fresh.size;
        stat.links = fresh.links;
        stat.space_used = fresh.space_used;
        stat.atime = fresh.atime;
        stat.ctime = fresh.ctime;
        stat.mtime = fresh.mtime;
    }
    node.fetched = std::max(node.fetched, sent);
    node.applied = now;
    if (foreign) invalidate(node);
    node.complete |= full;
}

void Nodes::invalidate(Node& node) {
    ++node.version;
    expire(node);
    node.access.clear();
    node.link_target = nullptr;
    if (node.directory_if_any() != nullptr) fs_.names.invalidate(node);
    if (File* file = node.file_if_any()) {
        Reader::drop(*file);
        if (file->writes && file->writes->extents.empty()) file->writes->end = 0;
    }
    if (node.kernel.caching_opens > 0) fs_.kernel.invalidate_data(node);
}

bool Nodes::delegated(const Node& node, base::Time now) const {
    return node.file_if_any() != nullptr && fs_.client.trusts(node.file_if_any()->delegation, now);
}

base::Duration Nodes::time_left(const Node& node, base::Time now) const {
    const WriteQueue* writes = node.writes();
    if (!node.complete || (writes != nullptr && writes->unwritten > 0)) return {};
    if (delegated(node, now)) return std::max<base::Duration>(fs_.config.acregmin, base::Duration{1});
    return std::max(node.fetched + node.lifetime - now, base::Duration{});
}

base::Task<base::Result<>> Nodes::refresh(Node& node, const Credentials& credentials) {
    ++fs_.stats.counters.attribute_misses;
    Compound compound("GETATTR");
    compound.putfh(node.handle).getattr(fs_.attributes);
    const Answer response = co_await fs_.call(node, compound, credentials);
    if (!response) co_return base::fail(response);
    apply(node, response->attributes[0], response->sent);
    co_return base::Result<>{};
}

void Nodes::grant(Node& node, const Credentials& credentials, uint32_t allowed, base::Time checked) {
    constexpr size_t kMaxUsers = 64;
    std::erase_if(node.access, [&](const Node::Access& entry) { return *entry.credentials == *credentials; });
    if (node.access.size() == kMaxUsers) node.access.erase(node.access.begin());
    node.access.push_back({credentials, allowed, checked});
}

bool Nodes::allows(const Node& node, const Credentials& credentials, uint32_t wanted, base::Time now) const {
    // The server's idea of a user's groups can change while the file does not.
    const base::Duration longest = node.is_directory() ? fs_.config.acdirmax : fs_.config.acregmax;
    return fresh(node, now) &&
           std::any_of(node.access.begin(), node.access.end(), [&](const Node::Access& entry) {
               return (wanted & ~entry.allowed) == 0 && now - entry.checked < longest &&
                      *entry.credentials == *credentials;
           });
}

base::Task<base::Result<>> Nodes::check_access(Node& node, const Credentials& credentials, uint32_t wanted) {
    if (allows(node, credentials, wanted, base::now())) co_return base::Result<>{};
    co_return co_await ask_access(node, credentials, wanted);
}

base::Task<base::Result<>> Nodes::ask_access(Node& node, const Credentials& credentials, uint32_t wanted) {
    Compound compound("ACCESS");
    compound.putfh(node.handle).getattr(fs_.attributes).access();
    const Answer response = co_await fs_.call(node, compound, credentials);
    if (!response) co_return base::fail(response);
    apply(node, response->attributes[0], response->sent);
    grant(node, credentials, response->allowed, response->sent);
    if ((wanted & ~response->allowed) != 0) co_return base::fail(EACCES);
    co_return base::Result<>{};
}

OwnChange::OwnChange(Nodes& nodes, Node& node)
    : nodes_(nodes),
      node_(node),
      expected_(node.stat.change),
      overlaps_(node.changing++ > 0),
      accounted_(overlaps_) {}

OwnChange::~OwnChange() {
    --node_.changing;
    node_.modified = base::now();
    if (!accounted_ && node_.stat.change != expected_) nodes_.invalidate(node_);
}

void OwnChange::began_at(uint64_t change) {
    if (!std::exchange(accounted_, true) && change != expected_) nodes_.invalidate(node_);
}

void OwnChange::confirm(const ChangeInfo& info, const Attributes* after, base::Time sent) {
    accounted_ = true;
    if (after != nullptr) {
        nodes_.apply(node_, *after, sent);
    } else {
        Nodes::expire(node_);
    }
    if (info.before != expected_ || info.after != node_.stat.change) nodes_.invalidate(node_);
    if (!info.atomic) node_.directory().unsure_at = base::now();
    ++node_.version;
    Listings::invalidate(node_);
}

}  // namespace nfs
