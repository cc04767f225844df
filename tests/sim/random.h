#pragma once

#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <iterator>

#include "base/loop.h"

namespace sim {

using namespace std::chrono_literals;

// SplitMix64. The standard distributions differ between libraries, and a seed must mean the same run
// everywhere. For the same reason, never draw twice in one expression.
class Random {
public:
    explicit Random(uint64_t seed) : state_(seed) {}

    uint64_t next() {
        uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
        mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
        mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
        return mixed ^ (mixed >> 31);
    }

    uint32_t below(size_t limit) { return next() % limit; }
    uint32_t between(uint32_t least, uint32_t most) { return least + below(most - least + 1); }
    // Never, if `odds` is 0.
    bool one_in(uint32_t odds) { return odds != 0 && below(odds) == 0; }
    base::Duration up_to(base::Duration limit) { return base::Duration(next() % (limit.count() + 1)); }

    template <class T>
    T of(std::initializer_list<T> choices) {
        return std::data(choices)[below(choices.size())];
    }
    auto& among(auto& choices) { return *std::next(choices.begin(), below(choices.size())); }

private:
    uint64_t state_;
};

}  // namespace sim
