#include "tests/faults/fixture.h"

#include <csignal>
#include <thread>

namespace faults {

std::string on_server(const std::string& script) {
    return run({FAULTS_DIR "/on-server", "set -e; . '" FAULTS_DIR "/../lab/knfsd.sh'; " + script},
               2 * kPatience);
}

int error_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const std::system_error& error) {
        return error.code().value();
    }
    return 0;
}

size_t occurrences(const std::string& text, const std::string& part) {
    size_t count = 0;
    for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
    return count;
}

void FaultTest::attach(const std::string& source, const Path& folder, const std::string& options,
                       std::chrono::seconds limit) {
    folder_ = folder;
    mount_.emplace(MountOptions{source, options});
    watchdog_.emplace([&] {
        std::this_thread::sleep_for(limit);
        daemon().signal(SIGKILL);
        return 0;
    });
}

void FaultTest::TearDown() {
    if (!mount_) return;
    if (!HasFailure() && daemon().running()) {
        EXPECT_NO_THROW(mount_->unmount());
    }
    if (watchdog_ && !watchdog_->running()) ADD_FAILURE() << "the test hung, and the daemon was killed";
    const std::string log = daemon().output();
    if (HasFailure())
        std::cout << "The daemon said:\n" << log.substr(log.size() - std::min<size_t>(log.size(), 6000));
    watchdog_.reset();
    mount_.reset();
    load_.reset();
}

nlohmann::json FaultTest::status() const {
    return nlohmann::json::parse(mount_->status(""));
}

size_t FaultTest::connections_with(const std::string& key, const nlohmann::json& value) const {
    const nlohmann::json all = status().at("connections");
    return std::count_if(all.begin(), all.end(), [&](const auto& each) { return each.at(key) == value; });
}

bool FaultTest::settled() const {
    return connections_with("state", "connecting") == 0;
}

bool FaultTest::grows_to(size_t connections) const {
    const std::string data = pattern(8 * MiB);
    return eventually([&] {
        write_file(at("bulk"), data);
        return connections_with("state", "connected") == connections;
    });
}

bool FaultTest::locked_on_server(const Path& name) const {
    const std::string inode =
        "$(printf %02x:%02x:%d $(stat -c '%Hd %Ld %i' " + (folder_ / name).string() + "))";
    return !on_server("grep -E \"(POSIX|OFDLCK) .* WRITE .* " + inode + " \" /proc/locks || true").empty();
}

void FaultTest::start_load() {
    make_directory(at("load"));
    load_.emplace(at("load"));
}

Clock::duration FaultTest::expect_resumption(const std::string& fault) {
    const Clock::time_point healed = Clock::now();
    load_->await_round();
    const Clock::duration taken = Clock::now() - healed;
    std::cout << "resumed " << taken / 1ms << " ms after: " << fault << std::endl;
    // The promise is 2 s. The rest is for a loaded, emulated machine, and is below any time-out.
    EXPECT_LT(taken / 1ms, 10'000) << fault;
    return taken;
}

void FaultTest::finish_load() {
    EXPECT_TRUE(locked_on_server("load/journal"));
    load_->finish();
    EXPECT_EQ(counter("locks_lost"), 0U);
    const TempDir expected;
    load_->write_expected(expected.path());
    const std::string sums = "; export LC_ALL=C; ls -A; cksum *";
    EXPECT_EQ(on_server("cd " + (folder_ / "load").string() + sums),
              shell("cd " + expected.path().string() + sums));
}

}  // namespace faults
