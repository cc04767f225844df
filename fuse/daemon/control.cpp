#include "fuse/daemon/control.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

#include <array>
#include <fstream>
#include <random>
#include <set>

#include "fuse/options/failure.h"

namespace fuse {

namespace {

constexpr size_t kMaxClients = 64;
constexpr size_t kMaxPacket = 1 << 20;

base::Descriptor open_socket() {
    return base::Descriptor(
        checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket"));
}

// Calls bind or connect with an abstract name.
int with_name(decltype(&connect) call, const base::Descriptor& socket, std::string_view name) {
    sockaddr_un address{.sun_family = AF_UNIX};
    const size_t size = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
    return call(socket.get(), reinterpret_cast<sockaddr*>(&address),
                offsetof(sockaddr_un, sun_path) + 1 + size);
}

bool peer_is(const base::Descriptor& socket, uid_t uid) {
    ucred peer{};
    socklen_t size = sizeof peer;
    return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == uid;
}

bool send_packet(const base::Descriptor& socket, std::string_view packet) {
    return send(socket.get(), packet.data(), packet.size(), MSG_NOSIGNAL) >= 0;
}

std::string name_prefix(const std::string& key) {
    return fmt::format("rdma-fuse/{}/", key);
}

}  // namespace

std::string control_key(dev_t device) {
    return fmt::format("{}:{}", major(device), minor(device));
}

ControlServer::ControlServer(const std::string& key, Handler handler)
    : handler_(std::move(handler)), socket_(open_socket()), watch_(socket_.get()) {
    std::random_device random;
    const std::string name = fmt::format("{}{:08x}{:08x}", name_prefix(key), random(), random());
    checked(with_name(bind, socket_, name), "binding the control socket");
    checked(listen(socket_.get(), SOMAXCONN), "listening on the control socket");
    admit();
}

// Takes one client a turn, so that a flood of them cannot hold up the loop.
void ControlServer::admit() {
    base::Descriptor socket(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket && errno == EAGAIN) return watch_.once(base::Watch::For::reading, [this] { admit(); });
    pause_.start(std::chrono::milliseconds(socket ? 0 : 100), [this] { admit(); });
    if (socket && clients_.size() < kMaxClients && (peer_is(socket, 0) || peer_is(socket, geteuid())))
        answer(clients_.emplace(clients_.end(), std::move(socket)));
}

void ControlServer::answer(std::list<Client>::iterator client) {
    for (std::array<char, 64> request{};;) {
        const ssize_t size = recv(client->socket.get(), request.data(), request.size(), 0);
        if (size < 0 && errno == EAGAIN) break;
        if (size <= 0 ||
            !send_packet(client->socket, handler_({request.data(), static_cast<size_t>(size)}))) {
            clients_.erase(client);
            return;
        }
    }
    client->watch.once(base::Watch::For::reading, [this, client] { answer(client); });
}

void ControlServer::bid_farewell(std::string_view error) {
    for (const Client& client : clients_) send_packet(client.socket, fmt::format("{}{}", kFarewell, error));
}

std::vector<ControlClient> ControlClient::find(const std::string& key, uid_t owner) {
    const std::string marker = " @" + name_prefix(key);
    std::set<std::string> names;  // accepted sockets repeat their listener's
    std::ifstream sockets("/proc/net/unix");
    for (std::string line; std::getline(sockets, line);) {
        if (const size_t at = line.find(marker); at != std::string::npos) names.insert(line.substr(at + 2));
    }
    std::vector<ControlClient> clients;
    for (const std::string& name : names) {
        base::Descriptor socket = open_socket();
        if (with_name(connect, socket, name) == 0 && peer_is(socket, owner))
            clients.push_back(ControlClient(std::move(socket)));
    }
    return clients;
}

// A daemon that has gone shows in receive().
void ControlClient::send(std::string_view request) const {
    send_packet(socket_, request);
}

std::optional<std::string> ControlClient::receive(std::chrono::milliseconds limit) const {
    pollfd readable{.fd = socket_.get(), .events = POLLIN};
    if (poll(&readable, 1, static_cast<int>(limit.count())) <= 0) return std::nullopt;
    std::string packet(kMaxPacket, '\0');
    ssize_t size = recv(socket_.get(), packet.data(), packet.size(), 0);
    // A daemon that left a request unread resets the connection, and that is reported before its farewell.
    if (size < 0 && errno == ECONNRESET) size = recv(socket_.get(), packet.data(), packet.size(), 0);
    packet.resize(std::max<ssize_t>(size, 0));
    return packet;
}

}  // namespace fuse
