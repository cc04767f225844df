#pragma once

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <optional>

#include "tests/faults/load.h"
#include "tests/mounted/support/mount.h"

namespace faults {

using namespace mounted;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Runs a bash script on the server's machine and returns its output. Throws if it fails.
std::string on_server(const std::string& script);
// The errno that an action throws, or 0.
[[nodiscard]] int error_of(const std::function<void()>& action);
[[nodiscard]] size_t occurrences(const std::string& text, const std::string& part);

// A mount of one folder of a server, and optionally a Load in its subfolder "load".
class FaultTest : public testing::Test {
protected:
    // `folder` is the server's own name for what `source` names. A daemon that outlives `limit` is killed,
    // which frees whatever hangs on it.
    void attach(const std::string& source, const Path& folder, const std::string& options,
                std::chrono::seconds limit = 150s);
    // A test that has passed so far must also be able to unmount.
    void TearDown() override;

    [[nodiscard]] Path at(const Path& name) const { return *mount_ / name; }
    [[nodiscard]] Process& daemon() { return *mount_->daemon(); }
    [[nodiscard]] nlohmann::json status() const;
    [[nodiscard]] uint64_t counter(const std::string& name) const {
        return mount_->stats().counters.at(name);
    }
    // How many connections have this value under this key.
    [[nodiscard]] size_t connections_with(const std::string& key, const nlohmann::json& value) const;
    // No link is seeking a connection.
    [[nodiscard]] bool settled() const;
    // Writes in bulk until that many links are connected.
    [[nodiscard]] bool grows_to(size_t connections) const;
    // Asks the server's kernel.
    [[nodiscard]] bool locked_on_server(const Path& name) const;

    void start_load();
    // Call when a fault has healed. Prints how long the Load then takes over a whole round, and returns it.
    Clock::duration expect_resumption(const std::string& fault);
    // Checks that the Load met no error, and that the server has exactly what it wrote.
    void finish_load();

    Path folder_;
    std::optional<Load> load_;
    std::optional<Mount> mount_;

private:
    std::optional<Process> watchdog_;
};

}  // namespace faults
