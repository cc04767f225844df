#include "nfs/fs/listings.h"

#include <algorithm>

#include "base/log.h"
#include "nfs/fs/file_system.h"

namespace nfs {

using namespace std::chrono_literals;

namespace {

// A longer listing goes on with names alone, until someone is seen to want the attributes.
constexpr uint64_t kEntriesWithAttributes = 2048;
// Up to here, listing again costs little more than checking that nothing has changed.
constexpr size_t kSmallDirectory = 256;

}  // namespace

Page::~Page() {
    cache.unlist(*this);
}

void Listings::unlist(Page& page) {
    if (!page.is_linked()) return;
    page.unlink();
    entries_ -= page.entries.size() + 1;
}

void Listings::invalidate(Node& directory) {
    Directory& state = directory.directory();
    state.pages_since = base::now();
    for (const auto& [cookie, page] : state.pages) page->cache.unlist(*page);
    state.pages.clear();
}

bool Listings::sweep(base::Time read_before) {
    while (!by_age_.empty() && (entries_ > kMaxEntries * 7 / 8 || by_age_.front().as_of < read_before)) {
        Page& page = by_age_.front();
        const uint64_t start = page.start;
        unlist(page);
        page.directory->directory().pages.erase(start);
    }
    return !by_age_.empty();
}

PagePtr Listings::cached(const Node& directory, uint64_t cookie) {
    if (directory.directory_if_any() == nullptr) return nullptr;
    const auto& pages = directory.directory_if_any()->pages;
    const auto found = pages.find(cookie);
    return found != pages.end() && found->second->arrived ? found->second : nullptr;
}

base::Task<base::Result<PagePtr>> Listings::page(NodePtr directory, Credentials credentials,
                                                 Request request) {
    const auto& pages = directory->directory().pages;
    if (const auto found = pages.find(request.cookie); found != pages.end()) {
        const PagePtr page = found->second;
        while (!page->arrived) co_await page->arrival.wait();
        const bool enough = page->with_attributes || request.not_before == base::Time{};
        if (page == cached(*directory, request.cookie) && page->as_of >= request.not_before && enough)
            co_return page;
    }
    co_return co_await fetch(*directory, credentials, request);
}

base::Task<base::Result<PagePtr>> Listings::fetch(Node& directory, const Credentials& credentials,
                                                  const Request& request) {
    auto& pages = directory.directory().pages;
    const auto page = std::make_shared<Page>(*this, directory, request.cookie);
    page->with_attributes = request.with_attributes && fs_.config.readdir_plus;
    const auto place = [&] {
        if (const PagePtr old = std::exchange(pages[request.cookie], page)) unlist(*old);
    };
    place();

    const Bitmap attrs = Bitmap{Attr::rdattr_error} |
                         (page->with_attributes ? fs_.attributes | Bitmap{Attr::filehandle} : kIdentityAttrs);
    Compound compound("READDIR");
    compound.putfh(directory.handle).getattr(fs_.attributes).access();
    compound.readdir(request.cookie, request.verifier, std::min(request.max_bytes, fs_.rsize), attrs);
    Answer response = co_await fs_.call(directory, compound, credentials);

    page->arrived = true;
    page->arrival.notify_all();
    if (cached(directory, request.cookie) == page) pages.erase(request.cookie);
    if (!response) co_return base::fail(response);
    fill(*page, directory, credentials, *response);
    if (page->as_of >= directory.directory().pages_since && directory.changing == 0) {
        place();
        by_age_.push_back(*page);
        entries_ += page->entries.size() + 1;
        fs_.schedule_sweep(entries_ > kMaxEntries);
    }
    co_return page;
}

void Listings::fill(Page& page, Node& directory, const Credentials& credentials, Response& response) {
    const Evidence evidence = fs_.names.witness(directory, response.attributes.data(), response.sent);
    Nodes::grant(directory, credentials, response.allowed, response.sent);
    page.as_of = evidence.as_of == evidence.sent ? evidence.sent : directory.directory().pages_since;
    page.verifier = response.verifier;
    page.eof = response.eof;
    page.entries.reserve(response.entries.size());
    for (DirEntry& entry : response.entries) {
        const Attributes& attributes = entry.attributes;
        const NodePtr node = fs_.nodes.obtain(attributes.handle, attributes, response.sent);
        if (node && node != fs_.root) fs_.names.record(directory, entry.name, node, evidence);
        // Programs skip an entry whose inode number is 0.
        const uint64_t number =
            attributes.present.has(Attr::fileid) ? fs_.inode_number(attributes.stat) : UINT32_MAX;
        page.entries.push_back({std::move(entry.name), entry.cookie, number, attributes.stat.type});
    }
}

base::Task<base::Result<std::unique_ptr<DirectoryHandle>>> Listings::open(NodePtr directory,
                                                                          const Caller& caller) {
    Directory& state = directory->directory();
    while (state.unhiding > 0) co_await state.changed.wait();
    base::Result<> allowed = co_await fs_.opener.check_path(*directory, caller.credentials);
    if (!allowed) co_return base::fail(allowed);

    auto handle = std::make_unique<DirectoryHandle>();
    handle->node = directory;
    handle->opener = caller;
    const base::Time now = base::now();
    const PagePtr first = cached(*directory, 0);
    const bool worth_relisting = first && first->eof && first->entries.size() <= kSmallDirectory &&
                                 first->with_attributes && now - first->as_of > fs_.config.acregmin;
    if (state.pages.contains(0) && !worth_relisting) {
        if (fs_.config.cto || !fs_.nodes.allows(*directory, caller.credentials, access::kRead, now)) {
            allowed = co_await fs_.nodes.ask_access(*directory, caller.credentials, access::kRead);
        }
        if (!allowed) co_return base::fail(allowed);
        handle->unchanged = first && first == cached(*directory, 0);
    } else {
        const Request request{.max_bytes = kFirstPageBytes};
        const base::Result<PagePtr> page = co_await fetch(*directory, caller.credentials, request);
        if (!page) co_return base::fail(page);
        handle->page = *page;
    }
    fs_.opener.watch(*handle);
    fs_.prefetcher.note_opened(directory, caller);
    co_return handle;
}

Listings::Request Listings::following(const DirectoryHandle& handle, uint64_t cookie) const {
    Request request{.cookie = cookie, .max_bytes = cookie == 0 ? kFirstPageBytes : kPageBytes};
    const PagePtr any = handle.page ? handle.page : cached(*handle.node, 0);
    if (cookie != 0 && any) request.verifier = any->verifier;
    request.with_attributes =
        handle.entries < kEntriesWithAttributes || handle.node->directory().last_miss > base::now() - 60s;
    return request;
}

base::Task<base::Result<std::span<const Page::Entry>>> Listings::read(DirectoryHandle& handle,
                                                                      uint64_t cookie) {
    bool in_sequence = false;
    if (cookie == 0 && handle.pages > 0) {  // rewinddir(3) shows the directory as it is now
        handle.page = nullptr;
        const base::Result<> refreshed = co_await fs_.nodes.refresh(*handle.node, handle.opener.credentials);
        if (!refreshed) co_return base::fail(refreshed);
    }
    if (cookie == 0 && handle.page && handle.page->as_of < handle.node->directory().pages_since)
        handle.page = nullptr;
    if (handle.page && cookie != handle.page->start) {
        const auto& entries = handle.page->entries;
        const auto is_it = [cookie](const Page::Entry& entry) { return entry.cookie == cookie; };
        auto found =
            std::find_if(entries.begin() + static_cast<ptrdiff_t>(handle.next), entries.end(), is_it);
        if (found == entries.end()) found = std::find_if(entries.begin(), entries.end(), is_it);
        if (found != entries.end()) {
            handle.next = found - entries.begin();
            if (++found != entries.end() || handle.page->eof) co_return std::span(found, entries.end());
            in_sequence = true;
        }
    }
    if (!handle.page || cookie != handle.page->start || in_sequence) {
        if (!in_sequence) handle.pages = handle.entries = handle.landmark = 0;
        const Request request = following(handle, cookie);
        const base::Result<PagePtr> page =
            co_await this->page(handle.node, handle.opener.credentials, request);
        if (!page) co_return base::fail(page);
        handle.page = *page;
    }
    const Page& page = *handle.page;
    handle.next = 0;
    handle.entries += page.entries.size();

    // Brent's method finds a cycle of any length in constant memory. A cookie that comes twice in one
    // page would make the search above go back.
    std::vector<uint64_t> cookies{page.start};
    for (const Page::Entry& entry : page.entries) cookies.push_back(entry.cookie);
    std::sort(cookies.begin(), cookies.end());
    if ((in_sequence && cookie == handle.landmark) ||
        std::adjacent_find(cookies.begin(), cookies.end()) != cookies.end()) {
        base::log::error("the server's directory cookies go round in a loop");
        handle.page = nullptr;
        co_return base::fail(ELOOP);
    }
    if (std::has_single_bit(++handle.pages)) handle.landmark = cookie;

    if (!page.eof) {
        fs_.tasks.spawn(this->page(handle.node, handle.opener.credentials,
                                   following(handle, page.entries.back().cookie)));
    }
    co_return std::span(page.entries);
}

}  // namespace nfs
