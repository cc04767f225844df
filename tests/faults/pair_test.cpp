// Faults that need real packets, or a server with a machine of its own. They run under ./pair.

#include <deque>
#include <thread>

#include "tests/faults/knfsd.h"

namespace faults {
namespace {

class Pair : public KnfsdTest {
protected:
    // A packet sent while a qdisc is added or deleted ruins its queue pair, and soft-RoCE never replaces the
    // one that makes connections. So netem goes in while all is quiet, and stays.
    static void SetUpTestSuite() { set_loss(0); }

    static std::string loss(int percent) {
        return "tc qdisc replace dev eth0 root handle 1: netem limit 100000 loss " + std::to_string(percent) +
               "%";
    }
    static void set_loss(int percent) {
        on_server(loss(percent));
        shell(loss(percent));
    }
};

// The shorter one ends while the queue pairs still retry, and the longer one after they have given up.
TEST_F(Pair, BlackHoleUnderLoad) {
    mount();
    start_load();
    for (const std::chrono::seconds length : {1s, 12s}) {
        set_loss(100);
        std::this_thread::sleep_for(length / 2.0);
        const size_t rounds = load_->rounds();
        std::this_thread::sleep_for(length / 2.0);
        EXPECT_LE(load_->rounds(), rounds + 1);
        EXPECT_FALSE(status().at("connections").empty());
        set_loss(0);
        expect_resumption("a black hole of " + std::to_string(length.count()) + " s");
    }
    finish_load();
}

// The server's NIC acknowledges every packet, so only a time-out can tell.
TEST_F(Pair, FrozenServerIsNoticedWithEveryCreditInUse) {
    constexpr size_t kCredits = 4;
    const std::string credits = " >/proc/sys/sunrpc/svc_rdma/max_requests";
    on_server("echo " + std::to_string(kCredits) + credits + "; rpc.nfsd 0; nfsd_start");
    mount("nconnect=1,timeo=10");
    // Each in a folder of its own, since the kernel lets one mkdir into a folder at a time.
    for (size_t i = 0; i < 3 * kCredits; ++i) make_directory(at(std::to_string(i)));

    on_server("fsfreeze -f /srv/disk");
    std::deque<Process> waiters;
    for (size_t i = 0; i < 3 * kCredits; ++i) {
        waiters.emplace_back([&] {
            make_directory(at(std::to_string(i)) / "made");
            return 0;
        });
    }
    EXPECT_TRUE(eventually([&] { return counter("credit_waits") > 0; }));
    EXPECT_TRUE(eventually([&] { return counter("reconnects") > 0; }));
    on_server("fsfreeze -u /srv/disk; echo 64" + credits);
    for (Process& waiter : waiters) EXPECT_EQ(waiter.wait(), 0) << waiter.output();
    EXPECT_EQ(occurrences(on_server("find " + folder_.string()), "/made"), waiters.size());
}

TEST_F(Pair, PowerCutLosesUncommittedDataWhichIsSentAgain) {
    constexpr size_t kSize = 6 * MiB;
    mount("hard", kServer, 300s);
    start_load();
    const std::string victim = (folder_ / "victim").string();
    const SharedCounter stage;
    Process writer([&] {
        File file(at("victim"), O_WRONLY | O_CREAT);
        *stage = 1;
        while (*stage < 2) std::this_thread::sleep_for(10ms);
        file.write(pattern(kSize));
        while (*stage < 3) std::this_thread::sleep_for(10ms);
        file.close();
        return 0;
    });
    ASSERT_TRUE(eventually([&] { return *stage == 1; })) << writer.output();

    // The server's disk all but stops, so no COMMIT can finish, whenever the client sends it.
    on_server(R"(mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup; echo +io >cgroup.subtree_control
                 mkdir slow; echo "$(</sys/block/vda/dev) wbps=1024" >slow/io.max
                 for task in /proc/[0-9]*; do
                     if read -r name <$task/comm && [[ $name == nfsd ]]; then echo ${task#/proc/} >slow/cgroup.procs; fi
                 done)");
    *stage = 2;
    EXPECT_TRUE(eventually([&] { return std::stoul(on_server("stat -c %s " + victim)) == kSize; }));
    EXPECT_EQ(counter("bytes_resent"), 0U);
    // A dead machine's cable drops packets. QEMU would hold them, and with them their queue pairs.
    shell(loss(100));
    write_file("/out/power-cut", "");
    ASSERT_TRUE(eventually([] { return !std::filesystem::exists("/out/power-cut"); }));
    ASSERT_TRUE(eventually([] { return std::filesystem::exists("/out/server-up"); }, 180s));
    shell(loss(0));
    await_end_of_grace();
    expect_resumption("the server's machine booted again, and its grace period ended");
    *stage = 3;
    EXPECT_EQ(writer.wait(), 0) << writer.output();

    const TempDir expected;
    write_file(expected.path() / "victim", pattern(kSize));
    const std::string sum = shell("cksum <" + (expected.path() / "victim").string());
    const std::string survived =
        on_server("cksum </run/export-at-boot/" + folder_.filename().string() + "/victim");
    EXPECT_NE(survived, sum) << "the power cut lost nothing";
    EXPECT_EQ(on_server("cksum <" + victim), sum);
    EXPECT_GE(counter("bytes_resent"), MiB);
    std::cout << "of " << kSize << " bytes, the disk kept" << survived.substr(survived.find(' '))
              << counter("bytes_resent") << " bytes were sent again\n";
    finish_load();
}

}  // namespace
}  // namespace faults
