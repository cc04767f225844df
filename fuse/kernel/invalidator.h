#pragma once

#include <unordered_set>

#include "base/task_group.h"
#include "fuse/kernel/libfuse.h"
#include "nfs/fs/node.h"

namespace fuse {

// Tells the kernel to drop what it has cached. That can wait for locks which unanswered requests hold, so
// it happens on threads of its own: one for pages, and one for names.
class Invalidator final : public nfs::Kernel {
public:
    // Nothing is sent while the session is null.
    void attach(fuse_session* session) { session_ = session; }
    base::Task<> join() { return tasks_.join(); }

    void invalidate_data(nfs::Node& node) override;
    void invalidate_name(const nfs::Name& name) override;
    base::Task<> names_invalidated() override;

    // Also writes out what is dirty in shared mappings. A length of 0 means to the end.
    base::Task<> drop_pages(uint64_t id, uint64_t offset = 0, uint64_t length = 0);
    // This one never waits.
    void drop_attributes(const nfs::Node& node);

private:
    struct Entry {
        uint64_t parent = 0;
        std::string name;
        bool directory = false;
    };
    base::Task<> drop_queued_pages();
    base::Task<> drop_queued_names();

    fuse_session* session_ = nullptr;
    base::Workers page_thread_{1};
    base::Workers name_thread_{1};
    std::unordered_set<uint64_t> pages_;
    std::vector<Entry> names_;
    bool dropping_pages_ = false;
    uint64_t names_queued_ = 0;
    uint64_t names_dropped_ = 0;
    base::Condition progress_;
    base::TaskGroup tasks_;
};

}  // namespace fuse
