#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "nfs/state/held_state.h"

namespace nfs {
namespace {

TEST(LockRanges, AgreeWithAByteByByteModel) {
    constexpr uint64_t kBytes = 24;  // the last one stands for all that follow
    std::mt19937 random(1);
    LockRanges ranges;
    std::array<LockType, kBytes> model{};
    for (int step = 0; step < 20000; ++step) {
        const uint64_t first = random() % kBytes;
        const uint64_t last = first + random() % (kBytes - first);
        const LockRange range{static_cast<LockType>(random() % 3), first,
                              last == kBytes - 1 ? kToEndOfFile : last};
        const auto span = std::span(model).subspan(first, last - first + 1);
        ASSERT_EQ(ranges.overlaps(range), std::ranges::count(span, LockType::none) < std::ssize(span));
        ranges.set(range);
        std::ranges::fill(span, range.type);

        std::array<LockType, kBytes> listed{};
        for (const LockRange& held : ranges.list()) {
            ASSERT_TRUE(held.first == 0 || listed[held.first - 1] != held.type) << "not merged";
            for (uint64_t at = held.first; at <= std::min(held.last, kBytes - 1); ++at)
                listed[at] = held.type;
        }
        ASSERT_EQ(listed, model) << "step " << step;
    }
}

TEST(SlotTable, KeepsToTheServersLimitsAndLeavesRoomForSmallCalls) {
    SlotTable slots(8);
    uint32_t taken = 0;
    while (slots.available(SlotTable::Use::fetching)) EXPECT_EQ(slots.acquire(), taken++);
    EXPECT_EQ(taken, 5U);
    while (slots.available(SlotTable::Use::sending)) EXPECT_EQ(slots.acquire(), taken++);
    EXPECT_EQ(taken, 6U);
    while (slots.available(SlotTable::Use::small)) EXPECT_EQ(slots.acquire(), taken++);
    EXPECT_EQ(taken, 8U);

    slots.set_limits(7, 3);
    slots.release(5);
    EXPECT_FALSE(slots.available(SlotTable::Use::small));
    slots.release(2);
    EXPECT_TRUE(slots.available(SlotTable::Use::small));
    EXPECT_EQ(slots.acquire(), 2U);
    EXPECT_EQ(SlotTable(UINT32_MAX).size(), SlotTable::kMaxSlots);
}

TEST(Groups, ThoseThatMatterAreAmongTheSixteenSent) {
    xprt::AuthSys auth{1, 1, std::vector<uint32_t>(40)};
    std::iota(auth.groups.begin(), auth.groups.end(), 100);
    const std::array<uint32_t, 2> wanted{139, 7};
    Identity fitted(auth);
    fitted.prefer_groups(wanted);
    EXPECT_EQ(fitted.auth().groups.front(), 139U);
    EXPECT_TRUE(std::ranges::is_permutation(fitted.auth().groups, auth.groups));  // 7 was not made up
}

}  // namespace
}  // namespace nfs
