#pragma once

#include <fmt/core.h>

#include <string_view>

// The record of a run. Printing it changes nothing in the run.

namespace sim {

namespace trace {

void begin(bool print);
// Adds bytes, and the present time, to the digest.
void absorb(std::string_view bytes);
// Equal for two runs only if the same messages were sent at the same times.
[[nodiscard]] uint64_t digest();

void write(fmt::string_view format, fmt::format_args arguments);
[[noreturn]] void end_process(fmt::string_view format, fmt::format_args arguments);

}  // namespace trace

template <class... Args>
void note(fmt::format_string<Args...> format, Args&&... arguments) {
    trace::write(format, fmt::make_format_args(arguments...));
}

// Ends the process with the message, unless the promise holds.
template <class... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... arguments) {
    if (!holds) trace::end_process(format, fmt::make_format_args(arguments...));
}

}  // namespace sim
