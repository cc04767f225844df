// What is left when callers are killed while they wait for the server.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <sstream>
#include <thread>

#include "tests/faults/proxied.h"

namespace faults {
namespace {

class TcpKilled : public ProxiedTest {
protected:
    using Action = std::function<void(const Path& folder)>;

    // Names, modes and sizes as stat(2) gives them. A listing would have the client ask the server.
    static std::string view_of(const Path& folder) {
        std::ostringstream view;
        for (const char* name : {"old", "new"}) {
            struct stat status{};
            if (lstat((folder / name).c_str(), &status) < 0) continue;
            view << name << ": mode " << std::oct << status.st_mode << std::dec << ", " << status.st_size
                 << " bytes, " << status.st_nlink << " links; ";
        }
        return view.str();
    }

    // Kills the caller after the server has made its change, and before the reply arrives.
    void expect_seen_though_killed(const Action& change) {
        write_file(own_.path() / "old", "data");
        mount("actimeo=600");
        const std::string before = view_of(folder_);
        ASSERT_EQ(view_of(mount_->path()), before);
        proxy_.set_hook([=, this](Message& message) {
            message.held = message.is_reply && view_of(folder_) != before;
            replied_ = replied_ || message.held;
        });
        Process& caller = callers_.emplace_back([&] {
            change(mount_->path());
            return 0;
        });
        ASSERT_TRUE(eventually([&] { return replied_.load(); })) << caller.output();
        caller.signal(SIGKILL);
        ASSERT_TRUE(eventually([&] { return !caller.running(); })) << "it outlived SIGKILL";
        proxy_.set_hook({});
        // A look meanwhile may get the old state, or wait, but what it leaves in the caches must not last.
        Process& onlooker = callers_.emplace_back([&] {
            std::ignore = view_of(mount_->path());
            return 0;
        });
        std::ignore = eventually([&] { return !onlooker.running(); }, 300ms);
        proxy_.heal();
        EXPECT_TRUE(eventually([&] { return view_of(mount_->path()) == view_of(folder_); }, 5s))
            << "the mount shows " << view_of(mount_->path()) << "\nthe server has " << view_of(folder_);
    }

    void TearDown() override {
        proxy_.set_hook({});
        proxy_.heal();
        callers_.clear();
        ProxiedTest::TearDown();
    }

    std::deque<Process> callers_;
    std::atomic<bool> replied_ = false;
};

TEST_F(TcpKilled, MkdirIsSeen) {
    expect_seen_though_killed([](const Path& folder) { make_directory(folder / "new"); });
}

TEST_F(TcpKilled, CreateIsSeen) {
    expect_seen_though_killed([](const Path& folder) { write_file(folder / "new", ""); });
}

TEST_F(TcpKilled, LinkIsSeen) {
    expect_seen_though_killed([](const Path& folder) { create_hard_link(folder / "old", folder / "new"); });
}

TEST_F(TcpKilled, UnlinkIsSeen) {
    expect_seen_though_killed([](const Path& folder) { remove(folder / "old"); });
}

TEST_F(TcpKilled, RenameIsSeen) {
    expect_seen_though_killed([](const Path& folder) { rename(folder / "old", folder / "new"); });
}

TEST_F(TcpKilled, ChmodIsSeen) {
    expect_seen_though_killed([](const Path& folder) { chmod((folder / "old").c_str(), 0600); });
}

TEST_F(TcpKilled, TruncationIsSeen) {
    expect_seen_though_killed([](const Path& folder) { resize_file(folder / "old", 1); });
}

// execve(2) kills the other threads, and gives the caller the id of the first.
TEST_F(TcpKilled, TheThreadThatCalledExecveWaitsLikeAnyOther) {
    for (const char* folder : {"a", "b"}) make_directory(own_.path() / folder);
    mount();
    for (const char* folder : {"a", "b"}) std::ignore = status_of(at(folder));
    const Path second = at("b/after-execve");
    const SharedCounter waiting;
    proxy_.stall();
    Process& process = callers_.emplace_back([&] {
        std::thread([&] {
            while (*waiting == 0) std::this_thread::sleep_for(1ms);
            execlp("mkdir", "mkdir", second.c_str(), nullptr);
        }).detach();
        make_directory(at("a/before-execve"));
        return 2;
    });
    ASSERT_TRUE(eventually([&] { return proxy_.holds("before-execve"); })) << process.output();
    *waiting = 1;
    ASSERT_TRUE(eventually([&] { return proxy_.holds("after-execve"); })) << process.output();
    EXPECT_FALSE(eventually([&] { return !process.running(); }, 1s));
    proxy_.heal();
    EXPECT_EQ(process.wait(), 0) << process.output();
    EXPECT_EQ(list(folder_ / "b"), std::vector<std::string>{"after-execve"});
}

TEST_F(TcpKilled, WritersEndThoughTheServerIsDownAndTheBuffersAreFull) {
    constexpr size_t kWriters = 16;
    mount("buffers=8M");
    const std::string block = pattern(MiB);
    const SharedCounter opened;
    const SharedCounter down;
    const SharedCounter written;
    for (size_t i = 0; i < kWriters; ++i) {
        callers_.emplace_back([&] {
            const File file(at(std::to_string(i)), O_WRONLY | O_CREAT | (i % 4 == 0 ? O_SYNC : 0));
            ++*opened;
            while (*down == 0) std::this_thread::sleep_for(1ms);
            for (int blocks = 0; blocks < 64; ++blocks, ++*written) file.write(block);
            return 0;
        });
    }
    ASSERT_TRUE(eventually([&] { return *opened == kWriters; }));
    proxy_.take_down();
    *down = 1;
    for (size_t seen = SIZE_MAX; std::exchange(seen, *written) != *written;)
        std::this_thread::sleep_for(500ms);

    const auto running = [&] { return std::ranges::count_if(callers_, &Process::running); };
    ASSERT_EQ(running(), kWriters);
    for (const Process& writer : callers_) writer.signal(SIGKILL);
    EXPECT_TRUE(eventually([&] { return running() == 0; }, 15s)) << running() << " outlived SIGKILL";
    proxy_.heal();
    expect_usable();
}

}  // namespace
}  // namespace faults
