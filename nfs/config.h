#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "xprt/connection.h"

namespace nfs {

enum class LookupCache { all, positive, none };
enum class Recovery { hard, soft, softerr };

// The way to the server. A simulation puts its own network here.
struct Transport {
    std::function<decltype(xprt::resolve)> resolve = xprt::resolve;
    std::function<decltype(xprt::connect)> connect = xprt::connect;
};

// What a mount can choose. Names and defaults follow nfs(5).
struct Config {
    std::string server;  // a host name or numeric address, without brackets
    std::string path = "/";
    xprt::Protocol protocol = xprt::Protocol::rdma;
    int family = AF_UNSPEC;
    uint16_t port = 20049;
    bool reserved_port = true;
    Transport transport;
    std::optional<uint32_t> minor_version;  // unset: the server's best

    unsigned nconnect = 4;                  // raised to the number of paths
    std::vector<std::string> remote_ports;  // numeric addresses; empty: `server`
    std::vector<std::string> local_ports;   // numeric addresses; empty: the route's choice

    Recovery recovery = Recovery::hard;
    std::chrono::milliseconds timeo{60'000};
    unsigned retrans = 2;

    uint32_t rsize = 1 << 20;  // upper limits: the server may allow less
    uint32_t wsize = 1 << 20;
    size_t buffer_bytes = size_t{256} << 20;

    std::chrono::seconds acregmin{3}, acregmax{60}, acdirmin{30}, acdirmax{60};
    bool cto = true;
    bool sync = false;  // every write is stable on return; noac implies it
    LookupCache lookup_cache = LookupCache::all;
    bool acl = true;
    // The front end judges permissions by itself, so each node's ACL comes with its attributes, and owners
    // are taken to be this machine's users.
    bool local_permissions = false;
    bool readdir_plus = true;
    bool delegations = true;
    size_t max_delegations = 5000;  // as the kernel's client; a server has only so many for all its clients
    bool prefetch = true;           // of directories and small files; read-ahead is always on
};

}  // namespace nfs
