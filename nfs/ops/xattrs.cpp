// Extended attributes (RFC 8276), and ACLs.

#include "nfs/ops/doubt.h"
#include "nfs/ops/metadata.h"
#include "nfs/ops/posix_acl.h"

namespace nfs {

bool Metadata::has_xattrs() const {
    return use_.mounted.minor_version >= 2 && use_.mounted.info.supported.has(Attr::xattr_support);
}

Outcome<std::string> Metadata::get_acl(Node& node, const Caller& caller) {
    Compound compound("GETACL");
    const auto acl = compound.putfh(node.handle()).getattr_of_acl();
    const Answer response = co_await use_.calls.call(node, compound, caller);
    if (!response) co_return base::fail(response);
    if (response[acl]->empty()) co_return base::fail(EOPNOTSUPP);
    co_return *response[acl];
}

Outcome<> Metadata::set_posix_acl(Node& node, const Caller& caller, AclKind kind,
                                  const std::optional<PosixAcl>& acl) {
    // The old ACL has to be as current as an open would find it.
    Outcome<> learning =
        use_.files.has_writer(node) ? freshen(node, caller) : use_.calls.refresh(node, caller);
    const base::Result<> known = co_await learning;
    if (!known) co_return known;
    if (kind == AclKind::inherited && !acl && !default_acl(node.acl())) co_return base::Result<>{};
    // Copying programs set an ACL where they mean chmod, and that needs no ACLs of the server.
    if (kind == AclKind::access && node.acl().empty() && (!acl || !acl->mask)) {
        if (!acl) co_return base::Result<>{};
        const Changes changes{.mode = (node.stat().mode & 07000) | acl->owner << 6 | acl->group << 3 |
                                      acl->other};
        co_return co_await change(node, caller, changes, nullptr);
    }
    if (!use_.mounted.info.supported.has(Attr::acl)) co_return base::fail(EOPNOTSUPP);
    const base::Result<> replaced = co_await replace_acl(node, caller, kind, acl);
    if (!replaced || acl || kind == AclKind::access || !default_acl(node.acl())) co_return replaced;
    // knfsd keeps a default ACL that it is not sent. The nearest thing to none is one that names nobody.
    const PosixAcl own = access_acl(node.acl(), node.stat().mode);
    const std::optional<PosixAcl> bare = PosixAcl{own.owner, own.group, own.other};
    co_return co_await replace_acl(node, caller, kind, bare);
}

Outcome<> Metadata::replace_acl(Node& node, const Caller& caller, AclKind kind,
                                const std::optional<PosixAcl>& acl) {
    const std::vector<Ace> entries = with_posix_acl(node.acl(), node.stat(), kind, acl);
    const std::function send = [&](bool by_name) { return send_acl(node, caller, entries, by_name); };
    co_return co_await with_owners(send);
}

Outcome<> Metadata::send_acl(Node& node, const Caller& caller, std::vector<Ace> acl, bool by_name) {
    for (Ace& ace : acl) {
        const IdMap::Kind kind = ace.who == Ace::Who::user ? IdMap::Kind::user : IdMap::Kind::group;
        if (ace.id && ace.name.empty()) ace.name = co_await use_.id_map.name_of(*ace.id, kind, by_name);
    }
    const std::string encoded = encode_acl(acl);
    const Changes changes{.acl = encoded};
    co_return co_await send_change(node, caller, changes, nullptr, by_name);
}

Outcome<std::string> Metadata::get_xattr(Node& node, const Caller& caller, std::string_view name) {
    Compound compound("GETXATTR");
    const auto value = compound.putfh(node.handle()).getxattr(name);
    const Answer response = co_await use_.calls.call(node, compound, caller);
    if (!response) co_return base::fail(response);
    co_return *response[value];
}

Outcome<std::vector<std::string>> Metadata::list_xattrs(Node& node, const Caller& caller) {
    std::vector<std::string> names;
    size_t bytes = 0;
    for (uint64_t cookie = 0; has_xattrs();) {
        Compound compound("LISTXATTRS");
        const auto asked = compound.putfh(node.handle()).listxattrs(cookie);
        const Answer response = co_await use_.calls.call(node, compound, caller);
        // listxattr(2) needs no permission, so it shows what the caller may see.
        if (!response && (response.error().code == EOPNOTSUPP || response.error().code == EACCES)) break;
        if (!response) co_return base::fail(response);
        XattrNames& some = *response[asked];
        for (std::string& name : some.names) {
            bytes += name.size() + 1;
            names.push_back(std::move(name));
        }
        if (bytes > kMaxXattr) co_return base::fail(E2BIG);
        if (some.eof) break;
        cookie = some.cookie;
    }
    co_return names;
}

Outcome<> Metadata::set_xattr(Node& node, const Caller& caller, std::string_view name,
                              std::optional<std::string_view> value, XattrMode mode) {
    const auto add = [&](Compound& compound) {
        return value ? compound.setxattr(mode, name, *value) : compound.removexattr(name);
    };
    const Modification modification{value ? "SETXATTR" : "REMOVEXATTR", add};
    const Step<> send = [&] { return modify_only(node, caller, modification); };
    const Step<> look = [&] { return look_for_xattr(node, caller, name, value); };
    co_return co_await exactly_once(send, look);
}

// The change was made if the attribute is as it was to be.
Outcome<> Metadata::look_for_xattr(Node& node, const Caller& caller, std::string_view name,
                                   std::optional<std::string_view> value) {
    const base::Result<std::string> present = co_await get_xattr(node, caller, name);
    const bool made = present ? *present == value : !value && present.error().code == ENODATA;
    co_return made ? base::Result<>{} : base::fail(kInDoubt);
}

}  // namespace nfs
