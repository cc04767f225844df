// RDMA devices that go, come back and change.

#include <sys/syscall.h>
#include <unistd.h>

#include <map>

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

    // Asks the kernel for the node of every page that the daemon has registered: reps, send contexts, pools.
    void expect_registered_memory_on(const std::string& device, int node) {
        std::vector<uintptr_t> pages;
        for (const auto& region : verbs_objects("mr")) {
            EXPECT_EQ(region.at("ifname"), device);
            const uintptr_t start = std::stoull(region.at("iova").get<std::string>(), nullptr, 16);
            const uintptr_t end = start + region.at("mrlen").get<uintptr_t>();
            for (uintptr_t page = start; page < end; page += 4096) pages.push_back(page);
        }
        ASSERT_GT(pages.size(), 256U);
        std::vector<int> nodes(pages.size());
        checked(syscall(SYS_move_pages, daemon().pid(), pages.size(), pages.data(), nullptr, nodes.data(), 0),
                "move_pages");
        std::map<int, size_t> found;
        for (const int each : nodes) ++found[each];
        EXPECT_EQ(found, (std::map<int, size_t>{{node, pages.size()}}));
        std::cout << found[node] << " of " << pages.size() << " registered pages are on node " << node
                  << '\n';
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
    ASSERT_TRUE(eventually([&] { return all_connected(); })) << status();
    start_load();
    for (const RdmaPath& path : paths) {
        EXPECT_EQ(connections_with("device", path.device()), 2U);
        expect_work_through(path);
    }
    for (const RdmaPath& path : paths) {
        path.unplug();
        expect_resumption("one of two paths failed");
        EXPECT_EQ(connections_with("state", "connected"), 2U);
        path.plug();
        ASSERT_TRUE(eventually([&] { return all_connected(); })) << status();
        expect_work_through(path);
    }
    finish_load();
    EXPECT_EQ(counter("state_recoveries"), 0U);
}

// The server's address stays on eth1 afterwards, which the other tests do not mind.
TEST_F(RdmaDevice, MoveToAnotherNumaNodeUnderLoad) {
    mount();
    start_load();
    ASSERT_TRUE(eventually([&] { return all_connected(); }));
    expect_registered_memory_on("rxe0", 0);
    move_to_nic(1, false);
    expect_resumption("the route moved to another device");
    ASSERT_TRUE(eventually([&] { return all_connected() && connections_with("device", "rxe0") == 0; }))
        << status();
    for (int i = 0; i < 3; ++i) load_->await_round();
    expect_registered_memory_on("rxe1", 1);
    finish_load();
}

}  // namespace
}  // namespace faults
