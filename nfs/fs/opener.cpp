#include "nfs/fs/opener.h"

#include <sys/stat.h>

#include "nfs/fs/file_system.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr uint32_t kSpeculativeRead = 60 << 10;
// A parked open is as good as a new one only within the system call that made it. The kernel may still
// refuse an open after its lookup, so what a lookup parks is believed briefly.
constexpr base::Duration kLookupToOpen = 50ms;
constexpr base::Duration kRetryToOpen = 5s;

uint32_t access_needed(OpenMode mode) {
    // A server lets a file be opened for reading by someone who may only execute it.
    return mode.execute ? access::kExecute : (mode.share_access & share::kRead) != 0 ? access::kRead : 0;
}

bool leads_elsewhere(const base::Error& error) {
    const auto status = static_cast<Status>(error.status);
    return status == Status::noent || status == Status::stale || status == Status::isdir ||
           status == Status::symlink || status == Status::wrong_type || status == Status::notdir;
}

}  // namespace

base::Task<base::Result<std::unique_ptr<Handle>>> Opener::open(NodePtr node, const Caller& caller,
                                                               OpenMode mode) {
    File& file = node->file();
    std::optional<Parked> parked;
    if (Parked* found = parked_for(caller)) parked = std::move(*found);
    abandon(caller);
    if (parked && parked->attempt.node != node) parked.reset();
    const bool retry = parked && parked->retry;

    if (node->misnamed) {
        co_await fs_.kernel.names_invalidated();
        node->misnamed = false;
        if (!retry) {
            park({node}, caller, true);
            co_return base::fail(ESTALE);
        }
    }
    const base::Result<> reachable = co_await check_path(*node, caller.credentials);
    if (!reachable) co_return base::fail(reachable);
    while (file.prefetch == File::Prefetch::fetching) co_await file.changed.wait();
    if (mode.share_access == share::kRead && !mode.direct) fs_.prefetcher.note_read(*node, caller);

    base::Result<Attempt> attempt;
    const uint32_t needed = access_needed(mode);
    if (parked && parked->attempt.open && parked->attempt.open->share_access == mode.share_access &&
        (needed & ~parked->attempt.allowed) == 0) {
        attempt = std::move(parked->attempt);
    } else {
        attempt = co_await open_cached(node, caller, mode);
    }
    if (attempt && !attempt->open) {
        const Route route = node->name != nullptr && !retry ? Route::by_name : Route::by_handle;
        attempt = co_await send_open(node, caller.credentials, mode, route);
        // Through /proc/self/fd, a file can be opened by someone who may not search its directory.
        if (route == Route::by_name && failed_with(attempt, Status::access)) {
            attempt = co_await send_open(node, caller.credentials, mode, Route::by_handle);
        }
    }
    if (!attempt && (retry || !leads_elsewhere(attempt.error()))) co_return base::fail(attempt);
    if (!attempt || attempt->node != node) {
        if (node->name != nullptr && !attempt) fs_.names.erase(*node->name);
        co_await fs_.kernel.names_invalidated();
        node->misnamed = false;
        if (attempt) park(std::move(*attempt), caller, true);
        co_return base::fail(ESTALE);
    }
    if (!retry && node->kernel.lookups > 0 && node->kernel.size != fs_.size_of(*node)) {
        park(std::move(*attempt), caller, true);
        co_return base::fail(ESTALE);
    }
    co_return finish(std::move(*attempt), caller, mode);
}

base::Task<base::Result<std::unique_ptr<Handle>>> Opener::open_by_handle(NodePtr node, const Caller& caller,
                                                                         OpenMode mode) {
    base::Result<Attempt> attempt = co_await send_open(node, caller.credentials, mode, Route::by_handle);
    if (!attempt) co_return base::fail(attempt);
    co_return finish(std::move(*attempt), caller, mode);
}

// An open for reading that the server need not hear of; or an attempt without an open.
base::Task<base::Result<Opener::Attempt>> Opener::open_cached(NodePtr node, const Caller& caller,
                                                              OpenMode mode) {
    Attempt attempt{node};
    base::Time now = base::now();
    if (mode.share_access != share::kRead) co_return attempt;
    attempt.allowed = access_needed(mode);
    if (fs_.nodes.delegated(*node, now)) {
        const base::Result<> allowed =
            co_await fs_.nodes.check_access(*node, caller.credentials, attempt.allowed);
        if (!allowed) co_return base::fail(allowed);
        now = base::now();
    }
    if (fs_.nodes.delegated(*node, now)) {
        fs_.client.touch(*node->file().delegation, now);
        attempt.open = fs_.client.borrow(node->file().delegation, caller.credentials);
    } else if (!fs_.config.cto && fs_.nodes.allows(*node, caller.credentials, attempt.allowed, now)) {
        attempt.open = std::make_shared<Open>(fs_.client, caller.credentials, share::kRead);
        attempt.open->file = node->handle;  // the first READ that reaches the server opens it
    }
    if (attempt.open) ++fs_.stats.counters.open_hits;
    co_return attempt;
}

