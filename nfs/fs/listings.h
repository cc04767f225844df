#pragma once

#include "nfs/fs/node.h"

namespace nfs {

class FileSystem;
class Listings;

// One READDIR's worth of a directory. Attributes that came with it are in the name cache.
struct Page : Hook<ByAge> {
    struct Entry {
        std::string name;
        uint64_t cookie = 0;
        uint64_t inode_number = 0;
        FileType type = FileType::none;
    };

    Page(Listings& owner, Node& of, uint64_t after) : cache(owner), directory(&of), start(after) {}
    ~Page();

    Listings& cache;
    Node* directory;  // to be used only while the page is listed by age
    uint64_t start;   // the cookie that it follows
    std::vector<Entry> entries;
    Verifier verifier{};
    base::Time as_of;
    bool eof = false;
    bool with_attributes = false;
    bool arrived = false;  // or failed
    base::Condition arrival;
};
using PagePtr = std::shared_ptr<Page>;

// An open directory.
struct DirectoryHandle : Opened {
    bool unchanged = false;  // opening found the cached listing current
    PagePtr page;
    size_t next = 0;     // index in `page`
    uint64_t pages = 0;  // read in sequence
    uint64_t entries = 0;
    uint64_t landmark = 0;  // an earlier page's cookie, to notice a server that goes in circles
};

// Reads directories, and caches what it has read.
class Listings {
public:
    static constexpr size_t kMaxEntries = 200'000;

    struct Request {
        uint64_t cookie = 0;
        Verifier verifier{};
        bool with_attributes = true;
        base::Time not_before;  // a cached page must be this recent
        uint32_t max_bytes = 0;
    };
    static constexpr uint32_t kFirstPageBytes = 60 << 10, kPageBytes = 250 << 10;

    explicit Listings(FileSystem& fs) : fs_(fs) {}

    base::Task<base::Result<std::unique_ptr<DirectoryHandle>>> open(NodePtr directory, const Caller& caller);
    // The entries that follow a cookie, which is 0 at the start; none at the end. They last until the next
    // read.
    base::Task<base::Result<std::span<const Page::Entry>>> read(DirectoryHandle& handle, uint64_t cookie);

    // From the cache, from a READDIR on the wire, or from a new one.
    base::Task<base::Result<PagePtr>> page(NodePtr directory, Credentials credentials, Request request);
    [[nodiscard]] static PagePtr cached(const Node& directory, uint64_t cookie);
    static void invalidate(Node& directory);
    // Drops pages from before a time. True if any are left.
    bool sweep(base::Time read_before);

private:
    friend struct Page;
    base::Task<base::Result<PagePtr>> fetch(Node& directory, const Credentials& credentials,
                                            const Request& request);
    void fill(Page& page, Node& directory, const Credentials& credentials, Response& response);
    [[nodiscard]] Request following(const DirectoryHandle& handle, uint64_t cookie) const;
    void unlist(Page& page);

    FileSystem& fs_;
    List<Page, ByAge> by_age_;
    size_t entries_ = 0;
};

}  // namespace nfs
