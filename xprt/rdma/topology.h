#pragma once

#include <filesystem>
#include <string>

#include "base/result.h"

namespace xprt::rdma {

struct Topology {
    std::string netdev;
    int numa_node = -1;
    bool software = false;
};

// Where a device's port sits. A software device has the NUMA node of the netdev under it.
[[nodiscard]] Topology locate(const std::string& device, unsigned port,
                              const std::filesystem::path& classes = "/sys/class");

[[nodiscard]] tl::unexpected<base::Error> no_device();

}  // namespace xprt::rdma
