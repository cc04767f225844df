#pragma once

#include "nfs/fs/node.h"

namespace nfs {

class FileSystem;

struct Changes {
    std::optional<uint64_t> size;
    std::optional<uint32_t> mode, uid, gid;
    std::optional<NewAttributes::Time> atime, mtime;
    std::optional<std::string_view> acl;  // in XDR

    [[nodiscard]] bool empty() const { return !size && !mode && !uid && !gid && !atime && !mtime && !acl; }
};

// Operations on one object, other than reading and writing it.
class Metadata {
public:
    enum class XattrMode : uint32_t { either, create, replace };

    explicit Metadata(FileSystem& fs) : fs_(fs) {}

    // Makes sure that the node's attributes are fresh.
    base::Task<base::Result<>> stat(NodePtr node, const Caller& caller);
    // A change of size uses `handle`'s open, if there is one.
    base::Task<base::Result<>> change(NodePtr node, Credentials credentials, const Changes& changes,
                                      Handle* handle);
    base::Task<base::Result<std::string>> read_link(NodePtr node, Credentials credentials);
    base::Task<base::Result<FsInfo>> statfs(NodePtr node, Credentials credentials);

    // NFSv4.2. Each waits for the writes before it.
    base::Task<base::Result<>> allocate(Handle& handle, uint64_t offset, uint64_t length, bool punch);
    base::Task<base::Result<uint64_t>> seek(Handle& handle, uint64_t offset, bool hole);
    // The copy is stable on return.
    base::Task<base::Result<uint64_t>> copy(Handle& from, uint64_t from_offset, Handle& to,
                                            uint64_t to_offset, uint64_t count);

    // xattrs.cpp. Names are without "user.".
    [[nodiscard]] bool has_xattrs() const;
    base::Task<base::Result<std::string>> get_acl(NodePtr node, Credentials credentials);
    base::Task<base::Result<std::string>> get_xattr(NodePtr node, Credentials credentials,
                                                    std::string_view name);
    base::Task<base::Result<std::vector<std::string>>> list_xattrs(NodePtr node, Credentials credentials);
    base::Task<base::Result<>> set_xattr(NodePtr node, Credentials credentials, std::string_view name,
                                         std::string_view value, XattrMode mode);
    base::Task<base::Result<>> remove_xattr(NodePtr node, Credentials credentials, std::string_view name);

private:
    // Sends PUTFH, GETATTR, the operations that `add` appends, and GETATTR, as this client's own change.
    base::Task<Answer> modify(NodePtr node, Credentials credentials, std::string_view name,
                              const std::function<void(Compound&)>& add);

    FileSystem& fs_;
    bool owners_by_name_ = false;  // the server has refused a number
};

}  // namespace nfs
