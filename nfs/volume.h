#pragma once

#include <stop_token>

#include "nfs/caller.h"
#include "nfs/config.h"
#include "nfs/observer.h"
#include "nfs/references.h"
#include "nfs/report.h"

// All that a front end may use of the client. Each promise of docs/semantics.md is kept behind it.
//
// Everything belongs to the loop's thread. What an operation takes by reference or by view must last until
// it returns. Errors are errno values.

namespace nfs {

struct Description {
    Stat stat;                  // the size includes pending writes, and the links leave out a hidden name
    uint64_t inode_number = 0;  // distinct within the export, and the same on every mount of it
    base::Duration valid_for{};
};

// What the export can do. It is known once the Volume has started.
struct Abilities {
    uint32_t max_name = 255;
    uint32_t wsize = 0;
    bool acls = false;
    bool xattrs = false;
};

// One export of one server.
class Volume {
public:
    // The size of pool that `config` asks for, within the memlock limit.
    [[nodiscard]] static base::Result<xprt::PoolLimits> pool_limits(const Config& config);
    Volume(Config config, xprt::PoolLimits limits);
    ~Volume();

    // Sets up the session and finds the export. Call stop() afterwards, even if this fails. It fails with the
    // transport's errors, EPROTONOSUPPORT (NFS version), ENOENT or ENOTDIR (no such export) or EACCES.
    Outcome<> start();
    // Writes out what is pending, and says goodbye to the server.
    base::Task<> stop();
    // Fails all that waits for the server, now and later.
    void abort();
    [[nodiscard]] bool aborted() const;

    // The observer must outlive stop().
    void observe(Observer& observer);
    [[nodiscard]] const Config& config() const;
    [[nodiscard]] Abilities abilities() const;
    [[nodiscard]] Report report() const;
    // Delayed writes that have failed so far.
    [[nodiscard]] uint64_t failed_writes() const;
    // Data to be written must lie in this pool.
    [[nodiscard]] xprt::Pool& pool();

    // Nodes.
    [[nodiscard]] const NodeRef& root() const;
    // Between these, the node's name stays cached, so that the path to it is known.
    void pin(Node& node);
    void unpin(Node& node);
    // The directory that the node was last seen in; null if none is known.
    [[nodiscard]] const Node* parent(const Node& node) const;

    // Attributes. describe() tells what is known, however old. After stat() it is no older than the mount's
    // options allow, or with `current`, no older than an open would find it.
    [[nodiscard]] Description describe(const Node& node) const;
    Outcome<> stat(const NodeRef& node, const Caller& caller, bool current = false);
    // A change of size uses the rights of `file`, if that is open for writing.
    Outcome<> change(const NodeRef& node, const Caller& caller, const Changes& changes,
                     OpenFile* file = nullptr);
    Outcome<std::string> read_link(const NodeRef& node, const Caller& caller);
    Outcome<Space> space(const NodeRef& node, const Caller& caller);
    // Whether the server says that nobody can change anything in the directory. It is asked each time.
    base::Task<bool> is_read_only(const NodeRef& directory);

    // Permissions. EACCES unless the server allows all of `wanted`, which are bits of nfs::access.
    Outcome<> check_access(const NodeRef& node, const Caller& caller, uint32_t wanted);
    // What the server allows, in bits of nfs::rights. It is asked, for the attributes too, unless it is known
    // to allow all of `wanted`.
    Outcome<uint32_t> rights(const NodeRef& node, const Caller& caller, uint32_t wanted);
    [[nodiscard]] Ownership ownership(const Node& node, uint32_t uid) const;
    // These need Config::local_permissions. First, what this machine makes of the mode, the ACL and the ids.
    [[nodiscard]] uint32_t local_rights(const Node& node, const Identity& identity) const;
    // EACCES if that lets the caller search a directory above the node, and the server does not.
    Outcome<> check_path(const NodeRef& node, const Caller& caller);
    // The ACL that came with the attributes. There is always one of the kind `access`.
    [[nodiscard]] std::optional<PosixAcl> posix_acl(const Node& node, AclKind kind) const;
    Outcome<> set_posix_acl(const NodeRef& node, const Caller& caller, AclKind kind,
                            const std::optional<PosixAcl>& acl);

    // Extended attributes are named without "user.". The NFSv4 ACL is in XDR, and change() sets it.
    Outcome<std::string> get_acl(const NodeRef& node, const Caller& caller);
    Outcome<std::string> get_xattr(const NodeRef& node, const Caller& caller, std::string_view name);
    Outcome<std::vector<std::string>> list_xattrs(const NodeRef& node, const Caller& caller);
    Outcome<> set_xattr(const NodeRef& node, const Caller& caller, std::string_view name,
                        std::string_view value, XattrMode mode);
    Outcome<> remove_xattr(const NodeRef& node, const Caller& caller, std::string_view name);

