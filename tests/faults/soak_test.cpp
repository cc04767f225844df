// Random faults under a Load, with the daemon's resources watched for growth. It runs under ./soak.

#include <map>
#include <random>
#include <thread>

#include "tests/faults/knfsd.h"

namespace faults {
namespace {

constexpr size_t kBuffersKiB = 32 * KiB;

class Soak : public KnfsdTest {
protected:
    using Usage = std::map<std::string, size_t>;

    Usage usage() {
        EXPECT_TRUE(grows_to(4));
        Usage now{{"rss_kib", daemon().status_field("VmRSS")},
                  {"descriptors", list("/proc/" + std::to_string(daemon().pid()) + "/fd").size()}};
        for (const char* kind : {"cm_id", "cq", "mr", "pd", "qp"}) now[kind] = verbs_objects(kind).size();
        return now;
    }

    // Returns its name once it has healed.
    std::string stage_fault(std::mt19937& random) {
        const std::string nic = std::to_string(nic_);
        const std::string pause = "; sleep 0." + std::to_string(random() % 10) + "; ";
        switch (random() % 4) {
            case 0:
                on_server("rdma link del rxe" + nic + pause + "rdma link add rxe" + nic +
                          " type rxe netdev eth" + nic);
                return "replug";
            case 1: move_to_nic(nic_ = 1 - nic_, true); return "move";
            case 2:
                on_server("rpc.nfsd 0" + pause + "nfsd_start");
                await_end_of_grace();
                return "restart";
            default:
                // knfsd shares the device, and can keep it for ever if it goes while connections are being
                // accepted.
                on_server("rpc.nfsd 0; rdma link del rxe" + nic + "; nfsd_start" + pause +
                          "rdma link add rxe" + nic + " type rxe netdev eth" + nic);
                await_end_of_grace();
                return "replug during a restart";
        }
    }

    int nic_ = 0;
};

TEST_F(Soak, RandomFaults) {
    ASSERT_TRUE(std::getenv("SOAK_FAULTS") && std::getenv("SOAK_SEED")) << "run tests/faults/soak";
    const size_t faults = std::stoul(std::getenv("SOAK_FAULTS"));
    std::mt19937 random(std::stoul(std::getenv("SOAK_SEED")));
    const RdmaPath spare;  // librdmacm never lets go of the last device
    mount("buffers=" + std::to_string(kBuffersKiB * KiB), kServer, 120s + 30s * faults);
    start_load();

    // Pools grow on demand, so the peaks of the first and the last quarter are compared.
    Usage early;
    Usage late;
    std::vector<Clock::duration> times;
    for (size_t i = 0; i < faults; ++i) {
        std::this_thread::sleep_for(1ms * (random() % 300));
        const std::string fault = stage_fault(random);
        times.push_back(expect_resumption("fault " + std::to_string(i + 1) + ", " + fault));
        const bool first_quarter = 4 * i < faults;
        if (!first_quarter && 4 * (i + 1) <= 3 * faults && i % 10 != 0) continue;
        const Usage now = usage();
        std::cout << "  " << nlohmann::json(now) << std::endl;
        for (const auto& [name, amount] : now) {
            size_t& peak = (first_quarter ? early : late)[name];
            if (first_quarter || 4 * (i + 1) > 3 * faults) peak = std::max(peak, amount);
        }
    }
    finish_load();

    std::ranges::sort(times);
    std::cout << faults << " faults, " << load_->rounds() << " rounds, "
              << (HasFailure() ? "FAILED" : "no mismatch") << "; resumed after " << times[faults / 2] / 1ms
              << " ms (median), " << times.back() / 1ms
              << " ms (worst)\npeak in the first quarter: " << nlohmann::json(early)
              << "\npeak in the last quarter:  " << nlohmann::json(late) << '\n';
    for (const auto& [name, amount] : late) {
        // The pool may take a few more regbufs, each of 1 MiB and one region.
        const size_t slack = name == "rss_kib" ? 8 * KiB : name == "mr" ? 8 : 0;
        EXPECT_LE(amount, early[name] + slack) << name;
    }
}

}  // namespace
}  // namespace faults
