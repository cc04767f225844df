#pragma once

#include <sys/mman.h>

#include <atomic>

#include "tests/mounted/fixture.h"

namespace mounted {

// A value that forked children share with the test.
template <class T>
class Shared {
public:
    Shared() {
        void* memory = mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        checked(memory == MAP_FAILED ? -1 : 0, "mmap");
        value_ = new (memory) T{};
    }
    Shared(const Shared&) = delete;
    ~Shared() { munmap(value_, sizeof(T)); }

    T& operator*() const { return *value_; }
    T* operator->() const { return value_; }

private:
    T* value_;
};

// A process that does one thing over and over.
struct Racer {
    std::string name;
    std::function<void(size_t round)> step;
    User user{0};
};

struct RaceLength {
    std::chrono::milliseconds time;
    size_t rounds = 10;  // of every racer, however slow the machine is
};

// Runs the racers at once until both lengths are reached, or until an expectation or a call fails in one.
void race(RaceLength length, const std::vector<Racer>& racers);

// What the calls of support/files.h throw, as the name of an errno; or "0".
std::string outcome_of(const std::function<void()>& action);

}  // namespace mounted
