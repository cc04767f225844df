#pragma once

#include "nfs/config.h"
#include "tests/sim/server/server.h"

namespace sim {

// Carries calls to the server, and replies and callbacks from it. Each message has a delay of its own, so
// any can overtake any other. Faults strike as messages pass, since that is when they matter.
class Network {
public:
    explicit Network(Server& server) : server_(server), traits_(server.traits), random_(server.random) {}

    [[nodiscard]] nfs::Transport transport(unsigned machine);

    void set_faults(bool enabled) { faults_ = enabled; }
    // The server may withdraw the export, and then rejects everybody's credentials. Or it may go for good.
    [[nodiscard]] bool has_lost_export() const { return lost_export_; }
    [[nodiscard]] bool is_withdrawn() const { return withdrawn_; }
    void on_outage(std::function<void()> action) { on_outage_ = std::move(action); }
    void restore_export() { withdrawn_ = false; }
    // No connection has been lost.
    [[nodiscard]] bool was_calm() const { return was_calm_; }
    [[nodiscard]] size_t open_connections() const;
    [[nodiscard]] uint64_t calls() const { return calls_; }

    // Waits for the messages that are under way.
    base::Task<> drain() { return messages_.join(); }

private:
    class Wire;
    using Connected = base::Result<std::shared_ptr<xprt::Connection>>;

    base::Task<Connected> connect(unsigned machine, const xprt::ConnectOptions& options, xprt::Pool& pool);
    base::Task<> travel() const { return base::sleep(traits_.delay()); }
    void tempt_fate(Wire& wire);
    void cut_all();
    void lose_export();

    Server& server_;
    const Traits& traits_;
    Random& random_;
    std::vector<std::weak_ptr<Wire>> wires_;
    base::TaskGroup messages_;
    base::Time down_until_;
    std::function<void()> on_outage_;
    uint64_t calls_ = 0;
    bool faults_ = false;
    bool withdrawn_ = false;
    bool lost_export_ = false;
    bool was_calm_ = true;
};

}  // namespace sim
