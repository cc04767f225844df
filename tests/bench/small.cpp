// Workloads on small files and names.

#include <dirent.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <memory>
#include <utility>

#include "tests/bench/files.h"
#include "tests/bench/workload.h"

namespace bench {
namespace {

// `dirs` directories, each of `files` files of `size` bytes. A single directory is the top one itself;
// more are grouped ten to a parent.
struct Shape {
    size_t dirs;
    size_t files;
    size_t size;

    [[nodiscard]] size_t count() const { return dirs * files; }
    [[nodiscard]] std::string parent(Dir top, size_t file) const {
        return dirs == 1 ? top : fmt::format("{}/d{}/d{}", top, file / files / 10, file / files % 10);
    }
    [[nodiscard]] std::string path(Dir top, size_t file) const { return numbered(parent(top, file), file); }

    void create(Dir top) const {
        for (size_t i = 0; i < count(); ++i) {
            if (dirs > 1 && i % files == 0) std::filesystem::create_directories(parent(top, i));
            write_file(path(top, i), i, size);
        }
    }
};

Workload on(Shape shape, std::string name, std::string title, std::string unit) {
    return {.name = std::move(name),
            .title = std::move(title),
            .unit = std::move(unit),
            .dataset = fmt::format("{}x{}x{}", shape.dirs, shape.files, shape.size),
            .prepare = [=](Dir dir) { shape.create(dir); }};
}

void expect(size_t found, size_t wanted, const std::string& what) {
    if (found != wanted) throw std::runtime_error(fmt::format("{}: {}, not {}", what, found, wanted));
}

// Visits `count` of the files, one directory after another, shuffled within each.
Workload visit(Shape shape, std::string name, std::string title, bool read, size_t threads, size_t count) {
    Workload work = on(shape, std::move(name), std::move(title), "file");
    // Shuffled before the clock starts, since that is slow in a huge directory.
    const auto order = std::make_shared<std::vector<size_t>>();
    work.plan = [=] { *order = shuffled(shape.files); };
    work.run = [=](Dir dir) {
        in_parallel(threads, count, [&](size_t i) {
            const size_t file = i / shape.files * shape.files + (*order)[i % shape.files];
            const std::string path = shape.path(dir, file);
            if (read) return read_file(path, file, shape.size);
            struct stat status{};
            require(stat(path.c_str(), &status) == 0, "stat", path);
            expect(status.st_size, shape.size, "length of " + path);
        });
        return static_cast<double>(count);
    };
    return work;
}

Workload read_shuffled(Shape shape, std::string name, std::string title, size_t threads = 1) {
    return visit(shape, std::move(name), std::move(title), true, threads, shape.count());
}

struct Walked {
    size_t entries = 0;
    size_t files = 0;
};

// As find and du do: list a directory, then stat each entry and go down into it.
void walk(Dir dir, size_t size, bool read, Walked& walked) {
    std::vector<std::string> names;
    {
        const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(dir.c_str()), closedir);
        require(listing != nullptr, "opendir", dir);
        while (const dirent* entry = readdir(listing.get())) {
            if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
        }
    }
    for (const std::string& name : names) {
        const std::string path = fmt::format("{}/{}", dir, name);
        struct stat status{};
        require(lstat(path.c_str(), &status) == 0, "stat", path);
        ++walked.entries;
        if (S_ISDIR(status.st_mode)) {
            walk(path, size, read, walked);
            continue;
        }
        ++walked.files;
        expect(status.st_size, size, "length of " + path);
        if (read) read_file(path, std::stoul(name.substr(1)), size);
    }
}

Workload walk_tree(Shape shape, std::string name, std::string title, bool read) {
    Workload work = on(shape, std::move(name), std::move(title), "entry");
    work.run = [=](Dir dir) {
        Walked walked;
        walk(dir, shape.size, read, walked);
        expect(walked.files, shape.count(), "files found");
        return static_cast<double>(walked.entries);
    };
    return work;
}

Workload create(Shape shape, std::string name, std::string title) {
    return {.name = std::move(name),
            .title = std::move(title),
            .unit = "file",
            .run =
                [=](Dir dir) {
                    shape.create(dir);
                    return static_cast<double>(shape.count());
                },
            .check =
                [=](Dir dir) {
                    for (size_t i = 0; i < shape.count(); ++i) check_file(shape.path(dir, i), i, shape.size);
                }};
}

Workload unlink_all(Shape shape) {
    Workload work = on(shape, "unlink", "Unlink", "file");
    work.dataset.clear();
    work.run = [=](Dir dir) {
        for (size_t i = 0; i < shape.count(); ++i)
            require(unlink(shape.path(dir, i).c_str()) == 0, "unlink", dir);
        return static_cast<double>(shape.count());
    };
    work.check = [](Dir dir) { expect(std::filesystem::is_empty(dir) ? 0 : 1, 0, "files left"); };
    return work;
}

Workloads extra_workloads() {
    Workloads extra;
    for (const size_t kib : {0, 1, 32, 128, 1024}) {
        const Shape shape{1, scaled(kib < 1024 ? 400 : 100), kib * kKiB};
        extra.push_back(read_shuffled(shape, fmt::format("size-read-{}k", kib),
                                      fmt::format("Open, read {} KiB, close", kib)));
        extra.push_back(create(shape, fmt::format("size-create-{}k", kib),
                               fmt::format("Create, write {} KiB, close", kib)));
    }
    for (const size_t files : {10, 100, 10'000, 100'000}) {
        const Shape shape{std::max<size_t>(1, scaled(2000) / files), files, files <= 100 ? kKiB : 0};
        const auto name = [&](const char* kind) { return fmt::format("dir-{}-{}", kind, files); };
        const auto title = [&](const char* kind) {
            return fmt::format("{}, directories of {}", kind, files);
        };
        extra.push_back(walk_tree(shape, name("list"), title("List with stat"), false));
        extra.push_back(visit(shape, name("stat"), title("stat of unseen names"), false, 1,
                              std::min(shape.count(), scaled(2000))));
        extra.push_back(visit(shape, name("read"), title("Open, read, close"), true, 1,
                              std::min(shape.count(), scaled(500))));
    }
    extra.push_back(visit({1, 100'000, 0}, "five-files", "Five files in a directory of 100000", true, 1, 5));
    return extra;
}

}  // namespace

void add_small(Workloads& all) {
    const Shape names{1, scaled(2000), 100};
    all.insert(
        all.end(),
        {read_shuffled({1, scaled(600), 8 * kKiB}, "small-read-1", "Open, read 8 KiB, close, 1 thread"),
         read_shuffled({1, scaled(1200), 8 * kKiB}, "small-read-8", "Open, read 8 KiB, close, 8 threads", 8),
         create({1, scaled(400), 2 * kKiB}, "create", "Create, write 2 KiB, close"),
         unlink_all({1, scaled(800), 2 * kKiB}),
         visit(names, "stat", "stat of an unseen name", false, 1, names.count()),
         walk_tree({scaled(200), 25, 100}, "walk-stat", "Walk a tree with stat", false),
         walk_tree({scaled(20), 25, 8 * kKiB}, "walk-read", "Walk a tree and read each file", true)});
    for (Workload& work : extra_workloads()) {
        work.group = "extra";
        all.push_back(work);
    }
}

}  // namespace bench
