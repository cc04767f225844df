// When connections are made and ended, and to which address.

#include <sys/mount.h>

#include <csignal>
#include <thread>

#include "tests/faults/proxied.h"

namespace faults {
namespace {

class TcpLinks : public ProxiedTest {
protected:
    void TearDown() override {
        ganesha().signal(SIGCONT);
        shell("ip link set lo up");
        ProxiedTest::TearDown();
    }

    // The proxy reads whatever it is sent, and so never closes a window.
    void mount_directly() {
        attach(source(), own_.path(), "proto=tcp,nconnect=1,port=" + std::to_string(ganesha().port()));
    }

    [[nodiscard]] size_t sockets() const {
        return occurrences(shell("ss -Htn state established dport " + std::to_string(proxy_.port())), "\n");
    }
};

TEST_F(TcpLinks, ConnectionsAndBuffersFollowTheLoad) {
    mount("nconnect=3");
    write_file(at("small"), "small");
    EXPECT_EQ(sockets(), 1U);
    const size_t logged = daemon().output().size();
    ASSERT_TRUE(grows_to(3)) << status();
    EXPECT_EQ(sockets(), 3U);
    EXPECT_GT(status().at("buffer_allocated"), 2 * MiB);

    EXPECT_TRUE(eventually([&] { return sockets() == 1 && status().at("buffer_allocated") < 2 * MiB; }))
        << status();
    EXPECT_EQ(connections_with("state", "idle"), 2U);

    ASSERT_TRUE(grows_to(3)) << status();
    EXPECT_EQ(difference(read_file(folder_ / "bulk"), pattern(8 * MiB)), "");
    EXPECT_EQ(counter("reconnects"), 0U);
    EXPECT_EQ(occurrences(daemon().output().substr(logged), "\n"), 2U) << daemon().output();
}

TEST_F(TcpLinks, AClosedWindowKeepsTheConnection) {
    mount_directly();
    const std::string data = pattern(16 * MiB);
    const SharedCounter stage;
    Process writer([&] {
        File file(at("file"), O_WRONLY | O_CREAT);
        *stage = 1;
        while (*stage != 2) std::this_thread::sleep_for(1ms);
        file.write(data);
        file.close();
        return 0;
    });
    ASSERT_TRUE(eventually([&] { return *stage == 1; }));
    ganesha().signal(SIGSTOP);
    *stage = 2;
    ASSERT_TRUE(eventually([&] { return occurrences(shell("ss -Htno"), "persist") > 0; }));
    std::this_thread::sleep_for(8s);
    ganesha().signal(SIGCONT);
    EXPECT_EQ(writer.wait(), 0) << writer.output();
    EXPECT_EQ(counter("reconnects"), 0U);
    EXPECT_EQ(difference(read_file(folder_ / "file"), data), "");
}

// The call itself would time out only after a minute.
TEST_F(TcpLinks, ADeadPathIsNoticedWithDataToSend) {
    mount_directly();
    shell("ip link set lo down");
    Process maker([&] {
        make_directory(at("made"));
        return 0;
    });
    EXPECT_TRUE(eventually([&] { return mount_->status("/state") == "unreachable"; }, 20s));
    shell("ip link set lo up");
    EXPECT_EQ(maker.wait(), 0) << maker.output();
    EXPECT_EQ(list(folder_), std::vector<std::string>{"made"});
}

// The name "cluster" gives one address at a time. 127.0.0.2 is another server, with the same folder.
class TcpRotatingName : public ProxiedTest {
protected:
    void SetUp() override {
        write_file(hosts_.path() / "hosts", "127.0.0.1 cluster\n");
        checked(::mount((hosts_.path() / "hosts").c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr), "mount");
        make_directory(other_.folder() / own_.path().filename());
        attach("cluster:/export/" + own_.path().filename().string(), own_.path(), transport());
        write_file("/etc/hosts", "127.0.0.2 cluster\n");
    }
    void TearDown() override {
        ProxiedTest::TearDown();
        umount2("/etc/hosts", MNT_DETACH);
    }

    const TempDir hosts_;
    const Ganesha other_;
    Proxy stranger_{other_.port(), "127.0.0.2", proxy_.port()};
};

TEST_F(TcpRotatingName, LocksOutliveAnOutage) {
    start_load();
    EXPECT_TRUE(grows_to(4)) << status();
    proxy_.take_down();
    EXPECT_TRUE(eventually([&] { return connections_with("state", "refused") > 0; })) << status();
    proxy_.heal();
    expect_resumption("the server was down while its name gave another node");
    finish_load();
    EXPECT_EQ(counter("state_recoveries"), 0U);
}

TEST_F(TcpRotatingName, AServerThatStaysAwayIsTakenToHaveMoved) {
    proxy_.take_down();
    EXPECT_TRUE(eventually([&] { return counter("state_recoveries") == 1 && settled(); })) << status();
    EXPECT_EQ(mount_->status("/connections/0/remote"), "127.0.0.2:" + std::to_string(proxy_.port()));
    EXPECT_EQ(occurrences(daemon().output(), "cluster has moved to 127.0.0.2"), 1U);
}

TEST_F(TcpRotatingName, NoOutageIsLongEnoughToGiveLocksUpForAnotherServer) {
    // Both servers run on this machine, and so give the same name as their owner.
    stranger_.set_hook([](Message& message) {
        constexpr uint32_t kExchangeIdOperation = 42;
        const size_t at = message.first_operation();
        if (message.is_reply && message.word(at) == kExchangeIdOperation)
            message.set_word(at + 40, 0x78787878);
    });
    start_load();
    proxy_.take_down();
    std::this_thread::sleep_for(13s);
    proxy_.heal();
    expect_resumption("the server was down for long while its name gave another node");
    finish_load();
    EXPECT_EQ(counter("state_recoveries"), 0U);
}

}  // namespace
}  // namespace faults
