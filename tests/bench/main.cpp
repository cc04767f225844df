// The benchmark's workloads, one step for each invocation. `suite` drives it.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>

#include "tests/bench/workload.h"

namespace bench {

size_t scaled(size_t count) {
    static const double scale = std::getenv("BENCH_SCALE") ? std::stod(std::getenv("BENCH_SCALE")) : 1;
    return std::max<size_t>(1, static_cast<size_t>(static_cast<double>(count) * scale));
}

namespace {

void step(const std::string& verb, const Workload& work, const std::string& root) {
    const bool fresh = work.dataset.empty();
    const std::string dir = root + "/" + (fresh ? "scratch" : work.dataset);
    if (verb == "prepare") {
        if (fresh) std::filesystem::remove_all(dir);
        if (std::filesystem::create_directory(dir) && work.prepare) work.prepare(dir);
    } else if (verb == "check") {
        if (work.check) work.check(dir);
    } else if (verb == "warm" || verb == "run") {
        if (work.plan) work.plan();
        if (verb == "warm") return work.warm(dir);
        const auto start = std::chrono::steady_clock::now();
        const double done = work.run(dir);
        const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
        fmt::print("{} {:.6f}\n", done, seconds.count());
    } else {
        throw std::runtime_error("no such step: " + verb);
    }
}

void dispatch(const std::vector<std::string>& args) {
    Workloads all;
    add_bulk(all);
    add_small(all);
    add_programs(all);
    if (args.size() == 1 && args[0] == "list") {
        for (const Workload& work : all) {
            fmt::print("{:20} {:9} {:6} {:5} {}\n", work.name, work.group,
                       work.dataset.empty() ? "writes" : "reads", work.warm ? "warm" : "cold", work.title);
        }
        return;
    }
    if (args.size() != 3) {
        throw std::runtime_error(
            "usage: workload list | prepare|warm|run|check NAME DIR | report table|daemon|chart ROWS");
    }
    if (args[0] == "report") return report(args[1], args[2], all);
    const auto work = std::ranges::find(all, args[1], &Workload::name);
    if (work == all.end()) throw std::runtime_error("no such workload: " + args[1]);
    step(args[0], *work, args[2]);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
    bench::dispatch({argv + 1, argv + argc});
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "workload: %s\n", error.what());
    return 1;
}
