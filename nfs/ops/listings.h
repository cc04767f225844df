#pragma once

#include "nfs/cache/names.h"
#include "nfs/cache/pages.h"
#include "nfs/ops/open_files.h"
#include "nfs/ops/trail.h"

namespace nfs {

class OpenDirectory {
public:
    NodeRef node;
    Caller opener;
    Watched watched;

private:
    friend class Listings;
    PagePtr page_;
    size_t next_ = 0;     // index in `page_`
    uint64_t pages_ = 0;  // read in sequence
    uint64_t entries_ = 0;
    uint64_t landmark_ = 0;  // an earlier page's cookie, to notice a server that goes in circles
    // What was cached at the open, until the first read. A front end may serve the reader from its own copy.
    std::vector<PagePtr> cached_;
    Trail trail_;
    Verifier verifier_{};    // that goes with the reader's cookies
    bool relisted_ = false;  // they are this client's own, since the server has withdrawn its
};

// Reads directories.
class Listings {
public:
    static constexpr uint32_t kFirstPageBytes = 60 << 10, kPageBytes = 250 << 10;

    struct Uses {
        const Config& config;
        const Export& mounted;
        Monitor& monitor;
        Chores& chores;
        const Events& events;
        Nodes& nodes;
        Names& names;
        Pages& pages;
        Calls& calls;
        OpenFiles& files;
    };
    struct Request {
        uint64_t cookie = 0;
        Verifier verifier{};
        bool with_attributes = true;
        base::Time not_before;  // a cached page must be this recent
        uint32_t max_bytes = kFirstPageBytes;
    };

    explicit Listings(Uses uses) : use_(uses) {}

    Outcome<DirectoryRef> open(const NodeRef& directory, const Caller& caller);
    // A long listing goes on with names alone, unless `attributes_wanted`.
    Outcome<std::span<const Listed>> read(OpenDirectory& open, uint64_t cookie, bool attributes_wanted);
    // From the cache, from a READDIR on the wire, or from a new one.
    Outcome<PagePtr> page(NodeRef directory, Caller caller, Request request);

private:
    struct Reply {
        ReaddirResult listing;
        Evidence evidence;
        bool searchable = false;  // if not, no entry has attributes
    };

    Outcome<PagePtr> fetch(Node& directory, const Caller& caller, const Request& request);
    Outcome<Reply> send(Node& directory, const Caller& caller, const Request& request, const Bitmap& attrs);
    Outcome<Reply> send_without_acls(Node& directory, const Caller& caller, const Request& request,
                                     Bitmap attrs, const Reply& first,
                                     const std::unordered_set<std::string>& refused);
    void record(Node& directory, const Reply& reply);
    Outcome<PagePtr> page_after(OpenDirectory& open, uint64_t cookie, bool attributes_wanted);
    Outcome<PagePtr> relist(OpenDirectory& open, uint64_t cookie);
    [[nodiscard]] static Request following(const OpenDirectory& open, uint64_t cookie,
                                           bool attributes_wanted);
    [[nodiscard]] static bool goes_in_circles(OpenDirectory& open, bool in_sequence);

    Uses use_;
};

}  // namespace nfs
