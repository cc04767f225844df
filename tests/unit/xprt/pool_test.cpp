#include <rapidcheck.h>

#include <map>

#include "tests/unit/xprt/fixture.h"
#include "xprt/regbuf.h"

namespace xprt::test {
namespace {

constexpr size_t kLargest = 65536 + 8192;

class CountingDomain final : public Domain {
public:
    ~CountingDomain() override { deregister_all(); }
    base::Result<Registration> enroll(std::span<uint8_t> /*bytes*/, Access /*access*/) override {
        return Registration{{++enrolled}, token_};
    }
    [[nodiscard]] int numa_node() const override { return -1; }
    [[nodiscard]] long live() const { return token_.use_count() - 1; }

    uint32_t enrolled = 0;

private:
    std::shared_ptr<int> token_ = std::make_shared<int>();
};

class PoolTest : public testing::Test {
protected:
    base::Detached wait(size_t size, const void* owner = nullptr) {
        Buffer buffer = co_await pool.acquire(size, owner);
        served.push_back(std::move(buffer));
    }
    void settle() { loop.run(base::sleep(0s)); }

    base::Loop loop;
    Pool pool{{2 * kLargest, kLargest}};
    std::vector<Buffer> served;
};

TEST_F(PoolTest, RoundsSizesUpToAClass) {
    EXPECT_EQ(pool.footprint(1), 4096);
    EXPECT_EQ(pool.footprint(4096), 4096);
    EXPECT_EQ(pool.footprint(4097), 8192);
    EXPECT_EQ(pool.footprint(32768), 32768);
    EXPECT_EQ(pool.footprint(32769), kLargest);
    EXPECT_TRUE(loop.run(pool.acquire(kLargest + 1)).empty());
}

TEST_F(PoolTest, GrowsBySeparateRegbufsUpToItsCapacity) {
    EXPECT_EQ(pool.allocated(), 0);
    const Buffer first = pool.try_acquire(kLargest);
    const Buffer second = pool.try_acquire(kLargest);
    EXPECT_NE(first.regbuf(), second.regbuf());
    EXPECT_EQ(pool.allocated(), pool.capacity());
    EXPECT_TRUE(pool.try_acquire(1).empty());
}

TEST_F(PoolTest, ReusesTheLatestBufferOnceItsLastViewIsGone) {
    const Buffer kept = pool.try_acquire(100);
    Buffer earlier = pool.try_acquire(100);
    Buffer view = pool.try_acquire(100).slice(10, 10);
    const uint8_t* latest = view.data() - 10;
    earlier = {};
    EXPECT_EQ(pool.in_use(), 8192);
    view = {};
    EXPECT_EQ(pool.try_acquire(100).data(), latest);
}

TEST_F(PoolTest, AFreeRegbufChangesClassAndAFullPoolLendsLargerBuffers) {
    const Regbuf* regbuf = pool.try_acquire(1).regbuf();
    const Buffer whole = pool.try_acquire(kLargest);
    EXPECT_EQ(whole.regbuf(), regbuf);
    const Buffer half = pool.try_acquire(32768);
    EXPECT_EQ(pool.try_acquire(1).regbuf(), half.regbuf());
}

TEST_F(PoolTest, ServesWaitersInOrderWhateverTheirSize) {
    Buffer whole = pool.try_acquire(kLargest);
    Buffer small = pool.try_acquire(1);
    wait(kLargest);
    wait(1);
    wait(kLargest);
    EXPECT_TRUE(pool.try_acquire(1).empty());
    small = {};
    whole = {};
    settle();
    ASSERT_EQ(served.size(), 2);
    EXPECT_EQ(served[0].size(), kLargest);
    EXPECT_EQ(served[1].size(), 1);
    served.clear();
    settle();
    EXPECT_EQ(served.size(), 1);
}

TEST_F(PoolTest, KeepsAskingForReliefUntilItComes) {
    std::vector<Buffer> cache{pool.try_acquire(kLargest), pool.try_acquire(kLargest)};
    int asked = 0;
    pool.on_pressure([&] {
        if (++asked == 2) cache.pop_back();
    });
    EXPECT_FALSE(loop.run(pool.acquire(1)).empty());
    EXPECT_EQ(asked, 2);
}

TEST_F(PoolTest, CancelEndsOneOwnersWaitsAndAbortEndsAll) {
    const std::vector<Buffer> held{pool.try_acquire(kLargest), pool.try_acquire(1)};
    wait(kLargest, this);
    wait(1);
    wait(kLargest);
    pool.cancel(this);
    settle();
    ASSERT_EQ(served.size(), 2);
    EXPECT_TRUE(served[0].empty());
    EXPECT_FALSE(served[1].empty());
    pool.abort();
    wait(kLargest);
    settle();
    EXPECT_EQ(served.size(), 4);
}

TEST_F(PoolTest, RegistersOnceWithEachDomainAndShedsOnlyIdleRegistrations) {
    CountingDomain first;
    CountingDomain second;
    pool.attach(first);
    EXPECT_TRUE(pool.try_acquire(kLargest).regbuf()->keys(first));
    EXPECT_EQ(first.live(), 1);
    Regbuf& regbuf = *pool.try_acquire(1).regbuf();
    const Keys held = regbuf.keys(first).value();
    EXPECT_TRUE(regbuf.keys(second));
    EXPECT_EQ(first.enrolled, 1);
    EXPECT_TRUE(pool.has_busy_registration());
    EXPECT_TRUE(pool.shed_registration());
    EXPECT_FALSE(pool.shed_registration());
    EXPECT_EQ(first.live(), 1);
    EXPECT_EQ(second.live(), 0);
    pool.detach(first);
}

TEST(PoolShrinking, FreesWhatGoesUnusedAndKeepsWhatIsInDemand) {
    base::Loop loop(base::Loop::Timing::manual);
    CountingDomain domain;
    Pool pool({40 * kLargest, kLargest});
    const auto burst = [&](size_t count) {
        std::vector<Buffer> buffers(count);
        for (Buffer& buffer : buffers)
            EXPECT_TRUE((buffer = pool.try_acquire(kLargest)).regbuf()->keys(domain));
    };
    Buffer held = pool.try_acquire(1);
    burst(39);
    for (int second = 0; second < 20; ++second) {
        loop.run(base::sleep(1s));
        burst(3);
    }
    EXPECT_EQ(pool.allocated(), 4 * kLargest);
    EXPECT_EQ(domain.enrolled, 39);
    EXPECT_EQ(domain.live(), 3);

    // The device may still be reading what a Send has gathered.
    Keys keys = held.regbuf()->keys(domain).value();
    held = {};
    loop.run(base::sleep(20s));
    EXPECT_EQ(pool.allocated(), kLargest);
    keys.reset();
    loop.run(base::sleep(1s));
    EXPECT_EQ(pool.allocated(), 0);
    EXPECT_EQ(domain.live(), 0);
}

TEST(PoolModel, BuffersAreAlignedAndNeverOverlap) {
    const base::Loop loop;
    EXPECT_TRUE(rc::check([](const std::vector<uint32_t>& steps) {
        Pool pool({4 * kLargest, kLargest});
        std::map<uint8_t*, Buffer> live;
        for (const uint32_t step : steps) {
            if (step % 3 == 0 && !live.empty()) {
                live.erase(std::next(live.begin(), step / 3 % static_cast<int>(live.size())));
            } else if (Buffer buffer = pool.try_acquire(1 + (step % kLargest >> step % 5)); !buffer.empty()) {
                RC_ASSERT(reinterpret_cast<uintptr_t>(buffer.data()) % 4096 == 0U);
                RC_ASSERT(live.emplace(buffer.data(), buffer).second);
            }
            const uint8_t* end = nullptr;
            for (const auto& [start, buffer] : live) {
                const bool apart = start >= end;
                end = start + buffer.size();
                const bool inside = end <= buffer.regbuf()->bytes().data() + kLargest;
                RC_ASSERT(apart && inside);
            }
        }
        live.clear();
        RC_ASSERT(pool.in_use() == 0U);
    }));
}

}  // namespace
}  // namespace xprt::test
