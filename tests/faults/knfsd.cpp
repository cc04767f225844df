#include "tests/faults/knfsd.h"

namespace faults {

RdmaPath::RdmaPath() {
    static int count = 0;
    const std::string number = std::to_string(++count);
    netdev_ = "path" + number;
    device_ = "rxe_path" + number;
    address_ = "198.51.100." + number;
    shell("ip link add " + netdev_ + " mtu 9000 up type dummy; ip addr add " + address_ + "/32 dev " +
          netdev_);
    plug();
}

void RdmaPath::unplug() const {
    // The command cannot be killed while it waits, so it is left behind if it never returns.
    const TempDir signals;
    const Path done = signals.path() / "done";
    shell("(rdma link del " + device_ + " && : >" + done.string() + ") &");
    if (!eventually([&] { return std::filesystem::exists(done); }, 15s)) {
        throw std::runtime_error("rdma link del " + device_ + " does not return");
    }
}

void RdmaPath::plug() const {
    run({"rdma", "link", "add", device_, "type", "rxe", "netdev", netdev_});
}

void KnfsdTest::mount(const std::string& options, const std::string& address, std::chrono::seconds limit) {
    const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
    const Path folder = on_server("mkdir $EXPORT/" + name + "; printf %s $EXPORT/" + name);
    attach(address + ":/" + name, folder, options, limit);
}

void KnfsdTest::restart_knfsd() {
    on_server("rpc.nfsd 0; nfsd_start");
}

void KnfsdTest::await_end_of_grace() {
    on_server("until read -r ended </proc/fs/nfsd/v4_end_grace && [[ $ended == Y ]]; do sleep 0.05; done");
}

void KnfsdTest::move_to_nic(int to, bool unplug) {
    on_server("to=" + std::to_string(to) + " from=" + std::to_string(1 - to) +
              "; ip addr flush dev eth$from; " +
              (unplug ? "rdma link del rxe$from" : "ip link set eth$from down") +
              "; rxe_up rxe$to eth$to; cd /sys/class/infiniband/rxe$to/ports/1\n"
              "until grep -q ACTIVE state && grep -qs ffff:c000:0201 gids/?; do sleep 0.05; done");
}

std::vector<nlohmann::json> KnfsdTest::verbs_objects(const std::string& kind) {
    std::vector<nlohmann::json> own;
    for (const auto& object : nlohmann::json::parse(run({"rdma", "-j", "resource", "show", kind}))) {
        // Some versions of iproute2 put each device's objects in an array of their own.
        for (const auto& each : object.is_array() ? object : nlohmann::json::array({object})) {
            if (each.is_object() && each.value("pid", 0) == daemon().pid()) own.push_back(each);
        }
    }
    return own;
}

}  // namespace faults
