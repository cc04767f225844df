#pragma once

#include "fuse/kernel/callers.h"
#include "fuse/kernel/channel.h"
#include "fuse/kernel/creators.h"
#include "fuse/kernel/invalidator.h"
#include "fuse/kernel/mount.h"
#include "nfs/fs/file_system.h"

namespace fuse {

class Request;

// An open file or directory, as the kernel knows it.
struct OpenFile {
    std::unique_ptr<nfs::Handle> file;
    std::unique_ptr<nfs::DirectoryHandle> directory;
    bool cached = true;                       // it goes through the page cache
    std::optional<uint64_t> drops_pages_for;  // the version that opening it emptied that cache for
    unsigned users = 0;                       // requests, which outlive the release if they were abandoned
    base::Condition idle;

    [[nodiscard]] const nfs::NodePtr& node() const { return file ? file->node : directory->node; }
};

// What the handlers share: the file system, and the nodes and files that the kernel holds.
class Server {
public:
    Server(MountSpec mount, nfs::Config config, xprt::PoolLimits limits);

    [[nodiscard]] nfs::NodePtr node(fuse_ino_t id) const;
    // These note what the kernel is told, so the reply must follow without a wait.
    [[nodiscard]] fuse_entry_param lend(nfs::Name& name, base::Time now);
    [[nodiscard]] struct stat lend_attributes(nfs::Node& node) const;
    void lend_root();
    void forget(fuse_ino_t id, uint64_t lookups);

    // Gives the kernel an open file: fills in `fh` and `keep_cache`.
    void adopt(std::unique_ptr<OpenFile> open, fuse_file_info& info);
    [[nodiscard]] OpenFile* open_file(uint64_t id) const;
    base::Task<> release(uint64_t id);
    // Has the kernel write out what is dirty in shared mappings.
    base::Task<> write_out_mappings();
    // Lets go of all that the kernel held, once it has gone.
    base::Task<> release_all();

    // Requests in progress. Those of a thread that is being killed are answered early.
    void track(Request& request);
    void interrupt_waits();

    const MountSpec spec;
    Invalidator invalidator;
    nfs::FileSystem fs;
    Callers callers;
    Creators creators;
    std::optional<base::Workers> copiers;
    fuse_session* session = nullptr;
    dev_t device = 0;
    std::unique_ptr<Channel> channel;
    base::TaskGroup handlers;
    bool initialised = false;  // INIT has been answered
    bool answering_init = false;

private:
    void free_the_dying();

    std::unordered_map<fuse_ino_t, nfs::Node*> nodes_;
    fuse_ino_t last_node_id_ = FUSE_ROOT_ID;
    std::unordered_map<uint64_t, std::unique_ptr<OpenFile>> files_;
    uint64_t last_file_id_ = 0;
    nfs::AutoList<nfs::AutoUnlink> requests_;  // oldest first
    std::deque<pid_t> killed_;                 // the latest threads that were let go
    base::Timer watchdog_;
};

// One request, from its arrival to its reply. It lives in its handler's coroutine. The kernel cannot
// kill a thread whose request has been read, so the watchdog may abandon() it; the handler then runs on,
// and its reply goes nowhere.
class Request : public nfs::AutoUnlink {
public:
    Request(fuse_req_t request, fuse_ino_t id, const fuse_file_info* info = nullptr);
    ~Request();
    Request(const Request&) = delete;

    // Only before the first wait.
    [[nodiscard]] nfs::Caller caller() { return server.callers.identify(request_); }
    [[nodiscard]] bool abandoned() const { return request_ == nullptr; }
    // For libfuse's reply functions; null if abandoned.
    [[nodiscard]] fuse_req_t take();
    void abandon() { fail(EINTR); }

    void fail(int error);
    void fail(const base::Error& error);
    void reply(const base::Result<>& outcome) { outcome ? fail(0) : fail(outcome.error()); }
    void reply(const base::Result<nfs::Name*>& name);
    void reply_attributes();

    Server& server;
    nfs::FileSystem& fs;
    const nfs::NodePtr node;
    OpenFile* const open;
    const pid_t thread;
    const base::Time arrived;
    bool interrupted = false;  // a lock that waits looks at this

private:
    fuse_req_t request_;
};

// Starts a handler: a coroutine with the parameters of the libfuse callback. Pointers among them last only
// until it first waits, so it takes names as strings.
template <auto handler, class... Arguments>
void start(fuse_req_t request, Arguments... arguments) {
    static_cast<Server*>(fuse_req_userdata(request))->handlers.spawn(handler(request, arguments...));
}

[[nodiscard]] inline double seconds(base::Duration duration) {
    return std::chrono::duration<double>(duration).count();
}

// Each family of handlers fills in its own operations.
void add_name_handlers(fuse_lowlevel_ops& operations);
void add_attribute_handlers(fuse_lowlevel_ops& operations);
void add_directory_handlers(fuse_lowlevel_ops& operations);
void add_file_handlers(fuse_lowlevel_ops& operations);
void add_lock_handlers(fuse_lowlevel_ops& operations, const MountSpec& spec);

[[nodiscard]] mode_t type_bits(nfs::FileType type);

}  // namespace fuse
