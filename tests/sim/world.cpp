// One run, from the mounts to the last check.

#include "tests/sim/world.h"

#include "tests/sim/workload/scenario.h"

namespace sim {

namespace {

// Far longer than a grace period.
constexpr base::Duration kPatience = 10min;

Random* entropy = nullptr;

class Run {
public:
    explicit Run(uint64_t seed) : world_(seed) {}
    base::Task<Summary> play();

private:
    void choose_scenarios();
    void add_machine();
    void watch(base::Timer& timer, std::string what);
    base::Task<> work(Process& process, unsigned steps);
    base::Task<> use_restored_export(Process& process);
    base::Task<> check_thrift(Process& process);
    base::Task<> stop(Machine& machine);
    void check_server();

    World world_;
    Random& random_ = world_.random;
    std::vector<std::unique_ptr<Scenario>> scenarios_;
    std::deque<Process> processes_;
    const uint32_t rest_odds_ = random_.of({0, 0, 100, 15});  // that a process waits for caches to lapse
    Summary summary_;
};

// A few at a time, so that processes meet.
void Run::choose_scenarios() {
    std::vector makers{contents_scenario,    logs_scenario,  locks_scenario,       names_scenario,
                       replacement_scenario, links_scenario, permissions_scenario, scratch_scenario};
    for (unsigned left = random_.of({1, 1, 1, 2, 3}); left > 0; --left) {
        const auto maker = makers.begin() + (random_.one_in(5) ? 0 : random_.below(makers.size()));
        scenarios_.push_back((*maker)(world_));
        makers.erase(maker);
    }
}

void Run::add_machine() {
    const auto number = static_cast<unsigned>(world_.machines.size());
    nfs::Config config{.server = "server"};
    config.transport = world_.network.transport(number);
    config.nconnect = random_.between(1, 3);
    if (random_.one_in(4)) {
        config.acregmin = config.acdirmin = random_.of({0s, 1s});
        config.acregmax = config.acdirmax = config.acregmin * 4;
    }
    if (random_.one_in(8))
        config.lookup_cache = random_.of({nfs::LookupCache::positive, nfs::LookupCache::none});
    config.sync = random_.one_in(16);
    config.readdir_plus = !random_.one_in(8);
    config.delegations = !random_.one_in(16);
    if (random_.one_in(4)) config.max_delegations = random_.of({1, 4});
    config.prefetch = !random_.one_in(16);
    config.local_permissions = random_.one_in(2);
    xprt::PoolLimits limits;
    limits.capacity = limits.largest * random_.of({4, 16, 64});
    world_.machines.emplace_back(config, limits, number, world_.traits.cell);

    const uint32_t users = random_.between(2, 4);
    for (uint32_t user = 0; user < users; ++user)
        processes_.emplace_back(world_, Who{number, kFirstUser + user});
}

void Run::watch(base::Timer& timer, std::string what) {
    timer.start(kPatience, [this, what = std::move(what)] {
        static constexpr std::array kReasons{"the server",        "a connection", "recovery", "a slot",
                                             "a delay",           "buffers",      "writes",   "a lock",
                                             "another operation", "a front end"};
        std::string waits;
        for (size_t machine = 0; machine < world_.machines.size(); ++machine) {
            for (const nfs::Wait& wait : world_.machines[machine].volume.report().waiting) {
                waits += fmt::format("\n    m{} u{} has waited {} s for {}", machine, wait.tag,
                                     (base::now() - wait.since) / 1s,
                                     kReasons.at(static_cast<size_t>(wait.reason)));
            }
        }
        require(false, "{} hangs{}{}", what, world_.network.is_withdrawn() ? " on a withdrawn export" : "",
                waits);
    });
}

base::Task<> Run::work(Process& process, unsigned steps) {
    for (; steps > 0; --steps) {
        const base::Duration rest = random_.up_to(random_.of({1s, 5s, 150s}));
        // Without an export, time would only go on attempts to reconnect.
        if (random_.one_in(rest_odds_) && !world_.network.has_lost_export()) co_await base::sleep(rest);
        co_await process.pause();
        base::Timer watchdog;
        watch(watchdog, process.name);
        Scenario& scenario = *random_.among(scenarios_);
        co_await scenario.step(process);
        ++summary_.steps;
    }
}

base::Task<> Run::use_restored_export(Process& process) {
    const std::string path = process.fresh_name("").substr(1);
    const Opening how{.write = true, .create = true};
    const base::Result<File> file = co_await process.open(path, how);
    require(file.has_value(), "{}: error {} after the export came back", process.name, error_of(file));
}

// What a client makes the server keep does not grow with the number of files that it has read.
base::Task<> Run::check_thrift(Process& process) {
    constexpr size_t kFiles = 12;
    Inode& directory = world_.add_directory(world_.disk.root(), "many");
    for (size_t number = 0; number < kFiles; ++number) {
        for (const char* kind : {"r", "w"}) world_.add_file(directory, kind + std::to_string(number));
    }
    const auto is_ours = [&](const auto& each) { return each.second.machine == process.who.machine; };
    const auto& [id, client] =
        *std::find_if(world_.server.clients.begin(), world_.server.clients.end(), is_ours);
    for (const bool write : {false, true}) {
        const size_t owners = client.open_owners.size();
        for (size_t number = 0; number < kFiles; ++number) {
            const std::string path = fmt::format("many/{}{}", write ? "w" : "r", number);
            const Opening how{.write = write};
            base::Result<File> file = co_await process.open(path, how);
            if (process.succeeded(file, "open")) co_await process.close(*file);
            co_await base::sleep(3s);
        }
        // A reader's files are also fetched ahead, many at once.
        const size_t added = client.open_owners.size() - owners;
        require(!write || added <= 2, "{} opens, one at a time, took {} new open-owners", kFiles, added);
    }
    size_t delegations = 0;
    for (const auto& each : world_.server.states)
        delegations += each.second.kind == State::Kind::delegation && each.second.client == id ? 1 : 0;
    require(delegations <= process.volume.config().max_delegations, "a client keeps {} delegations",
            delegations);
}

base::Task<> Run::stop(Machine& machine) {
    machine.front_end.forget_all();
    co_await machine.volume.stop();
    const nfs::Report report = machine.volume.report();
    require(
        report.nodes + report.opens + report.dirty_bytes + report.buffer_in_use + report.waiting.size() == 0,
        "a stopped Volume has {} nodes, {} opens, {} dirty bytes, {} bytes of buffers and {} waits",
        report.nodes, report.opens, report.dirty_bytes, report.buffer_in_use, report.waiting.size());
    const nfs::Counters& counters = report.stats.counters;
    summary_.reconnects += counters.reconnects;
    summary_.delegations += counters.delegations_granted;
    summary_.recalls += counters.delegations_recalled;
    summary_.prefetches += counters.prefetched_files;
}

void Run::check_server() {
    require(world_.network.open_connections() == 0, "a connection is left open");
    for (const Inode& inode : world_.disk.all()) {
        for (const auto& [text, name] : inode.names)
            world_.check(!is_hidden(text) || name.target.get() == 0, "#{}/{} is left behind", inode.number,
                         text);
    }
    // An open or a delegation can be granted in a reply that is lost and not cached.
    if (!world_.network.was_calm()) return;
    for (const auto& [id, state] : world_.server.states) {
        world_.check(false, "m{} leaves state of kind {} on #{}",
                     world_.server.clients.at(state.client).machine, static_cast<int>(state.kind),
                     state.file);
    }
    world_.check(world_.server.merged_opens == 0, "two opens have been merged");
    world_.check(world_.server.clients.empty(), "a client id is left behind");
}

base::Task<Summary> Run::play() {
    choose_scenarios();
    for (unsigned left = random_.between(2, kMaxMachines); left > 0; --left) add_machine();
    base::Timer watchdog;
    watch(watchdog, "mounting");
    for (Machine& machine : world_.machines) {
        const base::Result<> started = co_await machine.volume.start();
        require(started.has_value(), "mounting failed with error {}", error_of(started));
    }
    watchdog.cancel();

    base::Timer impatience;
    world_.network.on_outage([&] {
        impatience.start(random_.up_to(100s), [this] {
            note("every mount is ended by force");
            for (Machine& machine : world_.machines) machine.volume.abort();
        });
    });
    world_.network.set_faults(true);
    base::TaskGroup tasks;
    const unsigned steps = random_.of({5, 15, 30});
    for (Process& process : processes_) tasks.spawn(work(process, steps));
    co_await tasks.join();
    world_.network.set_faults(false);

    watch(watchdog, "unmounting");
    if (world_.network.is_withdrawn() && random_.one_in(2)) {
        world_.network.restore_export();
        co_await base::sleep(10s);
        for (Process& process : processes_) co_await use_restored_export(process);
    }
    for (const auto& scenario : scenarios_) scenario->finish();
    if (world_.network.was_calm() && !world_.network.has_lost_export() && random_.one_in(4)) {
        co_await check_thrift(processes_.front());
        co_await check_contention(processes_);
    }
    for (Machine& machine : world_.machines) tasks.spawn(stop(machine));
    co_await tasks.join();
    co_await world_.server.stop();
    co_await world_.network.drain();
    check_server();

    summary_.digest = trace::digest();
    summary_.calls = world_.network.calls();
    summary_.restarts = world_.server.boot - 1;
    co_return summary_;
}

}  // namespace

Summary simulate(uint64_t seed, bool print_trace) {
    base::Loop loop(base::Loop::Timing::manual);
    trace::begin(print_trace);
    Random bytes(~seed);
    entropy = &bytes;
    Run run(seed);
    return loop.run(run.play());
}

}  // namespace sim

// The client's owner and its hidden names are random. These take the place of the C library's functions.
extern "C" uint32_t arc4random() noexcept {
    return sim::entropy->next();
}

extern "C" void arc4random_buf(void* buffer, size_t size) noexcept {
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(buffer), size)) byte = sim::entropy->next();
}
