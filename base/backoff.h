#pragma once

#include "base/loop.h"

namespace base {

// Pauses between attempts. Each is twice the one before, up to a limit.
class Backoff {
public:
    Backoff(Duration first, Duration longest) : first_(first), next_(first), longest_(longest) {}
    [[nodiscard]] Duration next() { return std::exchange(next_, std::min(next_ * 2, longest_)); }
    void reset() { next_ = first_; }

private:
    Duration first_;
    Duration next_;
    Duration longest_;
};

}  // namespace base
