#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Plain file calls for tests. Each throws std::system_error, naming the call, when it fails.

namespace mounted {

using Path = std::filesystem::path;

inline constexpr size_t KiB = 1024;
inline constexpr size_t MiB = 1024 * KiB;

// Passes on a system call's result, unless that is negative.
long checked(long result, const std::string& what);

class File {
public:
    File(const Path& path, int flags, mode_t mode = 0644);
    File(File&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    ~File();

    [[nodiscard]] int fd() const { return fd_; }
    // Shorter than `size` only at the end of the file.
    [[nodiscard]] std::string read(size_t size, off_t offset) const;
    [[nodiscard]] std::string read_all() const;
    void write(std::string_view data) const;
    void write(std::string_view data, off_t offset) const;
    [[nodiscard]] struct stat status() const;
    // Unlike the destructor, reports a delayed error.
    void close();

private:
    int fd_;
};

// A new folder that everyone may search, removed with its contents.
class TempDir {
public:
    explicit TempDir(const Path& parent = std::filesystem::temp_directory_path());
    TempDir(const TempDir&) = delete;
    ~TempDir();

    [[nodiscard]] const Path& path() const { return path_; }

private:
    Path path_;
};

[[nodiscard]] std::string read_file(const Path& path);
void write_file(const Path& path, std::string_view data, mode_t mode = 0644);
void append_file(const Path& path, std::string_view data);
void make_directory(const Path& path, mode_t mode = 0755);
// Does not follow a symbolic link.
[[nodiscard]] struct stat status_of(const Path& path);
// Sorted, without the dot names.
[[nodiscard]] std::vector<std::string> list(const Path& directory);

// Bytes that differ for each seed and do not repeat.
[[nodiscard]] std::string pattern(size_t size, uint64_t seed = 0);
// Where two byte strings first differ; empty if they are equal.
[[nodiscard]] std::string difference(std::string_view actual, std::string_view expected);
// The first difference in names, types, modes, contents or link targets; empty if there is none.
[[nodiscard]] std::string tree_difference(const Path& actual, const Path& expected);

}  // namespace mounted
