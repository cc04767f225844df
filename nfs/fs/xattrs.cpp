// Extended attributes (RFC 8276), and the ACL as nfs4_getfacl reads it.

#include "nfs/fs/file_system.h"

namespace nfs {

bool Metadata::has_xattrs() const {
    return fs_.client.session().minor_version() >= 2 && fs_.info.supported.has(Attr::xattr_support);
}

base::Task<base::Result<std::string>> Metadata::get_acl(NodePtr node, Credentials credentials) {
    Compound compound("GETACL");
    compound.putfh(node->handle).getattr({Attr::acl});
    const Answer response = co_await fs_.call(*node, compound, credentials);
    if (!response) co_return base::fail(response);
    if (response->text.empty()) co_return base::fail(EOPNOTSUPP);
    co_return response->text;
}

base::Task<base::Result<std::string>> Metadata::get_xattr(NodePtr node, Credentials credentials,
                                                          std::string_view name) {
    Compound compound("GETXATTR");
    compound.putfh(node->handle).getxattr(name);
    const Answer response = co_await fs_.call(*node, compound, credentials);
    if (!response) co_return base::fail(response);
    co_return response->text;
}

base::Task<base::Result<std::vector<std::string>>> Metadata::list_xattrs(NodePtr node,
                                                                         Credentials credentials) {
    std::vector<std::string> names;
    size_t bytes = 0;
    for (uint64_t cookie = 0; has_xattrs();) {
        Compound compound("LISTXATTRS");
        compound.putfh(node->handle).listxattrs(cookie);
        Answer response = co_await fs_.call(*node, compound, credentials);
        // listxattr(2) needs no permission, so it shows what the caller may see.
        if (!response && (response.error().code == EOPNOTSUPP || response.error().code == EACCES)) break;
        if (!response) co_return base::fail(response);
        for (std::string& name : response->names) {
            bytes += name.size() + 1;
            names.push_back(std::move(name));
        }
        if (bytes > kMaxXattr) co_return base::fail(E2BIG);
        if (response->eof) break;
        cookie = response->count;
    }
    co_return names;
}

base::Task<base::Result<>> Metadata::set_xattr(NodePtr node, Credentials credentials, std::string_view name,
                                               std::string_view value, XattrMode mode) {
    const std::function<void(Compound&)> add = [&](Compound& compound) {
        compound.setxattr(static_cast<uint32_t>(mode), name, value);
    };
    while (true) {
        const Answer response = co_await modify(node, credentials, "SETXATTR", add);
        if (response) co_return base::Result<>{};
        if (response.error().code != kInDoubt) co_return base::fail(response);
        const base::Result<std::string> present = co_await get_xattr(node, credentials, name);
        if (present && *present == value) co_return base::Result<>{};
    }
}

base::Task<base::Result<>> Metadata::remove_xattr(NodePtr node, Credentials credentials,
                                                  std::string_view name) {
    const std::function<void(Compound&)> add = [&](Compound& compound) { compound.removexattr(name); };
    for (bool doubted = false;; doubted = true) {
        const Answer response = co_await modify(node, credentials, "REMOVEXATTR", add);
        if (response || (doubted && response.error().code == ENODATA)) co_return base::Result<>{};
        if (response.error().code != kInDoubt) co_return base::fail(response);
    }
}

}  // namespace nfs
