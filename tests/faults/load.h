#pragma once

#include <sys/mman.h>

#include <atomic>
#include <string>

#include "tests/mounted/support/files.h"
#include "tests/mounted/support/process.h"

namespace faults {

// A number that forked children share with the test.
class SharedCounter {
public:
    SharedCounter();
    SharedCounter(const SharedCounter&) = delete;
    ~SharedCounter() { munmap(value_, sizeof *value_); }

    std::atomic<size_t>& operator*() const { return *value_; }

private:
    std::atomic<size_t>* value_;
};

// Takes or releases a POSIX lock on a whole file, without waiting.
void set_lock(const mounted::File& file, short type);

// An application that must not notice a fault. It holds a lock on the file "journal" and appends to
// that without ever syncing. In each round it also creates, renames, reads back and removes things, in
// ways that fail if they are applied twice or not at all.
class Load {
public:
    explicit Load(const mounted::Path& dir);

    // Waits for a whole round that starts after this call. Throws if the application fails first.
    void await_round();
    // Stops it, and throws if it met an error.
    void finish();
    [[nodiscard]] size_t rounds() const { return *rounds_; }
    // Writes, after finish(), what the server should have now.
    void write_expected(const mounted::Path& dir) const;

private:
    [[nodiscard]] int work(const mounted::Path& dir) const;

    SharedCounter rounds_;
    SharedCounter stop_;
    mounted::Process process_;
};

}  // namespace faults