    // Names. An absent name is an entry without a node, not an error.
    Outcome<Entry> lookup(const NodeRef& directory, std::string_view name, const Caller& caller,
                          Lookup how = {});
    // What is known, however old, and whoever asks.
    [[nodiscard]] Entry peek(const Node& directory, std::string_view name) const;
    // Anything but a regular file.
    Outcome<Entry> make(const NodeRef& directory, std::string_view name, const Caller& caller,
                        const NewObject& object, Permissions permissions);
    Outcome<Entry> link(const NodeRef& node, const NodeRef& directory, std::string_view name,
                        const Caller& caller);
    // A file or an empty directory. A file that is open here lives on until it is closed.
    Outcome<> remove(const NodeRef& directory, std::string_view name, const Caller& caller);
    // Gives what it is believed to have moved, if anything is known of that.
    Outcome<Entry> rename(const NodeRef& from, std::string_view from_name, const NodeRef& to,
                          std::string_view to_name, const Caller& caller);

    // Listings. The entries are those that follow a cookie, which is 0 at the start; none at the end. They
    // last until the directory is next read.
    Outcome<DirectoryRef> open_directory(const NodeRef& directory, const Caller& caller);
    Outcome<std::span<const Listed>> read_directory(OpenDirectory& directory, uint64_t cookie);

    // Opening, with close-to-open consistency. By name, it opens what the name leads to now, and fails with
    // ENOENT, EISDIR, or ELOOP or EINVAL for other things that are not regular files.
    Outcome<Entry> open(const NodeRef& directory, std::string_view name, const Caller& caller, OpenMode mode);
    Outcome<FileRef> open(const NodeRef& node, const Caller& caller, OpenMode mode);
    // Unless the creation is exclusive, it opens a file that is there already. If something else is there,
    // the entry has that node and no file.
    Outcome<Entry> create(const NodeRef& directory, std::string_view name, const Caller& caller,
                          const Creation& creation);
    // Returns when the file's writes are stable, and its locks and any hidden name are gone.
    base::Task<> close(FileRef file);

    // Data. It moves with the identity that opened the file, and `caller` needs none.
    // A read is short only at the end of the file.
    Outcome<std::vector<xprt::Buffer>> read(OpenFile& file, const Caller& caller, uint64_t offset,
                                            size_t size, bool direct = false);
    // All of a small file, if that came with its open; otherwise empty. It is given only once.
    [[nodiscard]] xprt::Buffer take_contents(OpenFile& file);
    // Gives the offset that it wrote at. It may keep `data`, which must not be changed afterwards.
    Outcome<uint64_t> write(OpenFile& file, const Caller& caller, uint64_t offset, xprt::Buffer data,
                            WriteMode mode = {});
    // fsync(2): makes writes stable, and reports a delayed failure once.
    Outcome<> sync(OpenFile& file, const Caller& caller);
    // close(2) of one of the file's descriptors: the same, and it ends the owner's locks on the file.
    Outcome<> flush(OpenFile& file, const Caller& caller, LockOwner owner);
    Outcome<> allocate(OpenFile& file, const Caller& caller, uint64_t offset, uint64_t length, bool punch);
    Outcome<uint64_t> seek(OpenFile& file, const Caller& caller, uint64_t offset, bool hole);
    // On the server, and stable on return. It may copy less than `count`.
    Outcome<uint64_t> copy(OpenFile& from, uint64_t from_offset, OpenFile& to, uint64_t to_offset,
                           uint64_t count, const Caller& caller);

    // Locks. A range of LockType::none unlocks. A conflict is EAGAIN, and an interrupted wait EINTR. Locks
    // end when the file that they were first taken through is closed.
    Outcome<> set_lock(OpenFile& file, const Caller& caller, const LockRequest& request,
                       const std::stop_token& interrupt);
    Outcome<LockConflict> test_lock(OpenFile& file, const Caller& caller, const LockRequest& request);
    // While a file is locked, I/O on it should name its party, so that it goes under that party's lock.
    [[nodiscard]] bool is_locked(const Node& node) const;
    [[nodiscard]] bool holds_lock(const Node& node, LockOwner owner) const;

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

// Does all that a mount does on the server, finds the export, and says goodbye.
base::Task<base::Result<Report>> probe(const Config& config);

}  // namespace nfs
