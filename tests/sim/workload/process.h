#pragma once

#include "tests/sim/world.h"

namespace sim {

// A name in a directory. Paths are relative to the export.
struct Place {
    nfs::NodeRef directory;
    std::string name;
    Inode* on_disk = nullptr;  // the directory

    [[nodiscard]] const Timeline<Ino>& history() const { return on_disk->names[name].target; }
};

struct Opening {
    bool write = false;
    bool create = false;  // if it is absent
    bool exclusive = false;
    bool truncate = false;
    bool read = true;
};

// One caller, which does one thing at a time. It takes whichever of the Volume's routes to a result the seed
// says, and checks here what holds of every open and listing.
class Process {
public:
    Process(World& home, Who identity);

    // Whether the operation succeeded. It must have, unless the export is lost.
    template <class T>
    bool succeeded(const base::Result<T>& result, std::string_view what) const {
        if (!result) world.check(false, "{}: {} failed: {}", name, what, base::describe(result.error()));
        return result.has_value();
    }
    [[nodiscard]] Ino number_of(const nfs::NodeRef& node) const;

    // Looks up the path's directories, which exist.
    Outcome<Place> walk(std::string_view path);
    Outcome<nfs::NodeRef> find(std::string_view path, bool current = false);
    Outcome<nfs::Stat> stat(const nfs::NodeRef& node, bool current = false);
    Outcome<File> open(std::string_view path, Opening how = {});
    // The file's writes are stable on return.
    base::Task<> close(File& file);
    Outcome<> list(std::string_view path);

    Outcome<> link(const nfs::NodeRef& node, std::string_view path);
    Outcome<> make(std::string_view path, FileType type);
    Outcome<> remove(std::string_view path);
    Outcome<> rename(std::string_view from, std::string_view to);

    // Often no time at all, and otherwise about as long as a call.
    base::Task<> pause();
    // A name that nobody else will use.
    [[nodiscard]] std::string fresh_name(std::string_view directory);

    World& world;
    Random& random;
    const Who who;
    const std::string name;
    nfs::Volume& volume;
    FrontEnd& front_end;
    nfs::Caller caller;

private:
    Outcome<nfs::Entry> open_at(const Place& place, Opening how, const nfs::Caller& as, bool direct);

    unsigned names_made_ = 0;
};

template <class T>
[[nodiscard]] int error_of(const base::Result<T>& result) {
    return result ? 0 : result.error().code;
}

[[nodiscard]] inline bool is_hidden(std::string_view name) {
    return name.starts_with(".nfs");
}

}  // namespace sim
