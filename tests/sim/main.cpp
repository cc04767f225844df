// Runs whole clients against a server in the same process, on a manual clock. A seed decides everything.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>

#include "base/log.h"
#include "tests/sim/world.h"

namespace {

constexpr std::string_view kUsage = R"(usage: sim [--first SEED] [--seeds COUNT] [--twice] [--keep-going]
       sim --replay SEED

  --twice       run each seed again, and fail unless the same messages are sent at the same times
  --keep-going  go on after a seed that fails
  --replay      run one seed, and print all that happens
)";

struct Options {
    uint64_t first = 1;
    uint64_t seeds = 300;
    bool twice = false;
    bool keep_going = false;
    bool replay = false;
};

// Seeds run in a child, so that even a crash is reported with its seed. This is shared with it.
struct Progress {
    uint64_t seed = 0;
    sim::Summary total;
};

std::optional<Options> parse(std::span<char*> arguments) {
    Options options;
    for (size_t next = 0; next < arguments.size();) {
        const std::string_view flag = arguments[next++];
        if (flag == "--twice") {
            options.twice = true;
        } else if (flag == "--keep-going") {
            options.keep_going = true;
        } else if ((flag == "--first" || flag == "--seeds" || flag == "--replay") &&
                   next < arguments.size()) {
            const std::string_view text = arguments[next++];
            uint64_t& value = flag == "--seeds" ? options.seeds : options.first;
            const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
            if (error != std::errc{} || end != text.end()) return std::nullopt;
            options.replay |= flag == "--replay";
        } else {
            return std::nullopt;
        }
    }
    if (options.replay) options.seeds = 1;
    return options;
}

void run_seeds(const Options& options, Progress& progress) {
    constexpr unsigned kSecondsForSeed = 120;  // a loop that never waits stops the manual clock too
    for (; progress.seed < options.first + options.seeds; ++progress.seed) {
        alarm(kSecondsForSeed);
        const sim::Summary run = sim::simulate(progress.seed, options.replay);
        if (options.twice)
            sim::require(sim::simulate(progress.seed, false).digest == run.digest, "the second run differs");
        using sim::Summary;
        for (const auto field :
             {&Summary::digest, &Summary::steps, &Summary::calls, &Summary::restarts, &Summary::reconnects,
              &Summary::delegations, &Summary::recalls, &Summary::prefetches}) {
            progress.total.*field += run.*field;
        }
    }
}

}  // namespace

int main(int argc, char** argv) {
    const std::optional<Options> options = parse(std::span(argv, argc).subspan(1));
    if (!options) {
        fmt::print(stderr, "{}", kUsage);
        return 2;
    }
    base::log::set_level(options->replay ? base::log::Level::info : base::log::Level::off);
    void* shared = mmap(nullptr, sizeof(Progress), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sim::require(shared != MAP_FAILED, "out of memory");
    Progress& progress = *new (shared) Progress{options->first};

    const uint64_t end = options->first + options->seeds;
    uint64_t failures = 0;
    while (progress.seed < end && (failures == 0 || options->keep_going)) {
        std::fflush(stdout);
        const pid_t child = fork();
        if (child == 0) {
            run_seeds(*options, progress);
            return 0;
        }
        int status = 0;
        sim::require(child > 0 && waitpid(child, &status, 0) == child, "cannot start a process");
        if (status == 0) continue;
        ++failures;
        if (progress.seed == end) {
            fmt::print("one of the seeds has leaked memory\n");
        } else {
            const char* signal = WIFSIGNALED(status) ? sigabbrev_np(WTERMSIG(status)) : nullptr;
            fmt::print("seed {0} failed{1}; to see it: {2} --replay {0}\n", progress.seed++,
                       signal != nullptr ? fmt::format(" with SIG{}", signal) : "", argv[0]);
        }
    }
    const sim::Summary& total = progress.total;
    fmt::print(
        "{} seeds, {} failed: {} steps, {} calls, {} restarts, {} reconnects, {} delegations, {} recalls, "
        "{} prefetched files; digest {:016x}\n",
        progress.seed - options->first, failures, total.steps, total.calls, total.restarts, total.reconnects,
        total.delegations, total.recalls, total.prefetches, total.digest);
    return failures == 0 ? 0 : 1;
}
