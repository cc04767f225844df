#pragma once

#include <string>
#include <vector>

#include "base/result.h"

namespace xprt {

struct PortInfo {
    std::string device;
    unsigned port = 0;
    bool active = false;
    std::string state;       // such as "active" or "down"
    std::string link_layer;  // "InfiniBand" or "Ethernet"
    unsigned mtu = 0;        // the RDMA path MTU in force, in bytes
    unsigned max_mtu = 0;
    std::string netdev;  // empty if there is none
    int numa_node = -1;
    bool software = false;  // soft-RoCE or soft-iWARP
};

// Every port of every RDMA device. Fails with ENODEV if there is no device, and with the system's own
// error if none can be opened. Needs no loop, and leaves nothing open.
[[nodiscard]] base::Result<std::vector<PortInfo>> list_ports();

}  // namespace xprt
