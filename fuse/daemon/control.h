#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "base/loop.h"

// The control socket: packets on an abstract Unix socket named rdma-fuse/KEY/RANDOM. Anyone can bind
// such a name, so the random part keeps it from being taken first, and both ends check the other's uid.

namespace fuse {

// Requests. A daemon outlives upgrades of the package, so these keep their meaning.
constexpr std::string_view kReportRequest = "report";    // answered with a snapshot
constexpr std::string_view kAbandonRequest = "abandon";  // the same, and stop waiting for the server soon
// Starts the last packet, which comes unasked. What follows is why the daemon failed, if it did.
constexpr std::string_view kFarewell = "farewell:";

[[nodiscard]] std::string control_key(dev_t device);

// Serves root and this process's user, on the current base::Loop.
class ControlServer {
public:
    using Handler = std::function<std::string(std::string_view request)>;
    ControlServer(const std::string& key, Handler handler);
    void bid_farewell(std::string_view error);

private:
    struct Client {
        explicit Client(base::Descriptor accepted) : socket(std::move(accepted)), watch(socket.get()) {}
        base::Descriptor socket;
        base::Watch watch;
    };
    void admit();
    void answer(std::list<Client>::iterator client);

    Handler handler_;
    base::Descriptor socket_;
    base::Watch watch_;
    base::Timer pause_;
    std::list<Client> clients_;
};

class ControlClient {
public:
    // Connects to each socket for `key` that `owner` listens on.
    [[nodiscard]] static std::vector<ControlClient> find(const std::string& key, uid_t owner);

    void send(std::string_view request) const;
    // The next packet: empty if the daemon is gone, and nothing if it stayed silent for `limit`.
    [[nodiscard]] std::optional<std::string> receive(std::chrono::milliseconds limit) const;

private:
    explicit ControlClient(base::Descriptor socket) : socket_(std::move(socket)) {}
    base::Descriptor socket_;
};

}  // namespace fuse
