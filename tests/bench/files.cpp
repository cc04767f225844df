#include "tests/bench/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <future>
#include <memory>
#include <numeric>
#include <random>
#include <system_error>
#include <utility>

namespace bench {
namespace {

// Prime, so that a block which lands at a wrong offset does not match.
constexpr size_t kPeriod = 65521;

// Lines of letters. Made before main(), so outside the timed part.
// NOLINTNEXTLINE(cert-err58-cpp)
const std::string kText = [] {
    std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::string period(kPeriod, '\n');
    for (char& byte : period) {
        if (random() % 40 != 0) byte = static_cast<char>('a' + random() % 26);
    }
    std::string text;
    while (text.size() < kPeriod + kMiB) text += period;
    return text;
}();

const char* content(size_t seed, size_t offset) {
    return kText.data() + (seed * 7919 + offset) % kPeriod;
}

char* read_buffer() {
    struct alignas(4096) Block {
        char bytes[kMiB];  // NOLINT(modernize-avoid-c-arrays)
    };
    thread_local const auto block = std::make_unique_for_overwrite<Block>();
    return block->bytes;
}

}  // namespace

void require(bool ok, const char* call, const std::string& path) {
    if (!ok) throw std::system_error(errno, std::generic_category(), call + (" " + path));
}

void verify(const char* data, size_t size, size_t seed, size_t offset, bool every_byte) {
    const char* expected = content(seed, offset);
    bool same = true;
    if (every_byte || size <= 16 * kKiB) {
        same = std::memcmp(data, expected, size) == 0;
    } else {
        for (size_t at = 0; at + 8 <= size; at += 512) same &= std::memcmp(data + at, expected + at, 8) == 0;
        same &= data[size - 1] == expected[size - 1];
    }
    if (!same) {
        throw std::runtime_error("wrong data in file " + std::to_string(seed) + ", in the block at " +
                                 std::to_string(offset));
    }
}

File::File(std::string path, int flags, size_t seed)
    : path_(std::move(path)), seed_(seed), fd_(open(path_.c_str(), flags, 0666)) {
    require(fd_ >= 0, "open", path_);
}

File::~File() {
    if (fd_ >= 0) ::close(fd_);
}

void File::read(size_t offset, size_t size, bool every_byte) const {
    const ssize_t got = pread(fd_, read_buffer(), size, static_cast<off_t>(offset));
    require(got >= 0, "read", path_);
    if (std::cmp_not_equal(got, size)) throw std::runtime_error("short read of " + path_);
    verify(read_buffer(), size, seed_, offset, every_byte);
}

void File::write(size_t offset, size_t size) const {
    const ssize_t put = pwrite(fd_, content(seed_, offset), size, static_cast<off_t>(offset));
    require(std::cmp_equal(put, size), "write", path_);
}

void File::read_all(size_t size, size_t block, bool every_byte) const {
    for (size_t at = 0; at < size; at += block) read(at, std::min(block, size - at), every_byte);
}

void File::write_all(size_t size, size_t block) const {
    for (size_t at = 0; at < size; at += block) write(at, std::min(block, size - at));
}

void File::sync() const {
    require(fsync(fd_) == 0, "fsync", path_);
}

void File::close() {
    require(::close(std::exchange(fd_, -1)) == 0, "close", path_);
}

void write_file(const std::string& path, size_t seed, size_t size) {
    File file(path, O_WRONLY | O_CREAT | O_TRUNC, seed);
    file.write_all(size, kMiB);
    file.close();
}

void read_file(const std::string& path, size_t seed, size_t size) {
    File(path, O_RDONLY, seed).read_all(size, kMiB);
}

void check_file(const std::string& path, size_t seed, size_t size) {
    struct stat status{};
    require(stat(path.c_str(), &status) == 0, "stat", path);
    if (std::cmp_not_equal(status.st_size, size)) throw std::runtime_error("wrong length of " + path);
    File(path, O_RDONLY, seed).read_all(size, kMiB, true);
}

std::string numbered(const std::string& dir, size_t number) {
    return dir + "/f" + std::to_string(number);
}

std::vector<size_t> shuffled(size_t count) {
    std::vector<size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), std::minstd_rand(1));  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    return order;
}

void in_parallel(size_t threads, size_t count, const std::function<void(size_t)>& work) {
    std::atomic<size_t> next = 0;
    const auto take = [&] {
        for (size_t item = next++; item < count; item = next++) work(item);
    };
    std::vector<std::future<void>> others;
    for (size_t i = 1; i < threads; ++i) others.push_back(std::async(std::launch::async, take));
    take();
    for (auto& other : others) other.get();
}

}  // namespace bench
