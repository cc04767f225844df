#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace bench {

using Dir = const std::string&;

// One row of the table. Each step gets the workload's directory, and throws on any fault.
struct Workload {
    std::string name;
    std::string title;
    std::string unit;     // what `run` counts
    std::string dataset;  // shared by the workloads that name it; empty: a fresh one for each run
    std::function<void(Dir)> prepare;  // on the server
    std::function<double(Dir)> run;    // on the mount, timed
    std::function<void(Dir)> check;    // on the server, after the unmount
    std::function<void(Dir)> warm;     // on the mount, before `run`
    std::function<void()> plan;        // in the process of `run`, before the clock starts
    std::string group = "main";
};

using Workloads = std::vector<Workload>;

// `count` times BENCH_SCALE.
[[nodiscard]] size_t scaled(size_t count);

void add_bulk(Workloads& all);
void add_small(Workloads& all);
void add_programs(Workloads& all);

// Reads the rows that `suite` wrote, and prints their "table", "daemon" table or "chart".
void report(const std::string& kind, const std::string& rows, const Workloads& all);

}  // namespace bench
