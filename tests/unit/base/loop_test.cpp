#include "base/loop.h"

#include <gtest/gtest.h>

#include <thread>

#include "base/text.h"

namespace {

using namespace std::chrono_literals;

base::Task<int> one() {
    co_return 1;
}

base::Task<int> count_to(int limit) {
    int sum = 0;
    while (sum < limit) {
        const int step = co_await one();
        sum += step;
    }
    co_return sum;
}

TEST(Task, ImmediateResultsDoNotDeepenTheStack) {
    base::Loop loop;
    EXPECT_EQ(loop.run(count_to(1'000'000)), 1'000'000);
}

base::Detached note_when_woken(base::Condition* condition, std::vector<int>* order, int id) {
    co_await condition->wait();
    order->push_back(id);
}

TEST(Condition, WakesInOrderAndOnlyFromTheLoop) {
    base::Loop loop;
    base::Condition condition;
    std::vector<int> order;
    for (int id = 0; id < 3; ++id) note_when_woken(&condition, &order, id);
    condition.notify_one();
    EXPECT_TRUE(order.empty());
    loop.run(condition.wait_for(1ms));
    EXPECT_EQ(order, std::vector<int>{0});
    condition.notify_all();
    loop.run(base::sleep(1ms));
    EXPECT_EQ(order, (std::vector<int>{0, 1, 2}));
}

TEST(Timer, OnlyTheLatestStartFires) {
    base::Loop loop;
    int fired = 0;
    base::Timer restarted;
    base::Timer cancelled;
    restarted.start(0ms, [&] { fired += 1; });
    restarted.start(1ms, [&] { fired += 10; });
    cancelled.start(0ms, [&] { fired += 100; });
    cancelled.cancel();
    loop.run(base::sleep(20ms));
    EXPECT_EQ(fired, 10);
}

std::vector<std::pair<int, base::Time>> fire_on_a_manual_clock() {
    base::Loop loop(base::Loop::Timing::manual);
    std::vector<std::pair<int, base::Time>> fired;
    std::array<base::Timer, 4> timers;
    for (const int id : {2, 0, 3, 1}) {
        timers[id].start(id == 3 ? 1h : 2h, [&fired, id] { fired.emplace_back(id, base::now()); });
    }
    timers[0].cancel();
    loop.run(base::sleep(3h));
    return fired;
}

TEST(ManualClock, JumpsToEachTimerInTheSameWayEveryTime) {
    const auto fired = fire_on_a_manual_clock();
    ASSERT_EQ(fired.size(), 3);
    EXPECT_EQ((std::array{fired[0].first, fired[1].first, fired[2].first}), (std::array{3, 2, 1}));
    EXPECT_EQ(fired[1].second - fired[0].second, 1h);
    EXPECT_EQ(fire_on_a_manual_clock(), fired);
    EXPECT_LT(std::chrono::abs(base::now() - base::Clock::now()), 1min);
}

TEST(ManualClock, KeepsWorkersOnTheLoopsThread) {
    base::Loop loop(base::Loop::Timing::manual);
    base::Workers workers(1);
    std::thread::id where;
    const std::function<void()> work = [&] { where = std::this_thread::get_id(); };
    loop.run(workers.run(work));
    EXPECT_EQ(where, std::this_thread::get_id());
}

TEST(Workers, RunOnAnotherThread) {
    base::Loop loop;
    base::Workers workers(1);
    std::thread::id where = std::this_thread::get_id();
    const std::function<void()> work = [&] { where = std::this_thread::get_id(); };
    loop.run(workers.run(work));
    EXPECT_NE(where, std::this_thread::get_id());
}

TEST(Text, BytesStayOneLineOfText) {
    EXPECT_EQ(base::printable("a b\n\xff\\"), "a b\\x0a\\xff\\x5c");
}

}  // namespace
