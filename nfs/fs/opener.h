#pragma once

#include "nfs/fs/node.h"
#include "nfs/state/client.h"

namespace nfs {

class FileSystem;

struct OpenMode {
    uint32_t share_access = share::kRead;
    bool execute = false;
    bool direct = false;
};

// Opens and closes files, with close-to-open consistency.
//
// The front end names a node, not a path, and may have reached it by a name that another client has
// since changed. So an open goes by the node's name, and fails with ESTALE if that leads elsewhere. The
// kernel then walks the path again, once; what the first attempt opened is parked for that second one.
class Opener {
public:
    static constexpr uint32_t kSmallFile = 256 << 10;  // up to here, the data comes with the OPEN

    explicit Opener(FileSystem& fs) : fs_(fs) {}

    // If the kernel's idea of the size is wrong, this also fails with ESTALE, since only a lookup corrects
    // it.
    base::Task<base::Result<std::unique_ptr<Handle>>> open(NodePtr node, const Caller& caller, OpenMode mode);
    // For a file that has just been created or looked up on the server.
    base::Task<base::Result<std::unique_ptr<Handle>>> open_by_handle(NodePtr node, const Caller& caller,
                                                                     OpenMode mode);
    std::unique_ptr<Handle> attach(NodePtr node, std::shared_ptr<Open> open, const Caller& caller);
    base::Task<> release(std::unique_ptr<Handle> handle);

    // The kernel lets root through cached directories that a server which squashes root would not.
    base::Task<base::Result<>> check_path(Node& node, const Credentials& credentials);

    // For lookups: adds an OPEN and a READ of whatever the COMPOUND has found, and keeps the outcome.
    Client::Opening speculate(Compound& compound, const Caller& caller);
    void keep_speculation(const NodePtr& node, const Client::Opening& opening, const Response& response,
                          const Caller& caller);
    // The name, if this caller's failed open has just checked it.
    [[nodiscard]] Name* retried_name(Node& directory, std::string_view text, const Caller& caller);
    // The caller's system call has ended without the open that was parked for it.
    void abandon(const Caller& caller) { parked_.erase(caller.thread); }

    // For the prefetcher: fetches a file's data, and a delegation if the server will. True if it did.
    base::Task<bool> fetch_ahead(NodePtr node, Credentials credentials);

    // Drops what was parked in vain, and checks open files for changes. True if there is more to do later.
    bool sweep(base::Time now);
    void clear() { parked_.clear(); }
    // Has the node checked for changes for as long as it is open.
    void watch(Opened& opened);

private:
    struct Attempt {
        NodePtr node;  // what the name led to
        std::shared_ptr<Open> open;
        uint32_t allowed = 0;
        bool delegated = false;
    };
    struct Parked {
        Attempt attempt;
        Credentials credentials;
        base::Time expires;
        bool retry = false;
    };
    enum class Route { by_name, by_handle, ahead };

    base::Task<base::Result<Attempt>> open_cached(NodePtr node, const Caller& caller, OpenMode mode);
    base::Task<base::Result<Attempt>> send_open(NodePtr node, Credentials credentials, OpenMode mode,
                                                Route route);
    void absorb(Node& node, const Client::Opening& opening, const Response& response,
                const Credentials& credentials);
    base::Result<std::unique_ptr<Handle>> finish(Attempt attempt, const Caller& caller, OpenMode mode);
    void park(Attempt attempt, const Caller& caller, bool retry);
    [[nodiscard]] Parked* parked_for(const Caller& caller);
    base::Task<> revalidate(NodePtr node, Credentials credentials);

    FileSystem& fs_;
    std::unordered_map<pid_t, Parked> parked_;
    List<Opened, Opened> watched_;
    size_t revalidating_ = 0;
};

}  // namespace nfs
