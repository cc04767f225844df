// Many mounts of one knfsd, as an automounter makes of home directories. ./many runs this with hundreds.

#include <deque>
#include <fstream>
#include <map>

#include "tests/faults/knfsd.h"

namespace faults {
namespace {

class RdmaMany : public testing::Test {
protected:
    // A figure of the daemon's whole address space, in KiB.
    static size_t memory(Mount& mount, const std::string& name) {
        std::ifstream rollup("/proc/" + std::to_string(mount.daemon()->pid()) + "/smaps_rollup");
        std::string word;
        while (rollup >> word && word != name + ":") {
        }
        size_t kib = SIZE_MAX;
        rollup >> kib;
        return kib;
    }

    // The queue pairs that programs hold, as the kernel lists them.
    static size_t connections() {
        return occurrences(run({"rdma", "resource", "show", "qp"}), "comm rdma-fuse");
    }

    void expect_all_to_work(const std::string& name) {
        for (size_t i = 0; i < mounts_.size(); ++i) {
            const std::string data = pattern(20 * KiB, i);
            write_file(mounts_[i] / name, data);
            EXPECT_EQ(difference(read_file(folder_ / std::to_string(i) / name), data), "") << i;
        }
    }

    void expect_all_to_rest() {
        size_t largest = 0;
        EXPECT_TRUE(eventually(
            [&] {
                largest = 0;
                for (Mount& mount : mounts_) largest = std::max(largest, memory(mount, "Pss"));
                return largest < 8 * KiB && connections() == mounts_.size();
            },
            60s));
        Mount& last = mounts_.back();
        std::cout << mounts_.size() << " mounts hold " << connections() << " connections, and each at most "
                  << largest << " KiB (PSS). The last has PSS " << memory(last, "Pss") << ", RSS "
                  << memory(last, "Rss") << ", pinned " << last.daemon()->status_field("VmPin") << " KiB and "
                  << last.status("/slots") << " slots" << std::endl;
    }

    const Path folder_ = on_server("mkdir $EXPORT/many; printf %s $EXPORT/many");
    std::deque<Mount> mounts_;
};

TEST_F(RdmaMany, AllWorkAndEachRestsOnOneConnection) {
    const char* wanted = std::getenv("MANY_MOUNTS");
    for (size_t i = 0; i < (wanted != nullptr ? std::stoul(wanted) : 3); ++i) {
        make_directory(folder_ / std::to_string(i));
        mounts_.emplace_back(MountOptions{"192.0.2.1:/many/" + std::to_string(i)});
    }
    EXPECT_EQ(connections(), mounts_.size());
    expect_all_to_work("before");
    Mount& last = mounts_.back();
    const Path on_disk = folder_ / std::to_string(mounts_.size() - 1);
    EXPECT_EQ(last.status("/slots"), mounts_.front().status("/slots"));

    const std::string data = pattern(16 * MiB);
    write_file(on_disk / "read", data);
    EXPECT_EQ(difference(read_file(last / "read"), data), "");
    EXPECT_TRUE(eventually([&] {
        write_file(last / "written", data);
        return last.status("/connections/3/state") == "connected";
    }));
    EXPECT_EQ(difference(read_file(on_disk / "written"), data), "");
    expect_all_to_rest();
    EXPECT_EQ(mounts_.front().stats().counters.at("reconnects"), 0U);

    // Recalls find the connection that is left.
    write_file(on_disk / "read", "changed");
    EXPECT_EQ(last.stats().counters.at("delegations_recalled"), 1U);
    EXPECT_EQ(read_file(last / "read"), "changed");

    // They all come back at once, and then leave each other in peace.
    on_server("rpc.nfsd 0; nfsd_start");
    expect_all_to_rest();
    expect_all_to_work("after");
    for (Mount& mount : mounts_) mount.unmount();
}

}  // namespace
}  // namespace faults
