#pragma once

#include "tests/sim/workload/process.h"

namespace sim {

// One kind of work, with the model that checks it. Each sets up a directory of its own on the disk.
class Scenario {
public:
    virtual ~Scenario() = default;
    // Many processes are in here at once.
    virtual base::Task<> step(Process& process) = 0;
    // After the last step.
    virtual void finish() {}
};

std::unique_ptr<Scenario> contents_scenario(World& world);
std::unique_ptr<Scenario> logs_scenario(World& world);
std::unique_ptr<Scenario> locks_scenario(World& world);
std::unique_ptr<Scenario> names_scenario(World& world);
std::unique_ptr<Scenario> replacement_scenario(World& world);
std::unique_ptr<Scenario> links_scenario(World& world);
std::unique_ptr<Scenario> permissions_scenario(World& world);
std::unique_ptr<Scenario> scratch_scenario(World& world);

// Runs by itself, on a network without faults.
base::Task<> check_contention(std::deque<Process>& processes);

}  // namespace sim
