#include "tests/faults/proxy.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <optional>
#include <vector>

#include "tests/mounted/support/files.h"

namespace faults {
namespace {

using mounted::checked;

constexpr uint32_t kLastFragment = 0x80000000;

// Held by a proxy's thread except while it sleeps, and across fork(), so that a child never inherits
// the allocator's locks from that thread.
std::mutex& proxy_mutex() {
    static std::mutex mutex;
    const auto unlock = [] { mutex.unlock(); };
    [[maybe_unused]] static const int registered = pthread_atfork([] { mutex.lock(); }, unlock, unlock);
    return mutex;
}

uint32_t word_at(const std::string& bytes, size_t offset) {
    uint32_t wire = 0;
    if (offset + 4 <= bytes.size()) std::memcpy(&wire, bytes.data() + offset, 4);
    return ntohl(wire);
}

sockaddr_in loopback(const std::string& address, uint16_t port) {
    return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(address.c_str())}};
}

int new_socket() {
    return static_cast<int>(checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"));
}

uint16_t bind_to(int fd, sockaddr_in address) {
    socklen_t size = sizeof address;
    checked(bind(fd, reinterpret_cast<sockaddr*>(&address), size), "bind");
    checked(getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
    return ntohs(address.sin_port);
}

// Removes the first record from `input`, if all of it is there.
std::optional<std::string> take_record(std::string& input) {
    std::string message;
    for (size_t at = 0; at + 4 <= input.size();) {
        const uint32_t mark = word_at(input, at);
        const size_t size = mark & ~kLastFragment;
        if (at + 4 + size > input.size()) break;
        message.append(input, at + 4, size);
        at += 4 + size;
        if ((mark & kLastFragment) == 0) continue;
        input.erase(0, at);
        return message;
    }
    return std::nullopt;
}

// Moves what the socket allows without waiting. False once the peer has gone.
bool exchange(int fd, std::string& input, std::string& output) {
    if (!output.empty()) {
        const ssize_t sent = send(fd, output.data(), output.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (sent > 0) output.erase(0, sent);
    }
    static std::array<char, 1 << 18> buffer;
    const ssize_t got = recv(fd, buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (got > 0) input.append(buffer.data(), got);
    return got > 0 || (got < 0 && errno == EAGAIN);
}

// Forked children hold copies of the descriptor, so closing alone would not end the connection.
void hang_up(int fd) {
    shutdown(fd, SHUT_RDWR);
    close(fd);
}

}  // namespace

uint32_t Message::word(size_t offset) const {
    return word_at(bytes, offset);
}

void Message::set_word(size_t offset, uint32_t value) {
    bytes.replace(offset, 4, xdr_words({value}));
}

size_t Message::first_operation() const {
    const auto after_opaque = [this](size_t at) { return at + 4 + (size_t{word(at)} + 3) / 4 * 4; };
    // A reply: verifier, accept status, status, tag, count. A call: credential, verifier, tag, minor
    // version, count.
    if (is_reply) return after_opaque(after_opaque(16) + 8) + 4;
    return after_opaque(after_opaque(after_opaque(28) + 4)) + 8;
}

std::string xdr_words(std::initializer_list<uint32_t> words) {
    std::string bytes;
    for (const uint32_t word : words) {
        const uint32_t wire = htonl(word);
        bytes.append(reinterpret_cast<const char*>(&wire), 4);
    }
    return bytes;
}

std::string record(const std::string& message) {
    return xdr_words({kLastFragment | static_cast<uint32_t>(message.size())}) + message;
}

uint16_t free_port() {
    const int fd = new_socket();
    const uint16_t port = bind_to(fd, loopback("127.0.0.1", 0));
    close(fd);
    return port;
}

Proxy::Proxy(uint16_t server_port, const std::string& address, uint16_t port)
    : server_port_(server_port), listener_(new_socket()), wake_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    port_ = bind_to(listener_, loopback(address, port));
    checked(listen(listener_, 64), "listen");
    thread_ = std::thread([this] { run(); });
}

Proxy::~Proxy() {
    stopping_ = true;
    take_down();
    thread_.join();
    hang_up(listener_);
    close(wake_);
}

void Proxy::set_hook(Hook hook) {
    const std::scoped_lock lock(proxy_mutex());
    hook_ = std::move(hook);
}

void Proxy::set_mode(Mode mode) {
    const std::scoped_lock lock(proxy_mutex());
    mode_ = mode;
    for (Link& link : links_) {
        link.open &= mode != Mode::down;
        if (mode != Mode::up) continue;
        for (End* end : {&link.client, &link.server}) end->output += std::exchange(end->held, {});
    }
    eventfd_write(wake_, 1);
}

void Proxy::stall() {
    set_mode(Mode::stalled);
}

void Proxy::take_down() {
    set_mode(Mode::down);
}

void Proxy::heal() {
    set_mode(Mode::up);
}

bool Proxy::holds(std::string_view part) {
    const std::scoped_lock lock(proxy_mutex());
    return std::ranges::any_of(links_,
                               [&](Link& link) { return link.client.input.find(part) != std::string::npos; });
}

void Proxy::admit() {
    const int client = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    if (client < 0) return;
    const int server = new_socket();
    const sockaddr_in address = loopback("127.0.0.1", server_port_);
    const bool open = mode_ != Mode::down &&
                      connect(server, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
    const int on = 1;
    for (const int fd : {client, server}) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    links_.push_back({{client}, {server}, open});
}

void Proxy::relay(Link& link, bool from_server) {
    End& from = from_server ? link.server : link.client;
    End& to = from_server ? link.client : link.server;
    link.open = link.open && exchange(from.fd, from.input, from.output);
    while (link.open && mode_ == Mode::up) {
        std::optional<std::string> bytes = take_record(from.input);
        if (!bytes) return;
        Message message{.is_reply = word_at(*bytes, 4) == 1, .bytes = std::move(*bytes)};
        if (hook_ && message.is_reply == from_server) hook_(message);
        if (message.cut) {
            for (Link& each : links_) each.open = false;
        } else if (message.held) {
            to.held += record(message.bytes);
        } else if (!message.answer.empty()) {
            from.output += record(message.answer);
        } else {
            to.output += message.wire.empty() ? record(message.bytes) : message.wire;
        }
    }
}

void Proxy::run() {
    std::unique_lock lock(proxy_mutex());
    while (!stopping_ || !links_.empty()) {
        std::vector<pollfd> fds{{listener_, POLLIN}, {wake_, POLLIN}};
        for (const Link& link : links_) {
            for (const End* end : {&link.client, &link.server}) {
                fds.push_back({end->fd, static_cast<short>(POLLIN | (end->output.empty() ? 0 : POLLOUT))});
            }
        }
        lock.unlock();
        poll(fds.data(), fds.size(), -1);
        lock.lock();
        eventfd_t wakes = 0;
        eventfd_read(wake_, &wakes);
        if (fds[0].revents != 0) admit();
        for (Link& link : links_) {
            relay(link, false);
            relay(link, true);
        }
        links_.remove_if([](const Link& link) {
            if (link.open) return false;
            hang_up(link.client.fd);
            hang_up(link.server.fd);
            return true;
        });
    }
}

}  // namespace faults
