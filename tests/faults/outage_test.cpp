// What applications and the daemon do while the server is away.

#include <sys/mount.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <thread>

#include "tests/faults/proxied.h"

namespace faults {
namespace {

class TcpOutage : public ProxiedTest {
protected:
    // Runs `first`, stalls the server, and returns once the call that `then` makes, which contains
    // `mark`, is waiting there. `then` gets the file that `first` opened.
    Process& waiter(const std::string& mark, const std::function<void(File&)>& then) {
        const SharedCounter stage;
        Process& process = waiters_.emplace_back([&] {
            File file(at("file"), O_RDWR | O_CREAT);
            *stage = 1;
            while (*stage != 2) std::this_thread::sleep_for(1ms);
            then(file);
            _exit(0);  // with the file open
            return 1;
        });
        EXPECT_TRUE(eventually([&] { return *stage == 1; })) << process.output();
        proxy_.stall();
        *stage = 2;
        EXPECT_TRUE(eventually([&] { return proxy_.holds(mark); })) << process.output();
        return process;
    }

    Process& waiter_in_mkdir() {
        return waiter("new-folder", [this](File&) { make_directory(at("new-folder")); });
    }

    // Writes and then stays alive, so that nothing flushes the file.
    void leave_data_pending() {
        const SharedCounter written;
        waiter(kData, [&](File& file) {
            file.write(kData);
            *written = 1;
            pause();
        });
        EXPECT_TRUE(eventually([&] { return *written == 1; }));
    }

    static bool ends(Process& process) {
        return eventually([&] { return !process.running(); }, 15s);
    }

    void expect_killable(Process& process) {
        process.signal(SIGKILL);
        EXPECT_TRUE(ends(process)) << "it outlived SIGKILL";
        proxy_.heal();
        expect_usable();
    }

    [[nodiscard]] bool mounted() const {
        return occurrences(read_file("/proc/self/mounts"), " " + mount_->path().string() + " ") > 0;
    }

