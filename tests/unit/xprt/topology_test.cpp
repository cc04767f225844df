#include "xprt/rdma/topology.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace xprt::test {
namespace {

namespace fs = std::filesystem;

class Sysfs : public testing::Test {
protected:
    ~Sysfs() override { fs::remove_all(root); }

    void write(const fs::path& file, const std::string& line) {
        fs::create_directories((root / file).parent_path());
        std::ofstream(root / file) << line << '\n';
    }
    void link(const fs::path& from, const fs::path& to) {
        fs::create_directories(root / from);
        fs::create_directories(root / to);
        fs::create_directory_symlink(root / to, root / from / "device");
    }
    std::tuple<std::string, int, bool> locate(const std::string& device) {
        const rdma::Topology found = rdma::locate(device, 1, root);
        return {found.netdev, found.numa_node, found.software};
    }

    const fs::path root = fs::path(testing::TempDir()) / ("sysfs-" + std::to_string(getpid()));
};

TEST_F(Sysfs, APciDeviceStatesItsOwnNode) {
    link("infiniband/mlx5_0", "pci/nic");
    write("pci/nic/numa_node", "1");
    write("pci/nic/net/ib0/mtu", "2044");
    EXPECT_EQ(locate("mlx5_0"), std::tuple("ib0", 1, false));
    write("pci/nic/numa_node", "-1");
    write("infiniband/mlx5_0/ports/1/gid_attrs/ndevs/0", "eth2");
    EXPECT_EQ(locate("mlx5_0"), std::tuple("eth2", -1, false));
}

TEST_F(Sysfs, ASoftwareDeviceHasItsNetdevsNodeIfAny) {
    write("infiniband/rxe0/parent", "eth0");
    EXPECT_EQ(locate("rxe0"), std::tuple("eth0", -1, true));
    link("net/eth0", "pci/nic/virtio0");
    write("pci/nic/numa_node", "3");
    EXPECT_EQ(locate("rxe0"), std::tuple("eth0", 3, true));
}

}  // namespace
}  // namespace xprt::test
