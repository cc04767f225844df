#pragma once

#include "nfs/fs/node.h"

namespace nfs {

class FileSystem;

// What the system call behind a lookup is going to do, as far as that is known.
enum class Intent {
    unknown,  // it may create the name, so a cached "present" could make it fail wrongly
    create,   // likewise; it is open(2) with O_CREAT, for writing
    inspect,
    read,  // open(2) for reading
};

[[nodiscard]] inline bool may_create(Intent intent) {
    return intent == Intent::unknown || intent == Intent::create;
}

// When a reply's news of a directory was true.
struct Evidence {
    base::Time sent;
    base::Time as_of;  // later than `sent` if this very reply showed that the directory had changed
};

// The name cache. A name is believed for as long as its directory's attributes are, and show no change.
class Names {
public:
    static constexpr size_t kMaxNames = 200'000;  // beside those that the kernel holds

    explicit Names(FileSystem& fs) : fs_(fs) {}

    // The name's node is null if it is absent. It is good until the caller next waits.
    base::Task<base::Result<Name*>> lookup(Node& directory, std::string_view text, const Caller& caller,
                                           Intent intent);
    // The same, always from the server.
    base::Task<base::Result<Name*>> ask(Node& directory, std::string_view text, const Caller& caller,
                                        Intent intent);

    [[nodiscard]] static Name* find(const Node& directory, std::string_view text);
    // How much longer the name may be used; zero if not at all.
    [[nodiscard]] base::Duration time_left(const Name& name, base::Time now) const;
    // Notes that the kernel is being given the name, and returns how long it may keep it.
    base::Duration lend(Name& name, base::Time now);
    // Notes that the kernel has just dropped or replaced the name by itself.
    static void take_back(Node& directory, std::string_view text);

    // Applies a directory's attributes from the reply that names are about to be recorded from.
    Evidence witness(Node& directory, const Attributes* attributes, base::Time sent);
    // Does nothing if something newer is known.
    Name& record(Node& directory, std::string_view text, NodePtr node, const Evidence& evidence);
    // Records the outcome of this client's own change.
    Name& set(Node& directory, std::string_view text, NodePtr node);
    void erase(Name& name);
    // Another client has changed the directory.
    void invalidate(Node& directory);

    // Drops names that were last seen before a time. True if any are left to drop later.
    bool sweep(base::Time seen_before);

private:
    friend struct Name;
    [[nodiscard]] Name* cached(Node& directory, std::string_view text, const Caller& caller,
                               Intent intent) const;
    base::Task<bool> absent_by_path(Node& directory, std::string_view text, const Caller& caller);
    void detach(Name& name);
    void unlist(Name& name);

    FileSystem& fs_;
    List<Name, ByAge> by_age_;
    size_t listed_ = 0;
};

}  // namespace nfs
