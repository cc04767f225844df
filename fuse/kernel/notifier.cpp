#include "fuse/kernel/notifier.h"

#include <unistd.h>

#include "fuse/kernel/callers.h"

namespace fuse {

namespace {

constexpr std::chrono::milliseconds kPutOff{20};
constexpr std::chrono::milliseconds kTakenForLocked{100};
constexpr std::chrono::microseconds kLookAgain{300};

bool store_bytes(fuse_session* session, fuse_ino_t id, uint64_t offset, std::span<uint8_t> bytes) {
    fuse_bufvec pages{};
    pages.count = 1;
    pages.buf[0].size = bytes.size();
    pages.buf[0].mem = bytes.data();
    return fuse_lowlevel_notify_store(session, id, static_cast<off_t>(offset), &pages, FUSE_BUF_NO_SPLICE) ==
           0;
}

}  // namespace

template <class Batch>
void Notifier::start(Queue<Batch>& queue) {
    if (!std::exchange(queue.draining, true)) tasks_.spawn(drain(queue));
}

template <class Batch>
base::Task<> Notifier::drain(Queue<Batch>& queue) {
    co_await base::yield();  // one change can bring many notifications
    while (queue.done < queue.last) {
        const Batch batch = std::exchange(queue.waiting, {});
        ++queue.taken;
        const std::function<void()> work = [&batch, session = session_] { send(session, batch); };
        if (session_ != nullptr) co_await queue.thread.run(work);
        ++queue.done;
        queue.progress.notify_all();
    }
    queue.draining = false;
}

Notifier::Ticket Notifier::drop_pages(fuse_ino_t id, ByteRange range) {
    pages_.waiting[id].add(range);
    if (!put_off_.pending()) put_off_.start(kPutOff, [this] { hurry_pages(); });
    return pages_.last = pages_.taken + 1;
}

base::Task<> Notifier::await_pages(Ticket ticket) {
    if (ticket > pages_.taken) hurry_pages();
    return pages_.await(ticket);
}

base::Task<> Notifier::try_dropping_pages(fuse_ino_t id, ByteRange range) {
    if (session_ == nullptr) co_return;
    const auto attempt = std::make_shared<Attempt>();
    tasks_.spawn(drop_apart({{id, range}}, attempt));
    for (const base::Time deadline = base::now() + kTakenForLocked; base::now() < deadline;) {
        co_await attempt->ended.wait_for(kLookAgain);
        if (attempt->done || (attempt->thread != 0 && ThreadStatus::of(attempt->thread).blocked)) break;
    }
}

base::Task<> Notifier::drop_apart(Pages pages, std::shared_ptr<Attempt> attempt) {
    const std::function<void()> work = [&pages, &attempt, session = session_] {
        attempt->thread = gettid();
        send(session, pages);
    };
    co_await apart_.run(work);
    attempt->done = true;
    attempt->ended.notify_all();
}

base::Task<> Notifier::extend(fuse_ino_t id, ByteRange range, uint8_t last_byte) {
    const std::function<void()> work = [&, session = session_] {
        store_bytes(session, id, range.end - 1, {&last_byte, 1});
        // The byte may have changed since it was read.
        send(session, Pages{{id, range}});
    };
    if (session_ != nullptr) co_await pages_.thread.run(work);
}

void Notifier::send(fuse_session* session, const Pages& batch) {
    for (const auto& [id, range] : batch) {
        const uint64_t length = range.end > INT64_MAX ? 0 : range.end - range.first;  // 0: to the end
        fuse_lowlevel_notify_inval_inode(session, id, static_cast<off_t>(range.first),
                                         static_cast<off_t>(length));
    }
}

void Notifier::expire_name(fuse_ino_t parent, std::string_view text) {
    names_.waiting.push_back({parent, std::string(text)});
    names_.last = names_.taken + 1;
    start(names_);
}

void Notifier::send(fuse_session* session, const Names& batch) {
    for (const Name& name : batch) libfuse::expire_entry(session, name.parent, name.text);
}

void Notifier::drop_attributes(fuse_ino_t id) {
    if (session_ != nullptr) fuse_lowlevel_notify_inval_inode(session_, id, -1, 0);
}

bool Notifier::store(fuse_ino_t id, const xprt::Buffer& data) {
    return session_ != nullptr && store_bytes(session_, id, 0, data.bytes());
}

}  // namespace fuse
