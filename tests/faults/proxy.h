#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <string>
#include <string_view>
#include <thread>

namespace faults {

// One RPC message on its way through the proxy.
struct Message {
    bool is_reply = false;
    std::string bytes;
    // What a hook can do, besides changing the bytes:
    std::string wire;    // sent instead, as it is, with no record mark added
    std::string answer;  // a reply for the client; the server never sees the call
    bool cut = false;    // the message is lost, with every connection
    bool held = false;   // it waits until heal(), and later ones overtake it

    [[nodiscard]] uint32_t word(size_t offset) const;
    void set_word(size_t offset, uint32_t value);
    // Where a COMPOUND's first operation or result starts.
    [[nodiscard]] size_t first_operation() const;
    [[nodiscard]] bool contains(std::string_view part) const { return bytes.find(part) != std::string::npos; }
};

[[nodiscard]] std::string xdr_words(std::initializer_list<uint32_t> words);
[[nodiscard]] std::string record(const std::string& message);

// Relays ONC RPC over loopback TCP, a record at a time, on a thread of its own.
class Proxy {
public:
    using Hook = std::function<void(Message&)>;

    // Port 0 is any free one.
    explicit Proxy(uint16_t server_port, const std::string& address = "127.0.0.1", uint16_t port = 0);
    Proxy(const Proxy&) = delete;
    ~Proxy();

    [[nodiscard]] uint16_t port() const { return port_; }

    // The hook sees the client's calls and their replies; callbacks pass unseen. Once this returns, the
    // earlier hook is not running, and what it wrote is visible.
    void set_hook(Hook hook);
    // A stalled server: connections stay up, and messages wait.
    void stall();
    // A server that is down: connections are cut, and new ones closed.
    void take_down();
    void heal();
    // Whether a waiting call contains these bytes.
    [[nodiscard]] bool holds(std::string_view part);

private:
    struct End {
        int fd;
        std::string input, output, held;
    };
    struct Link {
        End client, server;
        bool open = true;
    };
    enum class Mode { up, stalled, down };

    void run();
    void admit();
    void relay(Link& link, bool from_server);
    void set_mode(Mode mode);

    uint16_t server_port_;
    uint16_t port_ = 0;
    int listener_;
    int wake_;
    Mode mode_ = Mode::up;
    Hook hook_;
    std::list<Link> links_;
    std::atomic<bool> stopping_ = false;
    std::thread thread_;
};

// A loopback port that nothing listens on.
[[nodiscard]] uint16_t free_port();

}  // namespace faults
