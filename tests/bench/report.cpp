// Medians of the measured rows, as Markdown tables and an SVG chart.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>

#include "tests/bench/workload.h"

namespace bench {
namespace {

// One timed run. Times are in seconds; what could not be measured is negative.
struct Row {
    double done, seconds, calls, machine_cpu, daemon_user, daemon_system, loop_cpu;
};

struct Results {
    std::vector<std::string> mounts;  // in order of appearance
    std::map<std::string, bool> is_baseline;
    std::map<std::string, std::map<std::string, std::vector<Row>>> rows;  // by workload, then mount

    // Negative if there is no such run.
    [[nodiscard]] double median(const Workload& work, const std::string& mount,
                                double (*of)(const Row&)) const {
        const auto runs = rows.at(work.name).find(mount);
        if (runs == rows.at(work.name).end()) return -1;
        std::vector<double> values;
        for (const Row& row : runs->second) values.push_back(of(row));
        std::ranges::sort(values);
        return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
    }

    [[nodiscard]] double rate(const Workload& work, const std::string& mount) const {
        return median(work, mount, [](const Row& row) { return row.done / row.seconds; });
    }

    // To the fastest baseline.
    [[nodiscard]] double ratio(const Workload& work, const std::string& mount) const {
        double best = 0;
        for (const std::string& other : mounts) {
            if (is_baseline.at(other)) best = std::max(best, rate(work, other));
        }
        return best > 0 ? rate(work, mount) / best : -1;
    }
};

Results load(const std::string& path) {
    std::ifstream in(path);
    Results results;
    std::string work;
    std::string mount;
    bool baseline = false;
    for (Row row{}; in >> work >> mount >> baseline >> row.done >> row.seconds >> row.calls >>
                    row.machine_cpu >> row.daemon_user >> row.daemon_system >> row.loop_cpu;) {
        if (results.is_baseline.emplace(mount, baseline).second) results.mounts.push_back(mount);
        results.rows[work][mount].push_back(row);
    }
    if (!in.eof() || results.rows.empty()) throw std::runtime_error("no results in " + path);
    return results;
}

std::string figure(double value, const char* suffix = "") {
    if (!(value >= 0)) return "-";
    return fmt::format("{:.{}f}{}", value, value < 10 ? 2 : value < 100 ? 1 : 0, suffix);
}

std::string label(const Workload& work) {
    return fmt::format("{}, {} per s", work.title,
                       work.unit == "entry" ? "entries"
                       : work.unit == "MiB" ? "MiB"
                                            : work.unit + "s");
}

void print_line(const std::vector<std::string>& cells) {
    fmt::print("| {} |\n", fmt::join(cells, " | "));
}

void print_heading(const std::vector<std::string>& cells) {
    print_line(cells);
    std::vector<std::string> rule(cells.size(), "---:");
    rule[0] = "---";
    print_line(rule);
}

void print_table(const Results& results, const Workloads& works) {
    std::vector<std::string> heading{"Work"};
    heading.insert(heading.end(), results.mounts.begin(), results.mounts.end());
    heading.insert(heading.end(), {"Ratio", "Server calls for each", "CPU µs for each"});
    print_heading(heading);
    for (const Workload& work : works) {
        std::vector<std::string> cells{label(work)};
        std::vector<std::string> ratios;
        std::vector<std::string> calls;
        std::vector<std::string> cpu;
        for (const std::string& mount : results.mounts) {
            cells.push_back(figure(results.rate(work, mount)));
            if (!results.is_baseline.at(mount)) ratios.push_back(figure(results.ratio(work, mount), "x"));
            calls.push_back(
                figure(results.median(work, mount, [](const Row& r) { return r.calls / r.done; })));
            cpu.push_back(figure(
                results.median(work, mount, [](const Row& r) { return r.machine_cpu * 1e6 / r.done; })));
        }
        for (const auto& each : {ratios, calls, cpu})
            cells.push_back(fmt::format("{}", fmt::join(each, " / ")));
        print_line(cells);
    }
}

void print_daemon_table(const Results& results, const Workloads& works) {
    print_heading({"Work", "Mount", "Rate", "Daemon's user µs for each", "Its system µs for each",
                   "Loop thread's share"});
    for (const Workload& work : works) {
        for (const std::string& mount : results.mounts) {
            const double user =
                results.median(work, mount, [](const Row& r) { return r.daemon_user * 1e6 / r.done; });
            if (user < 0) continue;
            const double system =
                results.median(work, mount, [](const Row& r) { return r.daemon_system * 1e6 / r.done; });
            const double share = results.median(work, mount, [](const Row& r) {
                return 100 * r.loop_cpu / std::max(r.daemon_user + r.daemon_system, 1e-9);
            });
            print_line({label(work), mount, figure(results.rate(work, mount)), figure(user), figure(system),
                        figure(share, "%")});
        }
    }
}

// A bar for each workload: the first mount's ratio, on a logarithmic axis from 1/8 to 16.
void print_chart(const Results& results, const Workloads& works) {
    constexpr size_t kTop = 56;
    constexpr size_t kRow = 22;
    const auto x = [](double ratio) { return 490 + 56 * std::clamp(std::log2(ratio), -3.0, 4.0); };
    const size_t bottom = kTop + kRow * works.size();
    fmt::print(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="390" y="22" text-anchor="middle" font-weight="bold">Speed as a ratio to the faster kernel mount</text>
)",
        bottom + 12);
    for (int power = -3; power <= 4; ++power) {
        const double ratio = std::exp2(power);
        fmt::print(
            R"(<path d="M{0} {1}V{2}" stroke="{3}"/><text x="{0}" y="46" text-anchor="middle">{4}x</text>
)",
            x(ratio), kTop - 4, bottom, power == 0 ? "#333" : "#ddd", ratio);
    }
    size_t y = kTop;
    for (const Workload& work : works) {
        std::string title = work.title;
        std::erase(title, '`');
        fmt::print("<text x=\"300\" y=\"{}\" text-anchor=\"end\">{}</text>\n", y + 13, title);
        if (const double ratio = results.ratio(work, results.mounts.front()); ratio > 0) {
            fmt::print(
                R"(<path d="M{} {}H{:.1f}" stroke="{}" stroke-width="15"/><text x="{:.1f}" y="{}">{}</text>
)",
                x(1), y + 9, x(ratio), ratio >= 1 ? "#2b6cb0" : "#dd6b20", std::max(x(1), x(ratio)) + 5,
                y + 13, figure(ratio, "x"));
        }
        y += kRow;
    }
    fmt::print("</svg>\n");
}

}  // namespace

void report(const std::string& kind, const std::string& rows, const Workloads& all) {
    const Results results = load(rows);
    Workloads works = all;
    std::erase_if(works, [&](const Workload& work) { return !results.rows.contains(work.name); });
    if (kind == "table") return print_table(results, works);
    if (kind == "daemon") return print_daemon_table(results, works);
    if (kind == "chart") return print_chart(results, works);
    throw std::runtime_error("no such report: " + kind);
}

}  // namespace bench
