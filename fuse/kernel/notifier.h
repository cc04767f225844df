#pragma once

#include <unordered_map>

#include "base/task_group.h"
#include "fuse/kernel/libfuse.h"
#include "xprt/buffer.h"

namespace fuse {

// Sends the kernel notifications. Those that can wait for a lock which an unanswered request holds go in
// batches, on threads of their own: one for pages, and one for names.
class Notifier {
public:
    using Ticket = uint64_t;  // the number of a batch

    // Nothing is sent while the session is null.
    void attach(fuse_session* session) { session_ = session; }
    base::Task<> join() { return tasks_.join(); }

    // Drops bytes [first, end) and the attributes, after writing out what is dirty in shared mappings.
    Ticket drop_pages(fuse_ino_t id, uint64_t first = 0, uint64_t end = UINT64_MAX);
    [[nodiscard]] Ticket pages_dropped() const { return pages_.done; }
    base::Task<> await_pages(Ticket ticket) { return pages_.await(ticket); }

    // Makes the kernel ask again before it uses a name.
    void expire_name(fuse_ino_t parent, std::string_view text, bool is_directory);
    // Waits for the names so far. Not in a request that holds a directory's lock.
    base::Task<> await_names() { return names_.await(names_.last); }

    // These never wait.
    void drop_attributes(fuse_ino_t id);
    // Puts bytes into the page cache, and raises the file's size to their end. It locks their pages, so no
    // READ or WRITE of those may be unanswered.
    bool store(fuse_ino_t id, uint64_t offset, const xprt::Buffer& data);

private:
    template <class Batch>
    struct Queue {
        base::Task<> await(Ticket ticket) {
            while (done < ticket) co_await progress.wait();
        }

        Batch waiting;
        Ticket taken = 0, done = 0;
        Ticket last = 0;  // of the latest notification
        base::Condition progress;
        base::Workers thread{1};
    };
    struct Range {
        uint64_t first = UINT64_MAX, end = 0;
    };
    struct Name {
        fuse_ino_t parent = 0;
        std::string text;
        bool is_directory = false;
    };
    using Pages = std::unordered_map<fuse_ino_t, Range>;
    using Names = std::vector<Name>;

    template <class Batch>
    Ticket note_added(Queue<Batch>& queue);
    template <class Batch>
    base::Task<> drain(Queue<Batch>& queue);
    static void send(fuse_session* session, const Pages& batch);
    static void send(fuse_session* session, const Names& batch);

    fuse_session* session_ = nullptr;
    Queue<Pages> pages_;
    Queue<Names> names_;
    base::TaskGroup tasks_;
};

}  // namespace fuse
