#pragma once

#include <deque>
#include <unordered_map>

#include "nfs/state/held_state.h"

// What the client remembers of the server's objects. All of it belongs to the loop's thread, and can
// change across any co_await.

namespace nfs {

class Names;
class Nodes;
struct Block;
struct Extent;
struct Handle;
struct Node;
struct Page;
using NodePtr = std::shared_ptr<Node>;

template <class Tag>
using Hook = boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>,
                                              boost::intrusive::tag<Tag>>;
template <class T, class Tag>
using List = boost::intrusive::list<T, boost::intrusive::base_hook<Hook<Tag>>,
                                    boost::intrusive::constant_time_size<false>>;

// Bounds a walk towards the root, since stale names can form a cycle.
constexpr unsigned kMaxDepth = 2048;

struct Caller {
    Credentials credentials;
    pid_t thread = 0;
};

struct ByAge;
struct Lent;

// A directory entry, or the knowledge that there is none.
struct Name : Hook<ByAge>, Hook<Lent> {
    Name(Names& owner, Node& directory) : cache(owner), parent(directory) {}
    ~Name();

    Names& cache;
    Node& parent;
    std::string_view text;  // the key in the parent's map
    NodePtr node;           // null if the name is absent
    base::Time seen;        // it was true at some time after this
    base::Time lent_until;  // the kernel may use it without asking until then
};

struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
};

struct Directory {
    [[nodiscard]] bool was_opened() const { return opened != base::Time{}; }

    std::unordered_map<std::string, Name, TextHash, std::equal_to<>> names;
    List<Name, Lent> lent;   // names that the kernel holds, and has not been told to expire
    base::Time names_since;  // what was seen earlier may have been changed by another client
    base::Time unsure_at;    // when such a change may last have hidden behind one of ours
    base::Time pages_since;  // likewise, by anyone
    std::unordered_map<uint64_t, std::shared_ptr<Page>> pages;  // by the cookie that they follow

    unsigned hidden = 0;    // open files that were removed here and live on under hidden names
    unsigned unhiding = 0;  // those whose REMOVE is on the way
    base::Condition changed;

    // What the prefetcher has noticed.
    base::Time opened;
    base::Time last_miss;
    unsigned misses = 0;
    size_t listing_credit = 0;    // entries that may be listed on speculation
    uint64_t listing_cookie = 0;  // where such a listing stopped for want of credit
    Verifier listing_verifier{};
    bool listing = false;
    bool listed_ahead = false;  // and not opened yet
};

struct HeldLock {
    std::shared_ptr<Lock> lock;
    const Handle* handle = nullptr;  // that it was first taken through; only compared
    pid_t thread = 0;
    pid_t process = 0;
};

struct LockOwner {
    uint64_t id = 0;
    bool whole_file = false;  // flock(2), whose owners are apart from those of fcntl(2)

    auto operator<=>(const LockOwner&) const = default;
};

struct WriteQueue {
    std::deque<std::shared_ptr<Extent>> extents;  // in the order written; they leave from the front
    uint64_t last_serial = 0;
    uint64_t commit_wanted = 0;  // up to this serial
    uint64_t end = 0;            // of the furthest byte that this client has written
    size_t unwritten = 0;        // extents
    size_t unwritten_bytes = 0;
    size_t unstable_bytes = 0;
    unsigned on_wire = 0;
    bool checking = false;  // the first WRITE of a burst is on the wire
    bool committing = false;
    bool rewriting = false;
    uint64_t failures = 0;
    base::Error failure;  // the latest
    base::Condition progress;
};

struct Dirty;
struct InFile;

struct File : Hook<Dirty> {
    enum class Prefetch : uint8_t { no, queued, fetching, held };

    explicit File(Node& of) : node(of) {}
    [[nodiscard]] bool has_writer() const;

    Node& node;
    List<Handle, InFile> handles;
    std::shared_ptr<Delegation> delegation;
    std::map<uint64_t, std::shared_ptr<Block>> blocks;  // read ahead, by offset; disjoint
    std::unique_ptr<WriteQueue> writes;                 // from the first write on
    std::map<LockOwner, HeldLock> locks;
    uint64_t lock_events = 0;  // times that a lock may have become free
    unsigned releasing = 0;    // handles that are giving up their locks
    base::Condition changed;

