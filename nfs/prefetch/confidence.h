#pragma once

#include "base/loop.h"

namespace nfs {

// A guess that nobody has used by then is dropped, and counts against its kind.
constexpr base::Duration kKeepGuesses = std::chrono::seconds(20);

// How well guesses of one kind have been doing. At the floor of its score they stop for a while.
class Confidence {
public:
    void raise() { score_ = std::min(score_ + 1, kMost); }
    void lower(int amount) {
        score_ -= amount;
        if (score_ > -kMost) return;
        score_ = 0;
        paused_until_ = base::now() + kPause;
    }
    [[nodiscard]] bool paused() const { return base::now() < paused_until_; }
    [[nodiscard]] bool high() const { return score_ >= 4; }

private:
    static constexpr int kMost = 64;
    static constexpr std::chrono::seconds kPause{30};
    int score_ = 0;
    base::Time paused_until_;
};

}  // namespace nfs
