// Workloads on large files.

#include <fmt/core.h>
#include <sys/mman.h>

#include <deque>
#include <memory>

#include "tests/bench/files.h"
#include "tests/bench/workload.h"

namespace bench {
namespace {

constexpr size_t kPage = 4 * kKiB;

double mebibytes(size_t bytes) {
    return static_cast<double>(bytes) / kMiB;
}

size_t large_size() {
    return scaled(128) * kMiB;
}

Workload on_large_file(std::string name, std::string title, std::string unit,
                       const std::function<double(const std::string& path)>& run) {
    return {.name = std::move(name),
            .title = std::move(title),
            .unit = std::move(unit),
            .dataset = "large",
            .prepare = [](Dir dir) { write_file(numbered(dir, 0), 0, large_size()); },
            .run = [run](Dir dir) { return run(numbered(dir, 0)); }};
}

Workload sequential_read(std::string name, std::string title, size_t block, size_t passes = 1) {
    return on_large_file(std::move(name), std::move(title), "MiB", [=](const std::string& path) {
        for (size_t i = 0; i < passes; ++i) File(path, O_RDONLY, 0).read_all(large_size(), block);
        return mebibytes(passes * large_size());
    });
}

// As a model loader does: extents of 1 MiB in any order, each from its start to its end.
double read_mapped(const std::string& path) {
    const File file(path, O_RDONLY, 0);
    void* map = mmap(nullptr, large_size(), PROT_READ, MAP_SHARED, file.fd(), 0);
    require(map != MAP_FAILED, "mmap", path);
    for (const size_t extent : shuffled(large_size() / kMiB)) {
        verify(static_cast<const char*>(map) + extent * kMiB, kMiB, 0, extent * kMiB);
    }
    munmap(map, large_size());
    return mebibytes(large_size());
}

Workload random_read(std::string name, std::string title, int flags, size_t threads, size_t count) {
    const auto order = std::make_shared<std::vector<size_t>>();
    Workload work = on_large_file(std::move(name), std::move(title), "read", [=](const std::string& path) {
        const File file(path, O_RDONLY | flags, 0);
        in_parallel(threads, count, [&](size_t i) { file.read(order->at(i) * kPage, kPage); });
        return static_cast<double>(count);
    });
    work.plan = [=] { *order = shuffled(large_size() / kPage); };
    return work;
}

Workload sequential_write(std::string name, std::string title, size_t block, size_t size) {
    return {.name = std::move(name),
            .title = std::move(title),
            .unit = "MiB",
            .run =
                [=](Dir dir) {
                    File file(numbered(dir, 0), O_WRONLY | O_CREAT, 0);
                    file.write_all(size, block);
                    file.sync();
                    file.close();
                    return mebibytes(size);
                },
            .check = [=](Dir dir) { check_file(numbered(dir, 0), 0, size); }};
}

// One thread reads a file while another writes a second.
Workload read_beside_write(size_t size) {
    Workload work = sequential_write("mixed-streams", "A reader beside a writer", kMiB, size);
    work.prepare = [=](Dir dir) { write_file(numbered(dir, 1), 1, size); };
    work.run = [=, write = work.run](Dir dir) {
        in_parallel(2, 2,
                    [&](size_t i) { i == 0 ? void(write(dir)) : read_file(numbered(dir, 1), 1, size); });
        return mebibytes(2 * size);
    };
    return work;
}

// Every third block of one file is replaced, and the others are read, in random order.
Workload read_among_writes(size_t blocks) {
    constexpr size_t kBlock = 16 * kKiB;
    const auto visit = [=](Dir dir, bool write) {
        const File old_content(numbered(dir, 0), O_RDONLY, 0);
        const File new_content(numbered(dir, 0), O_RDWR, 1);
        for (const size_t block : shuffled(blocks)) {
            if (write && block % 3 == 0) {
                new_content.write(block * kBlock, kBlock);
            } else {
                (block % 3 == 0 ? new_content : old_content).read(block * kBlock, kBlock);
            }
        }
        new_content.sync();
        return static_cast<double>(blocks);
    };
    return {.name = "mixed-random",
            .title = "Random 16 KiB reads and writes in one file",
            .unit = "block",
            .prepare = [=](Dir dir) { write_file(numbered(dir, 0), 0, blocks * kBlock); },
            .run = [=](Dir dir) { return visit(dir, true); },
            .check = [=](Dir dir) { visit(dir, false); }};
}

// Eight threads take turns over open files, 64 KiB at a time.
Workload streams(size_t count, size_t size, bool write) {
    constexpr size_t kBlock = 64 * kKiB;
    constexpr size_t kThreads = 8;
    Workload work{.name = fmt::format("streams-{}-{}", write ? "write" : "read", count),
                  .title = fmt::format("{} streams, {}", count, write ? "writing" : "reading"),
                  .unit = "MiB"};
    work.run = [=](Dir dir) {
        in_parallel(kThreads, kThreads, [&](size_t thread) {
            std::deque<File> files;
            for (size_t i = thread; i < count; i += kThreads) {
                files.emplace_back(numbered(dir, i), write ? O_WRONLY | O_CREAT : O_RDONLY, i);
            }
            for (size_t at = 0; at < size; at += kBlock) {
                for (const File& file : files) write ? file.write(at, kBlock) : file.read(at, kBlock);
            }
            for (File& file : files) file.close();
        });
        return mebibytes(count * size);
    };
    (write ? work.check : work.prepare) = [=](Dir dir) {
        for (size_t i = 0; i < count; ++i) (write ? check_file : write_file)(numbered(dir, i), i, size);
    };
    if (!write) work.dataset = work.name;
    return work;
}

}  // namespace

void add_bulk(Workloads& all) {
    Workload reread = sequential_read("reread", "Re-reading a cached file", kMiB, 8);
    reread.warm = sequential_read("", "", kMiB).run;
    all.insert(all.end(),
               {sequential_read("seq-read", "Sequential read", kMiB),
                sequential_write("seq-write", "Sequential write and fsync", kMiB, large_size()),
                sequential_write("write-4k", "Buffered 4 KiB writes", kPage, scaled(48) * kMiB),
                on_large_file("mmap", "mmap, out of order", "MiB", read_mapped),
                random_read("rand-read-1", "Random 4 KiB direct reads, 1 thread", O_DIRECT, 1, scaled(1500)),
                random_read("rand-read-8", "Random 4 KiB direct reads, 8 threads", O_DIRECT, 8, scaled(3500)),
                reread});

    Workloads extra = {random_read("rand-read-buffered", "Random 4 KiB buffered reads", 0, 1, scaled(1500)),
                       read_beside_write(scaled(64) * kMiB), read_among_writes(scaled(1500))};
    for (const size_t block : {4097, 47008, 1000003}) {
        extra.push_back(sequential_read(fmt::format("odd-read-{}", block),
                                        fmt::format("Sequential read, blocks of {} bytes", block), block));
        extra.push_back(sequential_write(fmt::format("odd-write-{}", block),
                                         fmt::format("Sequential write, blocks of {} bytes", block), block,
                                         scaled(64) * kMiB));
    }
    for (const bool write : {false, true}) {
        extra.push_back(streams(16, scaled(8) * kMiB, write));
        extra.push_back(streams(1000, scaled(4) * 64 * kKiB, write));
    }
    for (Workload& work : extra) {
        work.group = "extra";
        all.push_back(work);
    }
}

}  // namespace bench
