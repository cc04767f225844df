#pragma once

#include "base/descriptor.h"
#include "base/loop.h"

namespace xprt {

// A valid descriptor and the loop's watch on it, which ends first.
class Watched {
public:
    explicit Watched(int fd) : descriptor_(fd), watch_(fd) {}
    Watched(const Watched&) = delete;

    [[nodiscard]] int fd() const { return descriptor_.get(); }
    [[nodiscard]] base::Watch& watch() { return watch_; }

private:
    base::Descriptor descriptor_;
    base::Watch watch_;
};

}  // namespace xprt
