#include "tests/mounted/race.h"

#include <algorithm>

namespace mounted {
namespace {

struct Course {
    std::atomic<size_t> ready;
    std::atomic<size_t> far_enough;
    std::atomic<bool> over;
};

void run_racer(const Racer& racer, size_t least_rounds, size_t racers, Course& course) {
    become(racer.user);
    ++course.ready;
    while (course.ready < racers && !course.over) usleep(1000);
    size_t round = 0;
    const auto step = checking([&] { racer.step(round); });
    try {
        while (!course.over && step() == 0) {
            if (++round == least_rounds) ++course.far_enough;
        }
    } catch (const std::exception& error) {
        ADD_FAILURE() << error.what();
    }
    course.over = true;
    std::printf("in round %zu\n", round);
}

}  // namespace

void race(RaceLength length, const std::vector<Racer>& racers) {
    const Shared<Course> course;
    std::list<Process> processes;
    for (const Racer& racer : racers) {
        processes.emplace_back(checking([&] { run_racer(racer, length.rounds, racers.size(), *course); }));
    }
    const auto one_ended = [&] { return !std::ranges::all_of(processes, &Process::running); };
    EXPECT_TRUE(eventually([&] { return course->ready == racers.size() || one_ended(); }));
    if (!eventually(one_ended, length.time)) {
        EXPECT_TRUE(eventually([&] { return course->far_enough == racers.size() || one_ended(); }))
            << "a racer is stuck";
    }
    course->over = true;
    auto racer = racers.begin();
    for (Process& process : processes) {
        EXPECT_EQ(process.wait(), 0) << racer->name << ":\n" << process.output();
        ++racer;
    }
}

std::string outcome_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const std::system_error& error) {
        return strerrorname_np(error.code().value());
    }
    return "0";
}

}  // namespace mounted
