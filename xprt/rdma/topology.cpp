#include "xprt/rdma/topology.h"

#include <fmt/core.h>

#include <fstream>

#include "xprt/devices.h"
#include "xprt/rdma/verbs.h"

namespace xprt::rdma {

namespace fs = std::filesystem;

namespace {

// The node is stated by the nearest PCI ancestor, which for virtio is not the device itself.
int numa_node_of(const fs::path& device) {
    std::error_code error;
    for (fs::path at = fs::canonical(device, error); at.has_relative_path(); at = at.parent_path()) {
        int node = -1;
        if (std::ifstream(at / "numa_node") >> node) return node;
    }
    return -1;
}

}  // namespace

Topology locate(const std::string& device, unsigned port, const fs::path& classes) {
    const fs::path home = classes / "infiniband" / device;
    std::error_code error;
    Topology found;
    found.software = !fs::exists(home / "device", error);
    // rxe names its netdev, RoCE has it in the GID table, and IPoIB hangs off the PCI device.
    std::ifstream(home / "parent") >> found.netdev;
    if (found.netdev.empty()) {
        std::ifstream(home / "ports" / std::to_string(port) / "gid_attrs/ndevs/0") >> found.netdev;
    }
    if (const fs::directory_iterator netdevs(home / "device/net", error);
        found.netdev.empty() && netdevs != fs::directory_iterator()) {
        found.netdev = netdevs->path().filename();
    }
    found.numa_node = numa_node_of((found.software ? classes / "net" / found.netdev : home) / "device");
    return found;
}

tl::unexpected<base::Error> no_device() {
    return base::fail(ENODEV,
                      "no RDMA device found; load its driver and rdma_ucm and check 'rdma link', or mount "
                      "with proto=tcp");
}

}  // namespace xprt::rdma

namespace xprt {

base::Result<std::vector<PortInfo>> list_ports() {
    const rdma::DeviceList list;
    std::vector<PortInfo> ports;
    tl::unexpected<base::Error> failure = rdma::no_device();
    for (ibv_device* device : list.devices()) {
        const std::string name = ibv_get_device_name(device);
        const rdma::Owned<ibv_context, ibv_close_device> context(ibv_open_device(device));
        ibv_device_attr attributes{};
        if (!context || ibv_query_device(context.get(), &attributes) != 0) {
            failure = rdma::verb_failure("open RDMA device " + name);
            continue;
        }
        for (unsigned number = 1; number <= attributes.phys_port_cnt; ++number) {
            ibv_port_attr port{};
            if (ibv_query_port(context.get(), number, &port) != 0) continue;
            const rdma::Topology where = rdma::locate(name, number);
            ports.push_back(
                {.device = name,
                 .port = number,
                 .active = port.state == IBV_PORT_ACTIVE,
                 .state = ibv_port_state_str(port.state),
                 .link_layer = port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand",
                 .mtu = 128U << port.active_mtu,
                 .max_mtu = 128U << port.max_mtu,
                 .netdev = where.netdev,
                 .numa_node = where.numa_node,
                 .software = where.software});
        }
    }
    if (ports.empty()) return failure;
    return ports;
}

}  // namespace xprt
