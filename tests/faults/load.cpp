#include "tests/faults/load.h"

#include <unistd.h>

#include <array>

namespace faults {

using namespace mounted;

namespace {

constexpr size_t kKept = 7;

std::string journal_entry(size_t round) {
    return pattern(1001, round);
}

// Inline, in one chunk, and in more than one call.
std::string content_of(size_t round) {
    constexpr std::array<size_t, 5> kSizes{100, 5000, 70 * KiB + 1, 9 * KiB, MiB + 4099};
    return pattern(kSizes[round % kSizes.size()], round);
}

std::string kept_name(size_t round) {
    return "kept" + std::to_string(round % kKept);
}

}  // namespace

SharedCounter::SharedCounter() {
    void* page = mmap(nullptr, sizeof *value_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    checked(page == MAP_FAILED ? -1 : 0, "mmap");
    value_ = new (page) std::atomic<size_t>(0);
}

void set_lock(const File& file, short type) {
    const struct flock lock{.l_type = type};
    checked(fcntl(file.fd(), F_SETLK, &lock), "F_SETLK");
}

Load::Load(const Path& dir) : process_([&] { return work(dir); }) {
    await_round();
}

int Load::work(const Path& dir) const {
    File journal(dir / "journal", O_RDWR | O_CREAT | O_EXCL);
    set_lock(journal, F_WRLCK);
    for (size_t round = 0; *stop_ == 0; *rounds_ = ++round) {
        journal.write(journal_entry(round));
        const Path staging = dir / ("staging" + std::to_string(round));
        make_directory(staging);
        File file(staging / "new", O_WRONLY | O_CREAT | O_EXCL);
        file.write(content_of(round));
        file.close();
        std::filesystem::rename(staging / "new", dir / kept_name(round));
        checked(rmdir(staging.c_str()), "rmdir " + staging.string());

        // Each file is read from the server once, just before it is replaced.
        if (round + 1 < kKept) continue;
        const size_t oldest = round + 1 - kKept;
        const File kept(dir / kept_name(oldest), O_RDONLY | O_DIRECT);
        const std::string wrong = difference(kept.read(2 * MiB, 0), content_of(oldest));
        if (!wrong.empty())
            throw std::runtime_error("mismatch in round " + std::to_string(oldest) + ": " + wrong);
    }
    set_lock(journal, F_UNLCK);
    journal.close();
    return 0;
}

void Load::await_round() {
    const size_t wanted = rounds() + 2;
    const bool ended = eventually([&] { return rounds() >= wanted || !process_.running(); }, 3 * kPatience);
    if (rounds() >= wanted) return;
    throw std::runtime_error(ended ? "the application failed: " + process_.output()
                                   : "the application is stuck");
}

void Load::finish() {
    *stop_ = 1;
    if (process_.wait() != 0) throw std::runtime_error("the application failed: " + process_.output());
}

void Load::write_expected(const Path& dir) const {
    const File journal(dir / "journal", O_WRONLY | O_CREAT);
    for (size_t round = 0; round < rounds(); ++round) {
        journal.write(journal_entry(round));
        if (round + kKept >= rounds()) write_file(dir / kept_name(round), content_of(round));
    }
}

}  // namespace faults