base::Task<base::Result<Opener::Attempt>> Opener::send_open(NodePtr node, Credentials credentials,
                                                            OpenMode mode, Route route) {
    File& file = node->file();
    if (route != Route::ahead) ++fs_.stats.counters.open_misses;
    if (mode.share_access != share::kRead) fs_.client.give_back(file.delegation);
    const uint64_t size = node->stat.size;
    const bool cached = node->kernel.pages_version == node->version || !file.blocks.empty();
    const bool with_data = mode.share_access == share::kRead && !mode.direct && !cached && size > 0 &&
                           size <= (route == Route::ahead ? fs_.rsize : std::min(kSmallFile, fs_.rsize));

    Client::Opening opening{
        std::make_shared<Open>(fs_.client, fs_.fit_groups(credentials, *node), mode.share_access)};
    OpenArguments arguments = fs_.client.open_arguments(*opening.open, !mode.direct);
    Compound compound("OPEN");
    NodePtr parent;
    std::string text;
    if (route == Route::by_handle) {
        opening.open->file = node->handle;
        compound.putfh(node->handle).open(arguments);
    } else {
        parent = node->parent()->shared_from_this();
        text = node->name->text;
        arguments.claim = OpenArguments::Claim::name;
        arguments.name = text;
        compound.putfh(parent->handle).open(arguments).getfh();
    }
    // A reply with data cannot be cached, so it gets only attributes of a fixed size.
    const bool brief = with_data || route == Route::ahead;
    compound.getattr(brief ? kVolatileAttrs : fs_.attributes);
    if (access_needed(mode) != 0) compound.access();
    if (with_data) compound.read(nullptr, 0, size);
    if (route == Route::ahead) compound.close(kCurrentStateid);
    const Answer response = co_await fs_.call(*node, compound, credentials, &opening);
    if (!response) co_return base::fail(response);
    if (opening.open->file.empty()) co_return fail(response->status);

    Attempt attempt{node, opening.open, response->allowed, opening.delegation != nullptr};
    if (opening.open->file != node->handle) {
        attempt.node = fs_.nodes.obtain_regular(opening.open->file);
        const Evidence evidence{response->sent, response->sent};
        fs_.names.record(*parent, text, attempt.node, evidence);
    }
    absorb(*attempt.node, opening, *response, credentials);
    if (route == Route::ahead) co_return attempt;

    base::Result<> checked;
    if (access_needed(mode) != 0 && !response->done(Op::access)) {
        attempt.allowed = access_needed(mode);
        checked = co_await fs_.nodes.check_access(*attempt.node, credentials, attempt.allowed);
    }
    if (checked && !attempt.node->complete) checked = co_await fs_.nodes.refresh(*attempt.node, credentials);
    if (!checked) co_return base::fail(checked);
    co_return attempt;
}

// Takes in what followed an OPEN in its COMPOUND.
void Opener::absorb(Node& node, const Client::Opening& opening, const Response& response,
                    const Credentials& credentials) {
    const bool has_attributes = response.attributes_after_open;
    if (has_attributes) {
        fs_.nodes.apply(node, response.attributes.back(), response.sent);
    } else {
        Nodes::expire(node);
    }
    File& file = node.file();
    if (file.has_writer() || node.changing > 0) {
        fs_.client.give_back(opening.delegation);
    } else if (opening.delegation && opening.delegation != file.delegation) {
        fs_.client.give_back(std::exchange(file.delegation, opening.delegation));
    }
    if (!has_attributes || response.attributes.back().stat.change != node.stat.change) return;
    if (response.access_after_open) Nodes::grant(node, credentials, response.allowed, response.sent);
    if (response.done(Op::read) && response.sent > node.modified && node.changing == 0)
        fs_.reader.keep(file, response.data, response.eof);
}

base::Result<std::unique_ptr<Handle>> Opener::finish(Attempt attempt, const Caller& caller, OpenMode mode) {
    if ((access_needed(mode) & ~attempt.allowed) != 0) return base::fail(EACCES);
    return attach(std::move(attempt.node), std::move(attempt.open), caller);
}

std::unique_ptr<Handle> Opener::attach(NodePtr node, std::shared_ptr<Open> open, const Caller& caller) {
    File& file = node->file();
    auto handle = std::make_unique<Handle>();
    handle->writable = (open->share_access & share::kWrite) != 0;
    handle->opener = {fs_.fit_groups(caller.credentials, *node), caller.thread};
    handle->node = std::move(node);
    handle->open = std::move(open);
    if (file.writes) handle->failures_seen_by_write = handle->failures_seen_by_sync = file.writes->failures;
    if (handle->writable) fs_.client.give_back(file.delegation);
    file.handles.push_back(*handle);
    watch(*handle);
    return handle;
}

void Opener::watch(Opened& opened) {
    watched_.push_back(opened);
    fs_.schedule_sweep();
}