    void expect_time_out(const std::string& option, int error) {
        mount(option + ",timeo=3,retrans=1");
        for (const bool stalled : {true, false}) {
            stalled ? proxy_.stall() : proxy_.take_down();
            const Clock::time_point start = Clock::now();
            EXPECT_EQ(error_of([&] { make_directory(at(stalled ? "stalled" : "down")); }), error);
            EXPECT_GE((Clock::now() - start) / 1ms, 300);
            EXPECT_LT((Clock::now() - start) / 1ms, 10'000);
            proxy_.heal();
            ASSERT_TRUE(eventually([&] { return settled(); }));
            EXPECT_TRUE(eventually([&] { return error_of([&] { expect_usable(); }) == 0; }));
        }
    }

    void TearDown() override {
        proxy_.heal();
        for (Process& process : waiters_) process.signal(SIGKILL);
        ProxiedTest::TearDown();
    }

    inline static const std::string kData = "data that is on its way";
    std::deque<Process> waiters_;
};

TEST_F(TcpOutage, HardWaitsAndLogsOnceEachWay) {
    mount("hard,timeo=1,retrans=1");
    start_load();
    const size_t earlier = daemon().output().size();
    proxy_.take_down();
    ASSERT_TRUE(eventually([&] { return mount_->status("/state") == "unreachable"; }));
    std::this_thread::sleep_for(2s);  // ten times what a soft mount would bear
    proxy_.heal();
    expect_resumption("the server was down");
    finish_load();
    const std::string log = daemon().output().substr(earlier);
    EXPECT_EQ(occurrences(log, "not responding"), 1U) << log;
    EXPECT_EQ(occurrences(log, "is back"), 1U) << log;
    // Beyond those, only the line that describes each new connection.
    EXPECT_EQ(occurrences(log, "\n") - occurrences(log, "info: connected to"), 2U) << log;
}

TEST_F(TcpOutage, SoftGivesEio) {
    expect_time_out("soft", EIO);
}

TEST_F(TcpOutage, SofterrGivesEtimedout) {
    expect_time_out("softerr", ETIMEDOUT);
}

TEST_F(TcpOutage, SoftReportsUnwrittenDataAtClose) {
    mount("soft,timeo=3,retrans=1");
    File file(at("file"), O_WRONLY | O_CREAT);
    proxy_.take_down();
    const auto write_and_close = [&] {
        file.write(kData);
        file.close();
    };
    EXPECT_EQ(error_of(write_and_close), EIO);
}

TEST_F(TcpOutage, KillInMkdir) {
    mount();
    expect_killable(waiter_in_mkdir());
}

TEST_F(TcpOutage, KillInOpen) {
    mount();
    expect_killable(waiter("other-file", [&](File&) { write_file(at("other-file"), kData); }));
}

TEST_F(TcpOutage, KillInDirectRead) {
    write_file(own_.path() / "file", pattern(8 * MiB));
    mount();
    // A READ's offset and count.
    expect_killable(waiter(xdr_words({0, 7 * MiB, 4096}), [](File& file) {
        checked(fcntl(file.fd(), F_SETFL, O_DIRECT), "F_SETFL");
        std::ignore = file.read(4096, 7 * MiB);
    }));
}

TEST_F(TcpOutage, KillInFsyncKeepsTheData) {
    mount();
    expect_killable(waiter(kData, [](File& file) {
        file.write(kData);
        fsync(file.fd());
    }));
    EXPECT_TRUE(eventually([&] { return read_file(folder_ / "file") == kData; }));
}

// The signal is spent by the time that the exiting process sends FLUSH, so no INTERRUPT follows.
TEST_F(TcpOutage, KillWithDataToFlushAtExit) {
    mount();
    leave_data_pending();
    expect_killable(waiters_.back());
    EXPECT_TRUE(eventually([&] { return read_file(folder_ / "file") == kData; }));
}

// The kernel sends one INTERRUPT for a request, so the later SIGKILL is not announced.
TEST_F(TcpOutage, KillAfterACaughtSignal) {
    mount();
    Process& process = waiter("new-folder", [this](File&) {
        std::signal(SIGUSR1, [](int) {});
        make_directory(at("new-folder"));
    });
    process.signal(SIGUSR1);
    EXPECT_FALSE(eventually([&] { return !process.running(); }, 500ms)) << process.output();
    expect_killable(process);
}

TEST_F(TcpOutage, ForcedUnmountFreesEveryone) {
    mount();
    Process& process = waiter_in_mkdir();
    proxy_.take_down();
    Process umount(Command{"umount", "-f", mount_->path()});
    EXPECT_TRUE(ends(umount));
    ASSERT_TRUE(ends(process));
    EXPECT_EQ(process.wait(), 1);
    // The first attempt finds the mount busy if the waiter is slow to leave.
    if (mounted()) run({"umount", "-f", mount_->path()});
    EXPECT_FALSE(mounted());
    EXPECT_TRUE(ends(daemon()));
}

TEST_F(TcpOutage, LazyUnmountReturnsAndLetsWritersFinish) {
    mount();
    Process& process = waiter(kData, [](File& file) {
        file.write(kData);
        file.close();
    });
    run({"umount", "-l", mount_->path()}, 10s);
    EXPECT_FALSE(mounted());
    proxy_.heal();
    EXPECT_EQ(process.wait(), 0) << process.output();
    EXPECT_EQ(read_file(folder_ / "file"), kData);
    EXPECT_EQ(daemon().wait(), 0);
}

TEST_F(TcpOutage, SigtermWritesOutWhatIsPending) {
    mount();
    leave_data_pending();
    proxy_.take_down();
    daemon().signal(SIGTERM);
    EXPECT_FALSE(eventually([&] { return !daemon().running(); }, 500ms));
    proxy_.heal();
    EXPECT_EQ(daemon().wait(), 0);
    EXPECT_EQ(read_file(folder_ / "file"), kData);
    EXPECT_FALSE(mounted());
}

TEST_F(TcpOutage, SecondSigtermGivesUpAndSaysSo) {
    mount();
    leave_data_pending();
    EXPECT_TRUE(eventually([&] {
        daemon().signal(SIGTERM);
        return !daemon().running();
    }));
    EXPECT_NE(daemon().wait(), 0);
    EXPECT_LT(daemon().wait(), 128);
    EXPECT_FALSE(mounted());
}

TEST_F(TcpOutage, KilledDaemonLosesNothingClosedOrSyncedAndIsReplaced) {
    mount();
    const std::string data = pattern(3 * MiB + 1);
    const File synced(at("synced"), O_WRONLY | O_CREAT);
    synced.write(data);
    checked(fsync(synced.fd()), "fsync");
    write_file(at("closed"), data);
    daemon().signal(SIGKILL);
    daemon().wait();
    for (const char* name : {"synced", "closed"}) EXPECT_EQ(difference(read_file(folder_ / name), data), "");
    EXPECT_EQ(error_of([&] { std::ignore = list(mount_->path()); }), ENOTCONN);

    Process second(Command{program(), source(), mount_->path(), "-f", "-o", transport()});
    // The kernel's cache can still answer access(2) on the dead mount, but not an open.
    const auto opens = [&] { return error_of([&] { const File file(at("closed"), O_RDONLY); }) == 0; };
    ASSERT_TRUE(eventually(opens)) << second.output();
    EXPECT_EQ(difference(read_file(at("closed")), data), "");
    checked(umount2(mount_->path().c_str(), MNT_DETACH), "umount");
    EXPECT_FALSE(mounted()) << "the dead mount was only covered";
    EXPECT_EQ(second.wait(), 0) << second.output();
}

TEST_F(TcpOutage, StalledServerSlowsWritersAndDoesNotGrowTheDaemon) {
    constexpr size_t kCap = 16;
    constexpr size_t kTotal = 10 * kCap;
    mount("buffers=" + std::to_string(kCap * MiB));
    const size_t before = daemon().status_field("VmRSS") * KiB;
    const std::string block = pattern(MiB);
    const SharedCounter written;
    Process& writer = waiter(block.substr(0, 64), [&](File& file) {
        for (; *written < kTotal; ++*written) file.write(block);
        file.close();
    });
    for (size_t seen = SIZE_MAX; std::exchange(seen, *written) != *written;)
        std::this_thread::sleep_for(500ms);
    EXPECT_LE(*written, kCap);
    EXPECT_LT(daemon().status_field("VmRSS") * KiB, before + 3 * kCap * MiB);
    proxy_.heal();
    ASSERT_EQ(writer.wait(), 0) << writer.output();
    const File result(folder_ / "file", O_RDONLY);
    for (size_t i = 0; i < kTotal; ++i)
        ASSERT_EQ(difference(result.read(MiB, static_cast<off_t>(i * MiB)), block), "");
}

TEST_F(TcpOutage, AnotherServersAddressIsRefused) {
    const Ganesha other;
    std::atomic<size_t> reached = 0;
    Proxy stranger(other.port(), "127.0.0.2", proxy_.port());
    stranger.set_hook(
        [&](Message& message) { reached += message.contains("journal") || message.contains("kept"); });
    mount("nconnect=4,remoteports=127.0.0.1-127.0.0.2");
    EXPECT_TRUE(eventually([&] { return connections_with("state", "refused") == 1; })) << status();
    EXPECT_TRUE(grows_to(2)) << status();
    start_load();

    // Nor does it stand in for the real one.
    proxy_.take_down();
    EXPECT_TRUE(eventually([&] { return mount_->status("/state") == "unreachable"; }));
    proxy_.heal();
    expect_resumption("the only real path was down");
    finish_load();
    EXPECT_EQ(reached, 0U);
    EXPECT_GE(occurrences(daemon().output(), "127.0.0.2 is not the same server"), 1U);
}

}  // namespace
}  // namespace faults
