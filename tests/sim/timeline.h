#pragma once

#include <vector>

#include "base/loop.h"

namespace sim {

// A value and all that it has been. base::now() never gives the same time twice, so times order events.
template <class T>
class Timeline {
public:
    explicit Timeline(T first = {}) : values_{{base::Time{}, first}} {}

    void set(T value) { values_.push_back({base::now(), value}); }
    [[nodiscard]] T get() const { return values_.back().value; }

    // Whether it has satisfied the predicate at some moment from `from` until now.
    [[nodiscard]] bool ever(base::Time from, auto predicate) const {
        for (auto each = values_.rbegin(); each != values_.rend(); ++each) {
            if (predicate(each->value)) return true;
            if (each->since <= from) break;
        }
        return false;
    }
    [[nodiscard]] bool was(base::Time from, T wanted) const {
        return ever(from, [wanted](T value) { return value == wanted; });
    }

private:
    struct Value {
        base::Time since;
        T value;
    };
    std::vector<Value> values_;
};

}  // namespace sim