    NodePtr hidden_in;  // set while the file lives on under a hidden name
    std::string hidden_as;
    Credentials hidden_by;

    Prefetch prefetch = Prefetch::no;
    base::Time last_opened;
};

// What the kernel holds of a node. The front end keeps it up to date.
struct KernelView {
    static constexpr uint64_t kNoPages = UINT64_MAX;

    // The kernel raises its size by itself after a write that ends beyond it.
    void note_write(uint64_t end) { size = std::max(size, end); }

    NodePtr pin;  // the node itself, while `lookups` is not 0
    uint64_t id = 0;
    uint64_t lookups = 0;
    unsigned caching_opens = 0;  // open files that read through its page cache
    uint64_t size = 0;
    uint64_t change = 0;                // of the attributes that it was given
    uint64_t pages_version = kNoPages;  // of the data or listing in its page cache
};

struct Node : std::enable_shared_from_this<Node> {
    struct Access {
        Credentials credentials;
        uint32_t allowed = 0;
        base::Time checked;
    };

    Node(Nodes& owner, FileHandle file_handle) : table(owner), handle(std::move(file_handle)) {}
    ~Node();

    [[nodiscard]] bool is_directory() const { return stat.type == FileType::directory; }
    [[nodiscard]] bool is_regular() const { return stat.type == FileType::regular; }
    [[nodiscard]] Node* parent() const { return name != nullptr ? &name->parent : nullptr; }
    [[nodiscard]] WriteQueue* writes() const { return file_ ? file_->writes.get() : nullptr; }
    [[nodiscard]] File* file_if_any() const { return file_.get(); }
    [[nodiscard]] Directory* directory_if_any() const { return directory_.get(); }
    File& file();
    Directory& directory();

    Nodes& table;
    const FileHandle handle;
    Stat stat;
    std::vector<Ace> acl;
    std::vector<Access> access;
    std::unique_ptr<std::string> link_target;

    base::Time fetched;   // the attributes were true at some time after this
    base::Time applied;   // when the latest of them arrived
    base::Time modified;  // when this client last changed the content, or took a write
    base::Duration lifetime{};
    uint64_t version = 0;   // grows when cached content goes out of date
    unsigned changing = 0;  // this client's changes that are on the wire
    bool complete = false;  // false once mode, owners or ACL may have changed
    bool revalidating = false;
    bool misnamed = false;  // the kernel may reach it by a name that no longer leads to it

    // The one name by which the kernel may reach the node without asking. Opening checks it.
    Name* name = nullptr;
    KernelView kernel;

private:
    std::unique_ptr<File> file_;
    std::unique_ptr<Directory> directory_;
};

// An open file or directory.
struct Opened : Hook<Opened> {
    NodePtr node;
    Caller opener;
};

// An open file description.
struct Handle : Opened, Hook<InFile> {
    using Opened::node;  // the hook has a type of that name

    // Where reads have been going, for read-ahead.
    struct Stream {
        uint64_t next = 0;
        uint64_t length = 0;
        uint64_t ahead = 0;  // read-ahead has been started up to here
    };

    std::shared_ptr<Open> open;
    bool writable = false;
    uint64_t failures_seen_by_write = 0;  // counts of WriteQueue::failures
    uint64_t failures_seen_by_sync = 0;

    std::vector<Stream> streams;  // most recent first
    uint64_t scattered_bytes = 0;
    uint64_t sweep_offset = 0;
    std::vector<bool> touched;  // the file's blocks that scattered reads have been to
};

// The front end's caches.
class Kernel {
public:
    virtual ~Kernel() = default;
    // These two only start the work.
    virtual void invalidate_data(Node& node) = 0;
    virtual void invalidate_name(const Name& name) = 0;
    // Waits for the invalidations of names that were started. Not under a directory's lock.
    virtual base::Task<> names_invalidated() = 0;
};

}  // namespace nfs
