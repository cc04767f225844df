#pragma once

#include <fcntl.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

// Files whose every byte follows from a seed and an offset, so that any read can be checked.

namespace bench {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

// Throws errno, unless `ok`.
void require(bool ok, const char* call, const std::string& path);

// Throws unless `data`, at most 1 MiB, is the file's content at `offset`. Unless `every_byte`, blocks
// above 16 KiB are sampled every 512 bytes, or the comparison would be what is measured.
void verify(const char* data, size_t size, size_t seed, size_t offset, bool every_byte = false);

class File {
public:
    File(std::string path, int flags, size_t seed);
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    ~File();

    void read(size_t offset, size_t size, bool every_byte = false) const;
    void write(size_t offset, size_t size) const;
    void read_all(size_t size, size_t block, bool every_byte = false) const;
    void write_all(size_t size, size_t block) const;
    void sync() const;
    void close();
    [[nodiscard]] int fd() const { return fd_; }

private:
    std::string path_;
    size_t seed_;
    int fd_;
};

void write_file(const std::string& path, size_t seed, size_t size);
void read_file(const std::string& path, size_t seed, size_t size);
// Compares the length and every byte.
void check_file(const std::string& path, size_t seed, size_t size);

[[nodiscard]] std::string numbered(const std::string& dir, size_t number);
// 0 to count - 1, in the same random order every time.
[[nodiscard]] std::vector<size_t> shuffled(size_t count);
// Calls `work` with 0 to count - 1, each taken by the next free thread.
void in_parallel(size_t threads, size_t count, const std::function<void(size_t)>& work);

}  // namespace bench
