#pragma once

#include "tests/sim/front_end.h"
#include "tests/sim/network.h"

namespace sim {

constexpr uint32_t kFirstUser = 1000;
constexpr unsigned kMaxMachines = 3;

struct Machine {
    Machine(const nfs::Config& config, xprt::PoolLimits limits, unsigned number, size_t cell_size)
        : volume(config, limits), front_end(volume, number, cell_size) {}

    nfs::Volume volume;
    FrontEnd front_end;
};

// All that exists in one run.
struct World {
    explicit World(uint64_t seed) : random(seed) {}

    // Like require(), for promises that lapse when the export is lost.
    template <class... Args>
    void check(bool holds, fmt::format_string<Args...> format, Args&&... arguments) const {
        if (!holds && !network.has_lost_export())
            trace::end_process(format, fmt::make_format_args(arguments...));
    }
    // Whether a call that began then can have met a restart.
    [[nodiscard]] bool restarted_since(base::Time time) const { return server.recovering.was(time, true); }

    // These work on the server's disk, unknown to the clients.
    Inode& add_directory(Inode& parent, std::string_view name) {
        return disk.make(parent, name, FileType::directory, 0777);
    }
    Inode& add_file(Inode& parent, std::string_view name, const Cells& cells = {}) {
        Inode& file = disk.make(parent, name, FileType::regular, 0666, {0, kFirstUser});
        file.data = file.stable = to_bytes(cells, traits.cell);
        return file;
    }
    [[nodiscard]] Cells cells_in(std::string_view image) const { return to_cells(image, traits.cell); }

    Random random;
    Traits traits{random};
    Server server{traits};
    Disk& disk = server.disk;
    Network network{server};
    std::deque<Machine> machines;
};

struct Summary {
    uint64_t digest = 0;
    uint64_t steps = 0;
    uint64_t calls = 0;
    uint64_t restarts = 0;
    uint64_t reconnects = 0;
    uint64_t delegations = 0;
    uint64_t recalls = 0;
    uint64_t prefetches = 0;
};

// Ends the process if a check fails.
Summary simulate(uint64_t seed, bool print_trace);

}  // namespace sim
