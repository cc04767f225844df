#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace mounted {

using Command = std::vector<std::string>;

// Far longer than anything should take, even on a loaded, emulated machine.
inline constexpr std::chrono::seconds kPatience{30};

// Polls a condition until it holds; false if the time runs out first.
[[nodiscard]] bool eventually(const std::function<bool()>& condition,
                              std::chrono::milliseconds limit = kPatience);

// A child whose output and errors are captured together. It is killed with this object.
class Process {
public:
    explicit Process(const Command& command);
    // Runs a function in a forked copy of this process. An exception makes it exit with 1.
    explicit Process(const std::function<int()>& body);
    Process(const Process&) = delete;
    ~Process();

    [[nodiscard]] pid_t pid() const { return pid_; }
    [[nodiscard]] bool running();
    void signal(int number) const;
    // The exit code, or 128 plus the signal. A child that outlasts the limit is killed.
    int wait(std::chrono::milliseconds limit = kPatience);
    [[nodiscard]] std::string output() const;
    // A number from /proc/PID/status, such as "VmHWM" (in KiB).
    [[nodiscard]] size_t status_field(const std::string& name) const;

private:
    void reap(int flags);

    int output_fd_;
    int pid_fd_;
    pid_t pid_;
    std::optional<int> status_;
};

// Runs a command to its end and returns what it printed. Throws unless it exits with 0.
std::string run(const Command& command, std::chrono::milliseconds limit = kPatience);
std::string shell(const std::string& script, std::chrono::milliseconds limit = kPatience);

}  // namespace mounted
