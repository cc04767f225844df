#pragma once

#include <atomic>
#include <unordered_map>

#include "base/task_group.h"
#include "fuse/kernel/libfuse.h"
#include "xprt/buffer.h"

namespace fuse {

// Bytes [first, end); none at first.
struct ByteRange {
    uint64_t first = UINT64_MAX, end = 0;

    void add(ByteRange more) { *this = {std::min(first, more.first), std::max(end, more.end)}; }
    [[nodiscard]] bool overlaps(ByteRange other) const { return first < other.end && other.first < end; }
};

// Sends the kernel notifications. Those that can wait for a lock which an unanswered request holds go in
// batches, on threads of their own: one for pages, and one for names.
class Notifier {
public:
    using Ticket = uint64_t;  // the number of a batch

    // Nothing is sent while the session is null.
    void attach(fuse_session* session) { session_ = session; }
    base::Task<> join() {
        put_off_.cancel();
        return tasks_.join();
    }

    // Drops the bytes and the attributes, after writing out what is dirty in shared mappings. That
    // makes the kernel ignore any attributes that it is waiting for, so it is put off a moment unless someone
    // waits.
    Ticket drop_pages(fuse_ino_t id, ByteRange range);
    void hurry_pages() { start(pages_); }
    [[nodiscard]] Ticket pages_dropped() const { return pages_.done; }
    base::Task<> await_pages(Ticket ticket);
    // For a request that may itself hold the last of the pages locked: it returns once they are gone, or the
    // kernel is seen to wait.
    base::Task<> try_dropping_pages(fuse_ino_t id, ByteRange range);
    // Raises a file's size, by storing the last byte of a range, and then drops the range.
    base::Task<> extend(fuse_ino_t id, ByteRange range, uint8_t last_byte);

    // Makes the kernel ask again before it uses a name. Only for a kernel that can expire entries.
    void expire_name(fuse_ino_t parent, std::string_view text);
    // Waits for the names so far. Not in a request that holds a directory's lock.
    base::Task<> await_names() { return names_.await(names_.last); }

    // These never wait.
    void drop_attributes(fuse_ino_t id);
    // Puts a whole file into the page cache. That locks its pages, so no READ or WRITE of it may be
    // unanswered.
    bool store(fuse_ino_t id, const xprt::Buffer& data);

private:
    template <class Batch>
    struct Queue {
        base::Task<> await(Ticket ticket) {
            while (done < ticket) co_await progress.wait();
        }

        Batch waiting;
        Ticket taken = 0, done = 0;
        Ticket last = 0;  // of the latest notification
        bool draining = false;
        base::Condition progress;
        base::Workers thread{1};
    };
    struct Name {
        fuse_ino_t parent = 0;
        std::string text;
    };
    struct Attempt {
        std::atomic<pid_t> thread = 0;  // once it has begun
        bool done = false;
        base::Condition ended;
    };
    using Pages = std::unordered_map<fuse_ino_t, ByteRange>;
    using Names = std::vector<Name>;

    template <class Batch>
    void start(Queue<Batch>& queue);
    template <class Batch>
    base::Task<> drain(Queue<Batch>& queue);
    base::Task<> drop_apart(Pages pages, std::shared_ptr<Attempt> attempt);
    static void send(fuse_session* session, const Pages& batch);
    static void send(fuse_session* session, const Names& batch);

    fuse_session* session_ = nullptr;
    Queue<Pages> pages_;
    Queue<Names> names_;
    base::Workers apart_{1};  // for what must not wait behind a batch
    base::Timer put_off_;
    base::TaskGroup tasks_;
};

}  // namespace fuse
