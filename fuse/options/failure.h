#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <system_error>

namespace fuse {

// The exit codes of mount(8).
enum class Exit { success = 0, usage = 1, system = 2, failure = 32 };

// Ends a command with a one-line message. Never thrown once a mount is being served.
class Failure : public std::runtime_error {
public:
    template <class... Args>
    Failure(Exit exit, fmt::format_string<Args...> format, Args&&... arguments)
        : std::runtime_error(fmt::format(format, std::forward<Args>(arguments)...)), exit_(exit) {}
    [[nodiscard]] Exit exit() const { return exit_; }

private:
    Exit exit_;
};

[[nodiscard]] inline std::string error_text(int code) {
    return std::generic_category().message(code);
}

// Passes on the result of a system call that only fails when the system is out of something.
inline int checked(int result, const char* what) {
    if (result < 0) throw Failure(Exit::system, "{}: {}", what, error_text(errno));
    return result;
}

// Tells the person who ran the command.
inline void say(std::string_view message) {
    std::fputs(fmt::format("rdma-fuse: {}\n", message).c_str(), stderr);
}

}  // namespace fuse
