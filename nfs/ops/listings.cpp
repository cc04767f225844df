#include "nfs/ops/listings.h"

#include <algorithm>

#include "base/backoff.h"
#include "base/log.h"

namespace nfs {

namespace {

// A longer listing goes on with names alone, until someone is seen to want the attributes.
constexpr uint64_t kEntriesWithAttributes = 2048;
// Up to here, listing again costs little more than checking that nothing has changed.
constexpr size_t kSmallDirectory = 256;
constexpr size_t kMaxCachedPages = 4096;  // of one directory, whose cookies may go round in a loop

bool refuses_cookie(const base::Result<PagePtr>& page) {
    return failed_with(page, Status::not_same) || failed_with(page, Status::bad_cookie);
}

std::unordered_set<std::string> without_attributes(const ReaddirResult& listing) {
    std::unordered_set<std::string> names;
    for (const DirEntry& entry : listing.entries) {
        if (!entry.attributes.present.has(Attr::type)) names.insert(entry.name);
    }
    return names;
}

}  // namespace

void Closer::operator()(OpenDirectory* directory) const {
    delete directory;
}

Outcome<PagePtr> Listings::page(NodeRef directory, Caller caller, Request request) {
    if (const PagePtr page = use_.pages.find(*directory, request.cookie)) {
        while (!page->arrived) co_await use_.monitor.wait(page->arrival, caller, Reason::server);
        const bool enough = page->with_attributes || request.not_before == base::Time{};
        // Under another verifier, the same cookie may stand for another place.
        const bool same_place = request.cookie == 0 || page->verifier == request.verifier;
        if (page == use_.pages.find(*directory, request.cookie) && page->sent >= request.not_before &&
            enough && same_place)
            co_return page;
    }
    co_return co_await fetch(*directory, caller, request);
}

Outcome<PagePtr> Listings::fetch(Node& directory, const Caller& caller, const Request& request) {
    const auto page = std::make_shared<Page>();
    page->start = request.cookie;
    page->with_attributes = request.with_attributes && use_.config.readdir_plus;
    use_.pages.keep(directory, page);

    const Bitmap attrs =
        page->with_attributes ? use_.mounted.attributes | Bitmap{Attr::filehandle} : kIdentityAttrs;
    base::Result<Reply> reply = co_await send(directory, caller, request, attrs);
    if (reply && reply->searchable && attrs.has(Attr::acl)) {
        const std::unordered_set<std::string> refused = without_attributes(reply->listing);
        if (!refused.empty())
            reply = co_await send_without_acls(directory, caller, request, attrs, *reply, refused);
    }
    page->arrived = true;
    page->arrival.notify_all();
    use_.pages.drop(directory, *page);
    if (!reply) co_return base::fail(reply);

    record(directory, *reply);
    page->sent = reply->evidence.sent;
    page->verifier = reply->listing.verifier;
    page->eof = reply->listing.eof;
    page->entries.reserve(reply->listing.entries.size());
    for (DirEntry& entry : reply->listing.entries) {
        const Attributes& told = entry.attributes;
        // Programs skip an entry whose inode number is 0.
        const uint64_t number =
            told.present.has(Attr::fileid) ? use_.mounted.inode_number(told.stat) : UINT32_MAX;
        page->entries.push_back({std::move(entry.name), entry.cookie, number, told.stat.type});
    }
    if (reply->evidence.current && directory.undisturbed_since(page->sent)) use_.pages.keep(directory, page);
    co_return page;
}

Outcome<Listings::Reply> Listings::send(Node& directory, const Caller& caller, const Request& request,
                                        const Bitmap& attrs) {
    Compound compound("READDIR");
    const auto attributes = compound.putfh(directory.handle()).getattr(use_.mounted.attributes);
    const auto allowed = compound.access();
    const auto asked =
        compound.readdir(request.cookie, request.verifier, std::min(request.max_bytes, use_.mounted.rsize),
                         attrs | Bitmap{Attr::rdattr_error});
    const Answer response = co_await use_.calls.call(directory, compound, caller);
    if (!response) co_return base::fail(response);
    const Evidence evidence =
        request.cookie == 0 ? use_.nodes.judge(directory, *response[attributes], response->sent)
                            : use_.nodes.judge_in_passing(directory, *response[attributes], response->sent);
    use_.nodes.grant(directory, caller.identity, *response[allowed], evidence);
    co_return Reply{std::move(*response[asked]), evidence, (*response[allowed] & access::kLookup) != 0};
}

// A server may give no attributes for an entry whose ACL the caller may not read. The others keep the ACLs
// that came the first time, so the second reply speaks only for the nodes that were refused.
Outcome<Listings::Reply> Listings::send_without_acls(Node& directory, const Caller& caller,
                                                     const Request& request, Bitmap attrs, const Reply& first,
                                                     const std::unordered_set<std::string>& refused) {
    record(directory, first);
    attrs.reset(Attr::acl);
    base::Result<Reply> reply = co_await send(directory, caller, request, attrs);
    if (!reply) co_return reply;
    for (DirEntry& entry : reply->listing.entries) {
        if (!refused.contains(entry.name)) entry.attributes.handle.clear();
    }
    co_return reply;
}

void Listings::record(Node& directory, const Reply& reply) {
    for (const DirEntry& entry : reply.listing.entries) {
        const NodeRef node =
            use_.nodes.obtain(entry.attributes.handle, entry.attributes, reply.evidence.sent);
        if (node && node != use_.mounted.root) use_.names.record(directory, entry.name, node, reply.evidence);
    }
}

Outcome<DirectoryRef> Listings::open(const NodeRef& directory, const Caller& caller) {
    DirectoryRef open(new OpenDirectory);
    open->node = directory;
    open->opener = caller;
    if (use_.config.cto) use_.nodes.resolve_doubt(*directory);
    const base::Time now = base::now();
    const PagePtr first = use_.pages.find(*directory, 0);
    const bool worth_relisting = first && first->eof && first->entries.size() <= kSmallDirectory &&
                                 first->with_attributes && now - first->sent > use_.config.acregmin;
    if (!first || worth_relisting) {
        // A front end that takes the listing anew also takes the attributes that come with it.
        use_.events.data_changed(*directory, Events::made_by(caller));
        const Request request;
        const base::Result<PagePtr> page = co_await fetch(*directory, caller, request);
        if (!page) co_return base::fail(page);
        open->page_ = *page;
    } else if (use_.config.cto || !use_.nodes.allows(*directory, caller.identity, access::kRead, now)) {
        const base::Result<Evidence> checked =
            co_await use_.calls.ask_access(*directory, caller, access::kRead);
        if (!checked) co_return base::fail(checked);
        if (!checked->current) use_.events.data_changed(*directory, Events::made_by(caller));
    }
    if (use_.config.cto) use_.nodes.resolve_doubt(*directory);  // which a change may have raised meanwhile
    for (PagePtr each = use_.pages.arrived(*directory, 0); each && open->cached_.size() < kMaxCachedPages;) {
        open->cached_.push_back(each);
        each = each->eof ? nullptr : use_.pages.arrived(*directory, each->entries.back().cookie);
    }
    use_.files.watch(open->watched, *directory, open->opener);
    co_return open;
}

Listings::Request Listings::following(const OpenDirectory& open, uint64_t cookie, bool attributes_wanted) {
    Request request{.cookie = cookie, .max_bytes = cookie == 0 ? kFirstPageBytes : kPageBytes};
    if (cookie != 0) request.verifier = open.verifier_;
    request.with_attributes = open.entries_ < kEntriesWithAttributes || attributes_wanted;
    return request;
}

Outcome<std::span<const Listed>> Listings::read(OpenDirectory& open, uint64_t cookie,
                                                bool attributes_wanted) {
    for (const PagePtr& each : std::exchange(open.cached_, {})) {
        if (cookie != 0) open.trail_.extend(each->entries);
        open.verifier_ = each->verifier;
    }
    if (cookie == 0) open.relisted_ = false;
    if (cookie == 0 && open.pages_ > 0) {  // rewinddir(3) shows the directory as it is now
        open.page_ = nullptr;
        const base::Result<> refreshed = co_await use_.calls.refresh(*open.node, open.opener);
        if (!refreshed) co_return base::fail(refreshed);
    }
    if (cookie == 0 && open.page_ != use_.pages.find(*open.node, 0)) open.page_ = nullptr;
    bool in_sequence = false;
    if (open.page_ && cookie != open.page_->start) {
        const auto& entries = open.page_->entries;
        const auto is_it = [cookie](const Listed& entry) { return entry.cookie == cookie; };
        auto found = std::find_if(entries.begin() + static_cast<ptrdiff_t>(open.next_), entries.end(), is_it);
        if (found == entries.end()) found = std::find_if(entries.begin(), entries.end(), is_it);
        if (found != entries.end()) {
            open.next_ = found - entries.begin();
            if (++found != entries.end() || open.page_->eof) co_return std::span(found, entries.end());
            in_sequence = true;
        }
    }
    if (!open.page_ || cookie != open.page_->start) {
        if (!in_sequence) open.pages_ = open.entries_ = open.landmark_ = 0;
        const base::Result<PagePtr> fetched = co_await page_after(open, cookie, attributes_wanted);
        if (!fetched) co_return base::fail(fetched);
        open.page_ = *fetched;
    }
    const Page& present = *open.page_;
    open.trail_.go_to(cookie);
    if (!present.eof) open.trail_.extend(present.entries);
    open.verifier_ = present.verifier;
    open.next_ = 0;
    open.entries_ += present.entries.size();
    if (goes_in_circles(open, in_sequence)) {
        base::log::error("the server's directory cookies go round in a loop");
        open.page_ = nullptr;
        co_return base::fail(ELOOP);
    }
    if (!present.eof && !open.relisted_)
        use_.chores.spawn(
            page(open.node, open.opener, following(open, present.entries.back().cookie, attributes_wanted)));
    co_return std::span(present.entries);
}

Outcome<PagePtr> Listings::page_after(OpenDirectory& open, uint64_t cookie, bool attributes_wanted) {
    constexpr unsigned kMaxAttempts = 64;
    base::Result<PagePtr> found = fail(Status::bad_cookie);
    const Request request = following(open, cookie, attributes_wanted);
    if (!open.relisted_) found = co_await page(open.node, open.opener, request);
    if (!refuses_cookie(found) || cookie == 0) co_return found;
    open.trail_.go_to(cookie);
    if (!open.trail_.known()) co_return found;

    base::Backoff backoff(std::chrono::milliseconds(1), std::chrono::milliseconds(250));
    for (unsigned attempt = 0; attempt < kMaxAttempts; ++attempt) {
        found = co_await relist(open, cookie);
        if (!refuses_cookie(found)) co_return found;
        co_await use_.monitor.sleep(backoff.next(), open.opener, Reason::delay);
    }
    co_return base::fail(EIO, "a directory keeps changing before the server has listed it");
}

// Lists the directory from its start, for what the reader has not had. That is taken in one go, because a
// reader that changes the directory as it goes would have every further cookie withdrawn too.
Outcome<PagePtr> Listings::relist(OpenDirectory& open, uint64_t cookie) {
    Trail::Rest rest(open.trail_);
    const auto result = std::make_shared<Page>();
    Request request{.with_attributes = false, .max_bytes = kPageBytes};
    for (size_t listed = 0; !result->eof && rest.entries.size() < Pages::kMaxEntries;) {
        if (listed > 2 * Trail::kMaxEntries) co_return base::fail(ELOOP, "the server's listing has no end");
        const base::Result<PagePtr> page = co_await fetch(*open.node, open.opener, request);
        if (!page) co_return page;
        for (const Listed& entry : (*page)->entries) rest.offer(entry);
        listed += (*page)->entries.size();
        result->eof = (*page)->eof;
        if (!result->eof) request.cookie = (*page)->entries.back().cookie;
        request.verifier = (*page)->verifier;
    }
    result->start = cookie;
    result->entries = std::move(rest.entries);
    open.relisted_ = true;
    use_.events.data_changed(*open.node, {});  // no front end may keep these cookies for other readers
    co_return result;
}

// Counts the page that has just been reached. Brent's method finds a cycle of any length in constant memory.
// A cookie that comes twice in one page would make the search in read() go back.
bool Listings::goes_in_circles(OpenDirectory& open, bool in_sequence) {
    const Page& page = *open.page_;
    std::vector<uint64_t> cookies{page.start};
    for (const Listed& entry : page.entries) cookies.push_back(entry.cookie);
    std::sort(cookies.begin(), cookies.end());
    if ((in_sequence && page.start == open.landmark_) ||
        std::adjacent_find(cookies.begin(), cookies.end()) != cookies.end())
        return true;
    if (std::has_single_bit(++open.pages_)) open.landmark_ = page.start;
    return false;
}

}  // namespace nfs
