#pragma once

#include <fmt/core.h>

#include <string_view>

// Logging, through spdlog. Pass names that came from users or servers through base::printable.

namespace base::log {

enum class Level { debug, info, warning, error, off };

void set_level(Level level);
[[nodiscard]] bool enabled(Level level);
// Messages go to stderr until this sends them to syslog, which the journal also serves.
void use_syslog();

// Above debug level, messages that share a `format` are rate-limited together.
void write(Level level, fmt::string_view format, fmt::format_args arguments);

template <class... Args>
void at(Level level, fmt::format_string<Args...> format, Args&&... arguments) {
    if (enabled(level)) write(level, format, fmt::make_format_args(arguments...));
}
template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... arguments) {
    if (enabled(Level::debug)) write(Level::debug, format, fmt::make_format_args(arguments...));
}
template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... arguments) {
    write(Level::info, format, fmt::make_format_args(arguments...));
}
template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... arguments) {
    write(Level::warning, format, fmt::make_format_args(arguments...));
}
template <class... Args>
void error(fmt::format_string<Args...> format, Args&&... arguments) {
    write(Level::error, format, fmt::make_format_args(arguments...));
}

}  // namespace base::log
