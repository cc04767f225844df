#include "tests/mounted/support/process.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "tests/mounted/support/files.h"

namespace mounted {
namespace {

int execute(const Command& command) {
    std::vector<char*> argv;
    for (const auto& word : command) argv.push_back(const_cast<char*>(word.c_str()));
    argv.push_back(nullptr);
    execvp(argv[0], argv.data());
    std::perror(argv[0]);
    return 127;
}

}  // namespace

bool eventually(const std::function<bool()>& condition, std::chrono::milliseconds limit) {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    for (int pause = 2; !condition(); pause = std::min(pause + 2, 50)) {
        if (std::chrono::steady_clock::now() > deadline) return false;
        std::this_thread::sleep_for(std::chrono::milliseconds(pause));
    }
    return true;
}

Process::Process(const Command& command) : Process([&] { return execute(command); }) {}

Process::Process(const std::function<int()>& body) {
    output_fd_ = static_cast<int>(checked(memfd_create("output", MFD_CLOEXEC), "memfd_create"));
    std::fflush(nullptr);
    pid_ = static_cast<pid_t>(checked(fork(), "fork"));
    if (pid_ == 0) {
        dup2(output_fd_, STDOUT_FILENO);
        dup2(output_fd_, STDERR_FILENO);
        int status = 1;
        try {
            status = body();
        } catch (const std::exception& error) {
            std::puts(error.what());
        }
        std::fflush(nullptr);
        _exit(status);
    }
    pid_fd_ = static_cast<int>(checked(syscall(SYS_pidfd_open, pid_, 0), "pidfd_open"));
}

Process::~Process() {
    wait({});
    close(pid_fd_);
    close(output_fd_);
}

void Process::reap(int flags) {
    int status = 0;
    if (status_ || waitpid(pid_, &status, flags) != pid_) return;
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

bool Process::running() {
    reap(WNOHANG);
    return !status_;
}

void Process::signal(int number) const {
    syscall(SYS_pidfd_send_signal, pid_fd_, number, nullptr, 0);
}

int Process::wait(std::chrono::milliseconds limit) {
    pollfd ended{.fd = pid_fd_, .events = POLLIN};
    if (TEMP_FAILURE_RETRY(poll(&ended, 1, static_cast<int>(limit.count()))) == 0) signal(SIGKILL);
    while (!status_) reap(0);
    return *status_;
}

std::string Process::output() const {
    return read_file("/proc/self/fd/" + std::to_string(output_fd_));
}

size_t Process::status_field(const std::string& name) const {
    const std::string status = read_file("/proc/" + std::to_string(pid_) + "/status");
    const size_t at = status.find("\n" + name + ":");
    if (at == std::string::npos) throw std::runtime_error("the process has no " + name);
    return std::stoul(status.substr(at + name.size() + 2));
}

std::string run(const Command& command, std::chrono::milliseconds limit) {
    Process process(command);
    const int status = process.wait(limit);
    if (status == 0) return process.output();
    std::string message;
    for (const auto& word : command) message += word + " ";
    throw std::runtime_error(message + "exited with " + std::to_string(status) + ":\n" + process.output());
}

std::string shell(const std::string& script, std::chrono::milliseconds limit) {
    return run({"sh", "-ec", script}, limit);
}

}  // namespace mounted
