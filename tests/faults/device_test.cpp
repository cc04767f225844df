// RDMA devices that go, come back and change.

#include <array>
#include <csignal>

#include "tests/faults/knfsd.h"

namespace faults {
namespace {

class RdmaDevice : public KnfsdTest {
protected:
    [[nodiscard]] uint64_t calls_through(const RdmaPath& path) const {
        uint64_t calls = 0;
        const nlohmann::json all = status().at("connections");
        for (const auto& each : all) {
            if (each.at("device") == path.device()) calls += each.at("calls").get<uint64_t>();
        }
        return calls;
    }

    void expect_work_through(const RdmaPath& path) {
        const uint64_t before = calls_through(path);
        const std::string data = pattern(8 * MiB);
        // More than joining the session takes.
        EXPECT_TRUE(eventually([&] {
            write_file(at("bulk"), data);
            return calls_through(path) >= before + 4;
        })) << status();
    }

    // Asks the kernel where the pages of reps, send contexts and pools are. It does not give the addresses
    // of memory regions, so these are the mappings that have a NUMA policy, which must cover all regions.
    void expect_registered_memory_on(const std::string& device, int node) {
        // Stopped, the daemon neither grows nor shrinks between the two looks.
        daemon().signal(SIGSTOP);
        size_t registered = 0;
        for (const auto& region : verbs_objects("mr")) {
            EXPECT_EQ(region.at("ifname"), device);
            registered += region.at("mrlen").get<size_t>() / 4096;
        }
        const std::string maps =
            shell("grep -v ' default' /proc/" + std::to_string(daemon().pid()) + "/numa_maps");
        daemon().signal(SIGCONT);
        const auto pages_on = [&](int which) {
            const std::string key = " N" + std::to_string(which) + "=";
            size_t pages = 0;
            for (size_t at = 0; (at = maps.find(key, at)) != std::string::npos;) {
                pages += std::stoul(maps.substr(at += key.size(), 12));
            }
            return pages;
        };
        std::cout << registered << " pages registered; " << pages_on(0) << " on node 0, " << pages_on(1)
                  << " on node 1\n";
        EXPECT_GT(registered, 256U);
        EXPECT_GE(pages_on(node), registered) << maps;
        EXPECT_EQ(connections_with("numa_node", node), status().at("connections").size());
    }
};

TEST_F(RdmaDevice, ReplugUnderLoad) {
    const RdmaPath path;
    mount("hard", path.address());
    start_load();
    for (int i = 0; i < 2; ++i) {
        path.unplug();
        EXPECT_EQ(mount_->status("/state"), "unreachable");
        path.plug();
        expect_resumption("the device was plugged in again");
    }
    finish_load();
    EXPECT_GE(status().at("connections").at(0).at("reconnects"), 1);
}

TEST_F(RdmaDevice, IdleMountLetsGoOfARemovedDevice) {
    const RdmaPath path;
    mount("hard", path.address());
    write_file(at("before"), pattern(2 * MiB));
    path.unplug();
    for (const char* kind : {"qp", "cq", "mr", "pd"}) EXPECT_EQ(verbs_objects(kind).size(), 0U) << kind;
    path.plug();
    write_file(at("after"), "after");
    EXPECT_EQ(read_file(folder_ / "after"), "after");
}

TEST_F(RdmaDevice, WorkLeavesAFailedPathAndReturns) {
    const std::array<RdmaPath, 2> paths;
    const std::string both = paths[0].address() + "~" + paths[1].address();
    mount("nconnect=4,remoteports=" + both + ",localports=" + both, paths[0].address());
    start_load();
    ASSERT_TRUE(grows_to(4)) << status();
    for (const RdmaPath& path : paths) {
        EXPECT_EQ(connections_with("device", path.device()), 2U);
        expect_work_through(path);
    }
    for (const RdmaPath& path : paths) {
        path.unplug();
        expect_resumption("one of two paths failed");
        EXPECT_TRUE(grows_to(2)) << status();
        path.plug();
        ASSERT_TRUE(grows_to(4)) << status();
        expect_work_through(path);
    }
    finish_load();
    EXPECT_EQ(counter("state_recoveries"), 0U);
}

TEST_F(RdmaDevice, IdleMountWithOneConnectionFailsOverToAnotherPath) {
    const std::array<RdmaPath, 2> paths;
    const std::string both = paths[0].address() + "~" + paths[1].address();
    mount("remoteports=" + both + ",localports=" + both, paths[0].address());
    const File locked(at("locked"), O_RDWR | O_CREAT | O_DIRECT);
    set_lock(locked, F_WRLCK);
    ASSERT_TRUE(eventually([&] { return connections_with("state", "idle") == 3; })) << status();
    paths[0].unplug();
    locked.write("through the other", 0);
    EXPECT_EQ(read_file(folder_ / "locked"), "through the other");
    EXPECT_TRUE(locked_on_server("locked"));
    EXPECT_EQ(counter("state_recoveries"), 0U);
}

// The server's address stays on the second NIC afterwards, which the other tests do not mind.
TEST_F(RdmaDevice, MoveToAnotherNumaNodeUnderLoad) {
    // The kernel names the NICs in the order in which it finds them.
    const std::string nodes = shell("cat /sys/class/net/eth[01]/device/../numa_node");
    ASSERT_TRUE(nodes == "0\n1\n" || nodes == "1\n0\n") << nodes;
    const int first = nodes[0] == '0' ? 0 : 1;
    const std::string old_device = "rxe" + std::to_string(first);
    if (first != 0) move_to_nic(first, true);

    mount();
    start_load();
    ASSERT_TRUE(grows_to(4));
    expect_registered_memory_on(old_device, 0);
    move_to_nic(1 - first, false);
    expect_resumption("the route moved to another device");
    ASSERT_TRUE(eventually([&] { return grows_to(4) && connections_with("device", old_device) == 0; }))
        << status();
    for (int i = 0; i < 3; ++i) load_->await_round();
    expect_registered_memory_on("rxe" + std::to_string(1 - first), 1);
    finish_load();
}

}  // namespace
}  // namespace faults
