#pragma once

#include <vector>

#include "tests/faults/fixture.h"

namespace faults {

// A soft-RoCE device on a dummy network device of its own. knfsd listens on every address, so this is
// another path to it.
class RdmaPath {
public:
    RdmaPath();
    // Returns only when every user has let go of the device.
    void unplug() const;
    void plug() const;

    [[nodiscard]] const std::string& address() const { return address_; }
    [[nodiscard]] const std::string& device() const { return device_; }

private:
    std::string netdev_, device_, address_;
};

// A mount of a new folder of the lab's knfsd, over RDMA.
class KnfsdTest : public FaultTest {
protected:
    static constexpr const char* kServer = "192.0.2.1";

    void mount(const std::string& options = "hard", const std::string& address = kServer,
               std::chrono::seconds limit = 150s);
    static void restart_knfsd();
    static void await_end_of_grace();
    // Moves the server's address between eth0 and eth1, which are on two NUMA nodes, and its RDMA
    // device with it. The old device is removed if `unplug`, and otherwise left without a link.
    static void move_to_nic(int to, bool unplug);
    // The daemon's objects of a kind that rdma-resource(8) knows, such as "qp".
    [[nodiscard]] std::vector<nlohmann::json> verbs_objects(const std::string& kind);
};

}  // namespace faults
