#pragma once

#include "nfs/fs/opener.h"

namespace nfs {

// Changes to the tree of names. None is acknowledged before the server has answered. If the server
// restarts while one is on the wire, looking at the tree settles whether to send it again.
class Tree {
public:
    struct Permissions {
        uint32_t mode = 0;
        uint32_t umask = 0;
    };
    struct Created {
        Name* name = nullptr;  // good until the caller next waits
        std::unique_ptr<Handle> handle;
    };
    struct Creation {
        Permissions permissions;
        OpenMode mode;
        bool exclusive = false;
        bool truncate = false;
    };

    explicit Tree(FileSystem& fs) : fs_(fs) {}

    // Opens the file that is there already, unless the creation is exclusive.
    base::Task<base::Result<Created>> create(Node& directory, std::string_view text, const Caller& caller,
                                             const Creation& creation);
    // Anything but a regular file.
    base::Task<base::Result<Name*>> make(Node& directory, std::string_view text, const Caller& caller,
                                         const NewObject& object, Permissions permissions);
    base::Task<base::Result<Name*>> link(NodePtr node, Node& directory, std::string_view text,
                                         const Caller& caller);
    base::Task<base::Result<>> remove(Node& directory, std::string_view text, const Caller& caller);
    base::Task<base::Result<>> rename(Node& from, std::string_view from_text, Node& to,
                                      std::string_view to_text, const Caller& caller);

    // Removes the hidden name of a file that has been closed, and counts down `directory`'s unhiding.
    base::Task<> unhide(NodePtr node, NodePtr directory);

private:
    base::Task<base::Result<Created>> create_new(Node& directory, std::string_view text, const Caller& caller,
                                                 const Creation& creation);
    base::Task<base::Result<>> send_remove(Node& directory, std::string_view text, const Caller& caller);
    base::Task<base::Result<>> send_rename(Node& from, std::string_view from_text, Node& to,
                                           std::string_view to_text, const Caller& caller);
    base::Task<base::Result<NodePtr>> look(Node& directory, std::string_view text, const Caller& caller);
    base::Task<base::Result<Name*>> settle_creation(Node& directory, std::string_view text,
                                                    const Caller& caller, FileType type,
                                                    Timestamp not_before);
    base::Task<> prepare_to_lose_name(NodePtr node);
    base::Task<> note_hidden(NodePtr node, Node& directory, const std::string& text, const Caller& caller);
    base::Task<> await_unhiding(NodePtr directory);
    [[nodiscard]] NewAttributes attributes_for(Permissions permissions) const;
    template <class T>
    tl::unexpected<base::Error> refused(Node& directory, std::string_view text, const T& result);

    FileSystem& fs_;
};

}  // namespace nfs
