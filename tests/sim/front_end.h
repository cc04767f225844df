#pragma once

#include <map>

#include "nfs/volume.h"
#include "tests/sim/cells.h"

namespace sim {

template <class T = void>
using Outcome = base::Task<base::Result<T>>;

struct File {
    nfs::NodeRef node;
    nfs::FileRef ref;
    nfs::Caller caller;  // a direct file's does not come through the front end, which must then be told
    bool direct = false;
};

// Caches a Volume's file data as a kernel would: what was read or written stays, across opens, until the
// Volume says that it has changed. A change that the Volume misses shows only through such a cache.
// Offsets and sizes are in cells.
class FrontEnd final : public nfs::Observer {
public:
    FrontEnd(nfs::Volume& volume, unsigned machine, size_t cell_size);

    [[nodiscard]] bool has_data(const nfs::NodeRef& node) const;
    // Keeps the data that came with an open.
    void opened(File& file);
    void forget(const nfs::NodeRef& node);
    void forget_all();

    Outcome<uint64_t> size(File& file, bool by_seeking);
    Outcome<Cells> read(File& file, uint64_t first, size_t count);
    Outcome<uint64_t> write(File& file, uint64_t first, const Cells& cells, nfs::WriteMode mode);
    // `file` may lack a reference.
    Outcome<> truncate(File& file, uint64_t size);
    Outcome<> punch(File& file, uint64_t first, size_t count);

private:
    struct Cache {
        nfs::NodeRef node;
        base::Time made = base::now();
        std::map<uint64_t, Cell> cells;
        uint64_t drops = 0;     // data that was on its way during one is not kept
        bool changing = false;  // the inode's lock
        base::Condition unlocked;

        void drop(uint64_t first, uint64_t end);
        void keep(uint64_t first, const Cells& fresh);
    };
    class Change;

    void data_changed(const nfs::Node& node, uint64_t first, uint64_t end, nfs::Origin origin) override;
    void attributes_changed(const nfs::Node& /*node*/, nfs::Origin /*origin*/) override {}
    void name_changed(const nfs::Node& /*directory*/, std::string_view /*name*/, const nfs::Node* /*before*/,
                      nfs::Origin /*origin*/) override {}
    void names_changed(const nfs::Node& /*directory*/) override {}
    base::Task<> data_dropped(const nfs::Node& /*node*/) override { co_return; }

    std::shared_ptr<Cache> cache_of(const nfs::NodeRef& node);

    Outcome<Cells> fetch(File& file, uint64_t first, size_t count);

    nfs::Volume& volume_;
    const unsigned machine_;
    const size_t cell_size_;
    std::map<const nfs::Node*, std::shared_ptr<Cache>> caches_;
};

}  // namespace sim
