#include "tests/mounted/support/files.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <system_error>

namespace mounted {

long checked(long result, const std::string& what) {
    if (result < 0) throw std::system_error(errno, std::generic_category(), what);
    return result;
}

File::File(const Path& path, int flags, mode_t mode) {
    const std::string what = "open " + path.string();
    fd_ = static_cast<int>(checked(open(path.c_str(), flags | O_CLOEXEC, mode), what));
}

File::~File() {
    if (fd_ >= 0) ::close(fd_);
}

std::string File::read(size_t size, off_t offset) const {
    std::string data(size, '\0');
    size_t done = 0;
    while (done < size) {
        const long count = checked(pread(fd_, &data[done], size - done, offset + done), "pread");
        if (count == 0) break;
        done += count;
    }
    data.resize(done);
    return data;
}

std::string File::read_all() const {
    std::string data;
    for (size_t size = 16 * KiB;; size = std::min(size * 4, MiB)) {
        const std::string piece = read(size, static_cast<off_t>(data.size()));
        data += piece;
        if (piece.size() < size) return data;
    }
}

void File::write(std::string_view data) const {
    while (!data.empty()) data.remove_prefix(checked(::write(fd_, data.data(), data.size()), "write"));
}

void File::write(std::string_view data, off_t offset) const {
    for (size_t done = 0; done < data.size();) {
        done += checked(pwrite(fd_, &data[done], data.size() - done, offset + done), "pwrite");
    }
}

struct stat File::status() const {
    struct stat status{};
    checked(fstat(fd_, &status), "fstat");
    return status;
}

void File::close() {
    checked(::close(std::exchange(fd_, -1)), "close");
}

TempDir::TempDir(const Path& parent) {
    std::string name = parent / "rdma-fuse-XXXXXX";
    checked(mkdtemp(name.data()) ? chmod(name.c_str(), 0755) : -1, "mkdtemp");
    path_ = name;
}

TempDir::~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
}

std::string read_file(const Path& path) {
    return File(path, O_RDONLY).read_all();
}

void write_file(const Path& path, std::string_view data, mode_t mode) {
    File file(path, O_WRONLY | O_CREAT | O_TRUNC, mode);
    file.write(data);
    file.close();
}

void append_file(const Path& path, std::string_view data) {
    File file(path, O_WRONLY | O_CREAT | O_APPEND);
    file.write(data);
    file.close();
}

void make_directory(const Path& path, mode_t mode) {
    const std::string what = "mkdir " + path.string();
    checked(mkdir(path.c_str(), mode), what);
}

struct stat status_of(const Path& path) {
    const std::string what = "lstat " + path.string();
    struct stat status{};
    checked(lstat(path.c_str(), &status), what);
    return status;
}

std::vector<std::string> list(const Path& directory) {
    std::vector<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(directory)) {
        names.push_back(entry.path().filename());
    }
    std::sort(names.begin(), names.end());
    return names;
}

std::string pattern(size_t size, uint64_t seed) {
    std::string data(size + sizeof(uint64_t), '\0');
    char* const bytes = data.data();
    uint64_t state = (seed + 1) * 0x9e3779b97f4a7c15;
    for (size_t at = 0; at < size; at += sizeof state) {
        state = (state ^ (state >> 29)) * 6364136223846793005 + 1;
        std::memcpy(bytes + at, &state, sizeof state);
    }
    data.resize(size);
    return data;
}

std::string difference(std::string_view actual, std::string_view expected) {
    if (actual == expected) return {};
    const auto at = std::mismatch(actual.begin(), actual.end(), expected.begin(), expected.end()).first;
    return std::to_string(actual.size()) + " bytes differ from the expected " +
           std::to_string(expected.size()) + " at offset " + std::to_string(at - actual.begin());
}

std::string tree_difference(const Path& actual, const Path& expected) {
    const auto at = [&](const std::string& what) {
        return what.empty() ? what : actual.string() + ": " + what;
    };
    const mode_t mode = status_of(expected).st_mode;
    if (status_of(actual).st_mode != mode) return at("type or mode differs");
    if (S_ISREG(mode)) return at(difference(read_file(actual), read_file(expected)));
    if (S_ISLNK(mode)) return at(difference(read_symlink(actual).native(), read_symlink(expected).native()));
    if (!S_ISDIR(mode)) return {};

    const auto names = list(actual);
    const auto expected_names = list(expected);
    std::vector<std::string> odd;
    std::set_symmetric_difference(names.begin(), names.end(), expected_names.begin(), expected_names.end(),
                                  std::back_inserter(odd));
    if (!odd.empty()) return at("only one side has " + odd.front());
    for (const auto& name : names) {
        if (auto found = tree_difference(actual / name, expected / name); !found.empty()) return found;
    }
    return {};
}

}  // namespace mounted
