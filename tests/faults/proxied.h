#pragma once

#include "tests/faults/fixture.h"
#include "tests/faults/proxy.h"

namespace faults {

// NFS-Ganesha on loopback, exporting a new folder as /export.
class Ganesha {
public:
    Ganesha();
    // Kills the server and starts it again. It has no grace period, so nothing can be reclaimed.
    void restart();
    void signal(int number) const { process_->signal(number); }

    [[nodiscard]] uint16_t port() const { return port_; }
    [[nodiscard]] const Path& folder() const { return folder_.path(); }

private:
    TempDir folder_;
    TempDir state_;
    uint16_t port_ = free_port();
    std::optional<Process> process_;
};

// A mount of a new folder of one Ganesha, through a Proxy.
class ProxiedTest : public FaultTest {
protected:
    static Ganesha& ganesha();
    void mount(const std::string& options = "hard", std::chrono::seconds limit = 150s);
    [[nodiscard]] std::string source() const;
    [[nodiscard]] std::string transport() const;
    // Checks that new work succeeds and reaches the server's disk.
    void expect_usable();

    Proxy proxy_{ganesha().port()};
    TempDir own_{ganesha().folder()};
};

}  // namespace faults
