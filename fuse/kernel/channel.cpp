#include "fuse/kernel/channel.h"

#include <linux/fuse.h>
#include <poll.h>
#include <unistd.h>

#include <cstring>

namespace fuse {

namespace {

// Requests start here, which puts a WRITE's data on a page boundary.
constexpr size_t kRequestOffset = 4096 - sizeof(fuse_in_header) - sizeof(fuse_write_in);
constexpr ssize_t kLargeWrite = 256 << 10;
constexpr std::chrono::milliseconds kStarved{200};  // a pool that is merely busy has a buffer by then
constexpr size_t kMaxOverflow = 256 << 20;

ssize_t read_request(int fd, const xprt::Buffer& buffer) {
    return read(fd, buffer.data() + kRequestOffset, buffer.size() - kRequestOffset);
}

}  // namespace

Channel::Channel(fuse_session* session, xprt::Pool& pool, base::Workers* copiers, unsigned copy_threads)
    : session_(session),
      fd_(fuse_session_fd(session)),
      pool_(pool),
      copiers_(copiers),
      copy_threads_(copy_threads),
      watch_(fd_) {
    fcntl(fd_, F_SETFL, O_NONBLOCK);
    tasks_.spawn(replenish());
    base::Loop::current().add(*this);
}

Channel::~Channel() {
    base::Loop::current().remove(*this);
}

xprt::Buffer Channel::keep(const char* bytes, size_t size) {
    const xprt::Buffer& whole = **handling_;
    const size_t offset = reinterpret_cast<const uint8_t*>(bytes) - whole.data();
    if (whole.regbuf() != nullptr) return {*handling_, whole.bytes().subspan(offset, size), whole.regbuf()};
    xprt::Buffer copy = xprt::Buffer::on_heap(size);
    std::memcpy(copy.data(), bytes, size);
    return copy;
}

base::Task<xprt::Buffer> Channel::in_pool(xprt::Buffer kept, const void* owner) {
    if (kept.regbuf() != nullptr) co_return kept;
    overflow_ += kept.size();
    const xprt::Buffer pooled = co_await pool_.acquire(kept.size(), owner);
    overflow_ -= kept.size();
    std::copy_n(kept.data(), pooled.size(), pooled.data());
    co_return pooled;
}

void Channel::use_heap() {
    storage_ = std::make_shared<xprt::Buffer>(xprt::Buffer::on_heap(pool_.largest()));
}

void Channel::refuse() {
    refusing_ = true;
    use_heap();
}

base::Task<> Channel::replenish() {
    storage_ = nullptr;
    xprt::Buffer buffer = pool_.try_acquire(pool_.largest());
    if (buffer.empty()) {
        starved_.start(kStarved, [this] { use_heap(); });
        buffer = co_await pool_.acquire(pool_.largest());
        starved_.cancel();
    }
    if (buffer.empty()) refuse();
    if (!refusing_) storage_ = std::make_shared<xprt::Buffer>(buffer);
}

bool Channel::has_room() const {
    return storage_ && (refusing_ || storage_->regbuf() != nullptr || overflow_ < kMaxOverflow);
}

bool Channel::poll() {
    // A lone request goes straight on to the wire. Behind a backlog, several share one post.
    const int most = backlog_ ? 8 : 1;
    int handled = 0;
    while (handled < most && has_room() && copying_ == 0 && !gone_ && read_one()) ++handled;
    backlog_ = handled == most;
    return handled > 0;
}

bool Channel::arm() {
    if (gone_ || copying_ > 0) return false;
    if (has_room()) {
        watch_.once(base::Watch::For::reading, [] {});
    } else {
        watch_.once(base::Watch::For::error, [this] { dispatch(nullptr, -1, ENODEV); });
    }
    return false;
}

bool Channel::read_one() {
    const ssize_t size = read_request(fd_, *storage_);
    if (size < 0 && errno == EAGAIN) return false;
    const bool large_write = dispatch(storage_, size, errno);
    if (storage_.use_count() > 1) tasks_.spawn(replenish());
    if (large_write && copy_threads_ > 0) tasks_.spawn(read_on_copier());
    return true;
}

bool Channel::dispatch(const Storage& storage, ssize_t size, int error) {
    if (size < 0) {
        if (error == EAGAIN || error == EINTR || error == ENOENT) return false;
        gone_ = true;
        changed.notify_all();
        return false;
    }
    fuse_buf request{};
    request.size = size;
    request.mem = storage->data() + kRequestOffset;
    const auto& header = *static_cast<const fuse_in_header*>(request.mem);
    if (refusing_) {
        const fuse_out_header reply{sizeof reply, -ENOTCONN, header.unique};
        [[maybe_unused]] const ssize_t ignored = write(fd_, &reply, sizeof reply);  // FORGET takes no reply
        return false;
    }
    const bool large_write = header.opcode == FUSE_WRITE && size >= kLargeWrite;
    handling_ = &storage;
    base::next_step();
    fuse_session_process_buf(session_, &request);
    return large_write;
}

// Each large WRITE brings in another reader, and any other outcome sends one home.
base::Task<> Channel::read_on_copier() {
    ++copying_;
    for (bool large_write = true; large_write && !gone_ && !refusing_;) {
        const auto storage = std::make_shared<xprt::Buffer>(pool_.try_acquire(pool_.largest()));
        if (storage->empty()) break;
        ssize_t size = 0;
        int error = 0;
        const std::function<void()> work = [&] {
            pollfd readable{fd_, POLLIN, 0};
            ::poll(&readable, 1, 1);
            size = read_request(fd_, *storage);
            error = errno;
        };
        co_await copiers_->run(work);
        large_write = dispatch(storage, size, error);
        if (large_write && copying_ < copy_threads_) tasks_.spawn(read_on_copier());
    }
    --copying_;
}

}  // namespace fuse
