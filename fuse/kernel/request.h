#pragma once

#include <boost/container/static_vector.hpp>

#include "fuse/kernel/server.h"

namespace fuse {

// One request, from its arrival to its reply. It lives in its handler's coroutine. If the watchdog abandons
// it, the handler runs on, and its reply goes nowhere.
class Request final : public Watchdog::Watched {
public:
    Request(fuse_req_t request, fuse_ino_t id, const fuse_file_info* info = nullptr);
    ~Request() override;
    Request(const Request&) = delete;

    // The caller, with its identity. Only before the first wait.
    const nfs::Caller& identify();
    [[nodiscard]] Walker walker() { return {thread, identify()}; }
    // The kernel may have let the caller through a directory that the server denies them. If so, this answers
    // the request, and is false.
    base::Task<bool> may_reach(const nfs::NodeRef& target);
    // Notes a name that the request is to change. The text must outlive the request.
    void changes(const nfs::NodeRef& directory, std::string_view text);

    [[nodiscard]] bool abandoned() const { return abandoned_; }
    // For libfuse's reply functions; null if abandoned.
    [[nodiscard]] fuse_req_t take();
    void interrupt() override;
    void abandon() override;

    void fail(int error);
    void fail(const base::Error& error);
    void reply(const base::Result<>& outcome) { outcome ? fail(0) : fail(outcome.error()); }
    base::Task<> reply(const nfs::Node& directory, std::string_view text,
                       const base::Result<nfs::Entry>& entry);
    void reply(nfs::Description description, const Admissions::Viewer* viewer);
    // Notes an entry as the kernel's. Unless the request has been abandoned, the reply must follow at once.
    base::Task<fuse_entry_param> lend(const nfs::Node& directory, std::string_view text,
                                      const nfs::Entry& entry);

    Server& server;
    nfs::Volume& volume;
    const uid_t uid;
    const nfs::NodeRef node;
    Opened* const open;
    nfs::Caller caller;  // without an identity, which an open file has of its own
    std::function<void()> on_interrupt;

private:
    struct Changed {
        nfs::NodeRef directory;
        std::string_view text;
        nfs::NodeRef node;
    };

    fuse_req_t request_;
    boost::container::static_vector<Changed, 2> changed_;
    bool abandoned_ = false;
};

[[nodiscard]] inline Server& server_of(fuse_req_t request) {
    return *static_cast<Server*>(fuse_req_userdata(request));
}

// Each answers a request that no handler may take, and tells whether it has. The outer directory can still be
// named by a file handle.
bool refuse_outer(fuse_req_t request, fuse_ino_t id);
bool refuse_barred(fuse_req_t request, fuse_ino_t id);

// Starts a handler: a coroutine with the parameters of the libfuse callback. Pointers among them last only
// until it first waits, so it takes names as strings.
template <auto handler, class... Arguments>
void start(fuse_req_t request, fuse_ino_t id, Arguments... arguments) {
    if (refuse_outer(request, id) || refuse_barred(request, id)) return;
    server_of(request).handlers.spawn(handler(request, id, arguments...));
}

// Each family of handlers fills in its own operations.
void add_name_handlers(fuse_lowlevel_ops& operations);
void add_attribute_handlers(fuse_lowlevel_ops& operations);
void add_xattr_handlers(fuse_lowlevel_ops& operations);
void add_directory_handlers(fuse_lowlevel_ops& operations);
void add_file_handlers(fuse_lowlevel_ops& operations);
void add_lock_handlers(fuse_lowlevel_ops& operations, const MountSpec& spec);

}  // namespace fuse
