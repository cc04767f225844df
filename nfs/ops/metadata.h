#pragma once

#include "nfs/ops/open_files.h"

namespace nfs {

// Operations on one object, other than reading and writing it.
class Metadata {
public:
    struct Uses {
        const Export& mounted;
        Client& client;
        IdMap& id_map;
        const Events& events;
        Nodes& nodes;
        Calls& calls;
        Writer& writer;
        const LockTable& locks;
        const OpenFiles& files;
    };

    explicit Metadata(Uses uses) : use_(uses) {}

    // A change of size uses `file`'s open, if that is for writing.
    Outcome<> change(Node& node, Caller caller, const Changes& changes, const FileAccess* file);
    Outcome<std::string> read_link(Node& node, const Caller& caller);
    Outcome<Space> space(Node& node, const Caller& caller);

    // NFSv4.2. Each waits for the writes before it.
    Outcome<> allocate(const FileAccess& file, Caller caller, uint64_t offset, uint64_t length, bool punch);
    Outcome<uint64_t> seek(const FileAccess& file, Caller caller, uint64_t offset, bool hole);
    // The copy is stable on return.
    Outcome<uint64_t> copy(const FileAccess& from, uint64_t from_offset, const FileAccess& to,
                           uint64_t to_offset, uint64_t count, Caller caller);

    // xattrs.cpp. Names are without "user.".
    [[nodiscard]] bool has_xattrs() const;
    Outcome<std::string> get_acl(Node& node, const Caller& caller);
    Outcome<> set_posix_acl(Node& node, const Caller& caller, AclKind kind,
                            const std::optional<PosixAcl>& acl);
    Outcome<std::string> get_xattr(Node& node, const Caller& caller, std::string_view name);
    Outcome<std::vector<std::string>> list_xattrs(Node& node, const Caller& caller);
    // Without a value, it removes the attribute.
    Outcome<> set_xattr(Node& node, const Caller& caller, std::string_view name,
                        std::optional<std::string_view> value, XattrMode mode);

private:
    struct Modification {
        std::string_view name;  // of the call
        // Appends the operations, and gives the one that has a change_info, if any has.
        std::function<Asked<ChangeInfo>(Compound&)> add;
        std::optional<OwnChange::Writing> data;  // how it changes the file's data, if it does
    };

    // Sends a modification, and the GETATTRs around it, as this client's own change.
    base::Task<Answer> modify(Node& node, const Caller& caller, const Modification& modification);
    base::Task<Answer> send(Node& node, const Caller& caller, const Modification& modification);
    Outcome<> modify_only(Node& node, const Caller& caller, const Modification& modification);
    // Sends owners as numbers or as names, whichever the server takes.
    Outcome<> with_owners(const std::function<Outcome<>(bool by_name)>& send);
    Outcome<> send_change(Node& node, Caller caller, const Changes& changes, const FileAccess* file,
                          bool by_name);
    Outcome<> replace_acl(Node& node, const Caller& caller, AclKind kind, const std::optional<PosixAcl>& acl);
    Outcome<> send_acl(Node& node, const Caller& caller, std::vector<Ace> acl, bool by_name);
    Outcome<> freshen(Node& node, const Caller& caller);
    Outcome<> look_for_xattr(Node& node, const Caller& caller, std::string_view name,
                             std::optional<std::string_view> value);

    Uses use_;
    bool owners_by_name_ = false;  // the server has refused a number
};

}  // namespace nfs
