#pragma once

#include <unistd.h>

#include "base/loop.h"

namespace xprt {

// Owns a valid descriptor and the loop's watch on it, which must end first.
class Descriptor {
public:
    explicit Descriptor(int fd) : fd_(fd), watch_(std::in_place, fd) {}
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor() {
        watch_.reset();
        close(fd_);
    }

    [[nodiscard]] int fd() const { return fd_; }
    [[nodiscard]] base::Watch& watch() { return *watch_; }

private:
    int fd_;
    std::optional<base::Watch> watch_;
};

}  // namespace xprt