base::Task<> Opener::release(std::unique_ptr<Handle> handle) {
    const NodePtr node = handle->node;
    File& file = node->file();
    handle->Hook<InFile>::unlink();
    const bool last = file.handles.empty();
    if (last) Reader::drop(file);
    const NodePtr hidden_in = last ? file.hidden_in : nullptr;
    if (hidden_in) ++hidden_in->directory().unhiding;

    ++file.releasing;
    if (handle->writable) co_await fs_.writer.flush(node);
    co_await fs_.locker.release(*handle);
    --file.releasing;
    file.changed.notify_all();
    handle = nullptr;
    if (hidden_in) co_await fs_.tree.unhide(node, hidden_in);
}

base::Task<base::Result<>> Opener::check_path(Node& node, const Credentials& credentials) {
    if (credentials->uid != 0 || fs_.sharing != Sharing::kernel_checks) co_return base::Result<>{};
    const Node* below = &node;
    NodePtr held;
    for (unsigned depth = 0; depth < kMaxDepth && below->parent() != nullptr; ++depth) {
        held = below->parent()->shared_from_this();
        below = held.get();
        if ((held->stat.mode & S_IXOTH) != 0 && held->acl.empty()) continue;
        const base::Result<> allowed = co_await fs_.nodes.check_access(*held, credentials, access::kLookup);
        if (!allowed && allowed.error().code == EACCES) co_return allowed;
    }
    co_return base::Result<>{};
}

Client::Opening Opener::speculate(Compound& compound, const Caller& caller) {
    Client::Opening opening{std::make_shared<Open>(fs_.client, caller.credentials, share::kRead)};
    compound.open(fs_.client.open_arguments(*opening.open, true)).getattr(kVolatileAttrs).access();
    compound.read(nullptr, 0, std::min(kSpeculativeRead, fs_.rsize));
    return opening;
}

void Opener::keep_speculation(const NodePtr& node, const Client::Opening& opening, const Response& response,
                              const Caller& caller) {
    // Between LOOKUP and OPEN the file may have been renamed, which the delegation would not cover.
    const size_t count = response.attributes.size();
    const bool steady = response.access_after_open && response.attributes[count - 2].stat.change ==
                                                          response.attributes[count - 1].stat.change;
    if (!steady || !node->is_regular()) return fs_.client.give_back(opening.delegation);
    ++fs_.stats.counters.open_misses;
    absorb(*node, opening, response, caller.credentials);
    const Parked* earlier = parked_for(caller);
    park({node, opening.open, response.allowed}, caller, earlier != nullptr && earlier->retry);
}

base::Task<bool> Opener::fetch_ahead(NodePtr node, Credentials credentials) {
    if (node->name == nullptr) co_return false;
    const OpenMode mode;
    const base::Result<Attempt> attempt = co_await send_open(node, credentials, mode, Route::ahead);
    co_return attempt && attempt->delegated;
}

void Opener::park(Attempt attempt, const Caller& caller, bool retry) {
    const base::Time expires = base::now() + (retry ? kRetryToOpen : kLookupToOpen);
    parked_[caller.thread] = {std::move(attempt), caller.credentials, expires, retry};
    fs_.schedule_sweep();
}

Opener::Parked* Opener::parked_for(const Caller& caller) {
    const auto found = parked_.find(caller.thread);
    if (found == parked_.end()) return nullptr;
    Parked& parked = found->second;
    return parked.expires > base::now() && *parked.credentials == *caller.credentials ? &parked : nullptr;
}

Name* Opener::retried_name(Node& directory, std::string_view text, const Caller& caller) {
    const Parked* parked = parked_for(caller);
    if (parked == nullptr || !parked->retry || !parked->attempt.open) return nullptr;
    Name* name = Names::find(directory, text);
    return name != nullptr && name->node == parked->attempt.node && name->node->name == name ? name : nullptr;
}

// Reads that the kernel's cache answers never come here, so open files are checked on a timer.
bool Opener::sweep(base::Time now) {
    constexpr size_t kMaxAtOnce = 256;
    std::erase_if(parked_, [now](const auto& entry) { return entry.second.expires <= now; });
    List<Opened, Opened> checked;  // these go to the back, so that each has its turn
    for (auto next = watched_.begin(); next != watched_.end() && revalidating_ < kMaxAtOnce;) {
        Opened& opened = *next++;
        const Node& node = *opened.node;
        const bool due = node.lifetime.count() > 0 && now - node.fetched >= node.lifetime;
        if (!due || node.revalidating || node.changing > 0 || fs_.nodes.delegated(node, now)) continue;
        opened.unlink();
        checked.push_back(opened);
        fs_.tasks.spawn(revalidate(opened.node, opened.opener.credentials));
    }
    watched_.splice(watched_.end(), checked);
    return !parked_.empty() || !watched_.empty();
}

base::Task<> Opener::revalidate(NodePtr node, Credentials credentials) {
    ++revalidating_;
    node->revalidating = true;
    const base::Result<> refreshed = co_await fs_.nodes.refresh(*node, credentials);
    --revalidating_;
    node->revalidating = false;
    if (!refreshed && refreshed.error().code == ESTALE) {
        node->lifetime = {};  // it is gone, so there is nothing more to check
        fs_.nodes.invalidate(*node);
    }
}

}  // namespace nfs
