#include "fuse/kernel/path_walks.h"

#include <climits>

namespace fuse {

namespace {

// A walk can end without a word, as when the kernel refuses the open by itself.
constexpr std::chrono::seconds kWalkLifetime{2};

bool leads_elsewhere(int error) {
    return error == ENOENT || error == ESTALE || error == EISDIR || error == ELOOP || error == EINVAL ||
           error == ENOTDIR;
}

}  // namespace

PathWalks::Walk& PathWalks::walk_of(pid_t thread) {
    Walk& walk = walks_[thread];
    walk.expires = base::now() + kWalkLifetime;
    if (!timer_.pending()) timer_.start(kWalkLifetime, [this] { sweep(); });
    return walk;
}

PathWalks::Walk PathWalks::take(pid_t thread) {
    const auto taken = walks_.extract(thread);
    return taken.empty() ? Walk{} : std::move(taken.mapped());
}

void PathWalks::sweep() {
    std::erase_if(walks_, [now = base::now()](const auto& entry) { return entry.second.expires <= now; });
    if (!walks_.empty()) timer_.start(kWalkLifetime, [this] { sweep(); });
}

// A walk that still has its retry can do without the file. So can one that is not known to be an open's.
void PathWalks::let_go(const nfs::NodeRef& node) {
    for (auto& [thread, walk] : walks_) {
        if (walk.reached && walk.reached->node == node && !(walk.is_retry && walk.reached->good_for))
            walk.reached->file = nullptr;
    }
}

// Where the kernel checks permissions, Volume::check_path stops whoever has got hold of the directory.
base::Result<nfs::Entry> PathWalks::refuse(const nfs::Node& directory, std::string_view text,
                                           const Walker& walker, const Intent& intent) {
    const nfs::NodeRef held = volume_.peek(directory, text).node;
    if (!held || !caches_.holds(*held) || volume_.describe(*held).stat.type != nfs::FileType::directory)
        return base::fail(EACCES);
    // A path that goes on into another file system asks nothing more here. This is the one lasting error that
    // leaves the name alone.
    if (sees_mount_on(walker.thread, device_, text)) return base::fail(ENOMEM);
    bars_.add(*held, walker.thread, walker.caller.identity.uid(),
              intent.may_keep && !volume_.config().local_permissions);
    return nfs::Entry{held};
}

nfs::Outcome<nfs::Entry> PathWalks::lookup(const nfs::NodeRef& directory, std::string_view text,
                                           const Walker& walker) {
    Walk earlier = take(walker.thread);
    earlier.reached = nullptr;
    const Intent intent = callers_.intent(walker.thread);
    const uid_t uid = walker.caller.identity.uid();
    if (bars_.stops(*directory, walker.thread, uid)) co_return refuse(*directory, text, walker, intent);
    const std::optional<nfs::OpenMode> mode = intent.mode || !intent.may_open ? intent.mode : earlier.mode;
    nfs::Lookup how{earlier.is_retry};
    if (earlier.is_retry) {
        if (intent.may_open) how.open = mode.value_or(nfs::OpenMode{});
    } else if (intent.may_create) {
        // A cached "present" could make a creation fail wrongly. Of an "absent" the server has the last word.
        const nfs::Entry known = volume_.peek(*directory, text);
        how.current = known.node || known.valid_for.count() == 0;
    } else if (intent.mode == nfs::OpenMode{}) {
        how.open = intent.mode;  // a plain read gets its open and its data in the same call
    }

    base::Result<nfs::Entry> entry = co_await find(directory, text, walker.caller, intent, how);
    if (!entry && entry.error().code == EACCES) co_return refuse(*directory, text, walker, intent);
    if (!entry) co_return entry;
    if (entry->node) bars_.lift(*entry->node, uid);
    const nfs::FileType type = entry->node ? volume_.describe(*entry->node).stat.type : nfs::FileType::none;
    const bool retry_goes_on =
        earlier.is_retry && entry->node && (intent.may_open || type == nfs::FileType::directory);
    if (!retry_goes_on && !entry->file) co_return entry;
    Walk& walk = walk_of(walker.thread);
    walk.is_retry = retry_goes_on;
    walk.mode = earlier.mode;
    if (type == nfs::FileType::regular) {
        walk.reached = std::make_unique<Reached>(caches_, entry->node, walker.caller.identity);
        walk.reached->file = std::move(entry->file);
        walk.reached->good_for = mode;
    }
    co_return entry;
}

nfs::Outcome<nfs::Entry> PathWalks::find(const nfs::NodeRef& directory, std::string_view text,
                                         const nfs::Caller& caller, const Intent& intent, nfs::Lookup how) {
    // An open will not check a file's second name, so the server has to.
    const nfs::NodeRef known = how.current ? nullptr : volume_.peek(*directory, text).node;
    if (known && !caches_.may_name(*known, *directory, text)) how = {true};
    base::Result<nfs::Entry> entry = co_await volume_.lookup(directory, text, caller, how);
    // The creation may find the name taken. Linux 6.1 would still go by this absence after its EEXIST.
    if (entry && !entry->node && intent.may_create) entry->valid_for = {};
    if (entry) co_return entry;

    // The kernel walks a path again after ESTALE, except when it was looking up a name to create. If the name
    // is absent, saying so lets the creation itself fail with ESTALE.
    if (entry.error().code == ESTALE && intent.may_create) {
        const bool absent = co_await absent_by_path(*directory, text, caller);
        if (absent) co_return base::fail(ENOENT);
    }
    co_return entry;
}

// Whether the path that led to a directory, which has gone, now leads to no such name.
base::Task<bool> PathWalks::absent_by_path(const nfs::Node& directory, std::string_view text,
                                           const nfs::Caller& caller) {
    std::vector<std::string> path{std::string(text)};
    for (const nfs::Node* top = &directory; top != volume_.root().get();) {
        Caches::KnownName name = caches_.name_of(*top);
        if (!name.directory || path.size() > PATH_MAX) co_return false;  // stale names can form a cycle
        path.push_back(std::move(name.text));
        top = name.directory.get();
    }
    const nfs::Lookup current{true};
    for (nfs::NodeRef node = volume_.root(); node; path.pop_back()) {
        if (path.empty()) co_return false;
        const base::Result<nfs::Entry> entry = co_await volume_.lookup(node, path.back(), caller, current);
        if (!entry) co_return false;
        node = entry->node;
    }
    co_return true;
}

nfs::Outcome<> PathWalks::stat(const nfs::NodeRef& node, const Walker& walker) {
    const auto found = walks_.find(walker.thread);
    const bool just_opened =
        found != walks_.end() && found->second.has_reached(node, walker) && found->second.reached->file;
    base::Result<> known = co_await volume_.stat(node, walker.caller);
    if (!known && known.error().code == ESTALE && just_opened) known = {};  // it was there when it was opened
    co_return known;
}

bool PathWalks::should_start_again(const nfs::Node& node, const Walker& walker) {
    if (walker.caller.identity.uid() == 0 || !volume_.config().local_permissions ||
        !caches_.has_new_mode(node))
        return false;
    // A directory is checked at other steps too, where nothing tells a second walk from a first.
    if (volume_.describe(node).stat.type != nfs::FileType::regular) return false;
    const auto found = walks_.find(walker.thread);
    return (found == walks_.end() || !found->second.is_retry) && callers_.intent(walker.thread).mode;
}

nfs::Outcome<nfs::FileRef> PathWalks::open(const nfs::NodeRef& node, const Walker& walker,
                                           nfs::OpenMode mode) {
    const Walk walk = take(walker.thread);
    const base::Result<> reachable = co_await volume_.check_path(node, walker.caller);
    if (!reachable) co_return base::fail(reachable);
    const bool reached = walk.has_reached(node, walker);
    if (reached) caches_.note_shortened(*node, volume_.describe(*node).stat.size);
    if (reached && walk.reached->file && walk.reached->good_for == mode)
        co_return std::move(walk.reached->file);

    nfs::OpenMode hinted = mode;
    hinted.data_at_hand = caches_.has_current_pages(*node);
    if (reached) co_return co_await volume_.open(node, walker.caller, hinted);
    base::Result<nfs::FileRef> file = co_await open_by_name(node, walker.caller, hinted);
    if (file ? !caches_.needs_lookup(*node, mode) : file.error().code != ESTALE) co_return file;

    // Through /proc/self/fd the second attempt comes with no LOOKUP, and needs no name.
    auto nameless = std::make_unique<Reached>(caches_, node, walker.caller.identity);
    co_await notifier_.await_names();
    // These must not come while the kernel is waiting for the LOOKUP's attributes.
    caches_.drop_old_attributes(*node);
    co_await caches_.data_dropped(*node);
    Walk& retry = walk_of(walker.thread);
    retry.mode = mode;
    retry.reached = std::move(nameless);
    co_return base::fail(ESTALE);
}

// ESTALE if the kernel's name for the node leads elsewhere.
nfs::Outcome<nfs::FileRef> PathWalks::open_by_name(const nfs::NodeRef& node, const nfs::Caller& caller,
                                                   nfs::OpenMode mode) {
    const Caches::KnownName name = caches_.name_of(*node);
    if (name.directory) {
        base::Result<nfs::Entry> entry = co_await volume_.open(name.directory, name.text, caller, mode);
        if (entry && entry->node == node) co_return std::move(entry->file);
        if (entry || leads_elsewhere(entry.error().code)) co_return base::fail(ESTALE);
        // Through another link or /proc/self/fd, a file can be opened by someone who may not search that
        // directory.
        if (entry.error().code != EACCES) co_return base::fail(entry);
    }
    co_return co_await volume_.open(node, caller, mode);
}

nfs::Outcome<nfs::DirectoryRef> PathWalks::open_directory(const nfs::NodeRef& node, const Walker& walker) {
    end(walker.thread);
    const base::Result<> reachable = co_await volume_.check_path(node, walker.caller);
    if (!reachable) co_return base::fail(reachable);
    co_return co_await volume_.open_directory(node, walker.caller);
}

}  // namespace fuse
