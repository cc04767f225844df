#include "fuse/cli/doctor.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "fuse/daemon/mount_table.h"
#include "fuse/daemon/process.h"
#include "fuse/options/advice.h"
#include "fuse/options/site_options.h"
#include "fuse/options/values.h"
#include "nfs/volume.h"
#include "xprt/devices.h"

namespace fuse {

namespace {

using base::printable;

constexpr uint32_t kNfsProgram = 100003;
constexpr std::chrono::seconds kTransferTime{20};

void line(std::string_view verdict, std::string_view step, std::string_view detail) {
    fmt::print("{:<5} {:<9} {}\n", verdict, step, detail);
    std::fflush(stdout);
}

struct Diagnosed {};

[[noreturn]] void failed(std::string_view step, std::string_view advice) {
    line("FAIL", step, advice);
    throw Diagnosed();
}

template <class T>
T require(std::string_view step, base::Result<T> result) {
    if (!result) failed(step, base::describe(result.error()));
    return std::move(*result);
}

bool on_path(std::string_view program) {
    const char* path = std::getenv("PATH");
    return std::ranges::any_of(split(path ? path : "/usr/bin", ':'), [&](std::string_view directory) {
        return access(fmt::format("{}/{}", directory, program).c_str(), X_OK) == 0;
    });
}

void check_fuse() {
    if (!base::Descriptor(open("/dev/fuse", O_RDWR | O_CLOEXEC))) {
        const int error = errno;
        failed("FUSE", fmt::format("cannot open /dev/fuse: {}; {}", error_text(error),
                                   error == EACCES ? "its mode should be 0666"
                                                   : "run modprobe fuse, or give the container that device"));
    }
    if (geteuid() != 0 && !on_path("fusermount3"))
        failed("FUSE", "an ordinary user mounts through fusermount3; install the fuse3 package");
    line("ok", "FUSE", "/dev/fuse opens");
}

std::vector<xprt::PortInfo> check_ports(const Options& options) {
    const base::Result<std::vector<xprt::PortInfo>> listed = xprt::list_ports();
    if (!listed) failed("device", advise(options, listed.error()));
    const std::vector<xprt::PortInfo>& ports = *listed;
    std::vector<std::string> states;
    states.reserve(ports.size());
    for (const xprt::PortInfo& port : ports)
        states.push_back(fmt::format("{} port {} is {}", printable(port.device), port.port, port.state));
    if (std::ranges::none_of(ports, &xprt::PortInfo::active)) {
        const std::string reason = fmt::format(
            "{}; bring the link up, and on InfiniBand run a subnet manager", fmt::join(states, ", "));
        failed("device", advise(options, {ENODEV, reason}));
    }
    line("ok", "device", fmt::to_string(fmt::join(states, ", ")));
    return ports;
}

xprt::PoolLimits check_memlock(const nfs::Config& config) {
    raise_memlock_limit();
    const xprt::PoolLimits limits =
        require("memlock", xprt::fit_memlock({.capacity = config.buffer_bytes}, config.nconnect));
    if (limits.capacity < config.buffer_bytes) {
        line("warn", "memlock",
             fmt::format("only {} of {} MiB of buffers fit; raise memlock in /etc/security/limits.conf",
                         limits.capacity >> 20, config.buffer_bytes >> 20));
    } else {
        line("ok", "memlock", fmt::format("{} MiB of buffers fit", limits.capacity >> 20));
    }
    return limits;
}

void check_mtu(const xprt::PortInfo& port) {
    const std::string summary =
        fmt::format("{} port {} uses {} bytes", printable(port.device), port.port, port.mtu);
    if (port.mtu >= port.max_mtu) return line("ok", "MTU", summary);
    line("warn", "MTU",
         fmt::format(
             "{} of a possible {}; for full speed raise the MTU here, on the switches and on the server",
             summary, port.max_mtu));
}

class Doctor {
public:
    explicit Doctor(const Options& options)
        : options_(options),
          config_(options.config),
          ports_(rdma() ? check_ports(options) : std::vector<xprt::PortInfo>()),
          pool_(rdma() ? check_memlock(config_) : xprt::PoolLimits()) {}

    ~Doctor() {
        for (const auto& connection : connections_) connection->close();
    }

    void run() {
        const std::vector<std::string> hosts =
            config_.remote_ports.empty() ? std::vector{config_.server} : config_.remote_ports;
        for (size_t i = 0; i < std::max(hosts.size(), config_.local_ports.size()); ++i)
            check_path(hosts[i % hosts.size()], i);
        const nfs::Report report = check_export();
        for (const auto& connection : connections_) check_transfer(*connection, report.wsize);
    }

private:
    [[nodiscard]] bool rdma() const { return config_.protocol == xprt::Protocol::rdma; }

    std::vector<xprt::Address> resolve(const std::string& host, uint16_t port) {
        const int family = family_of(host) == AF_UNSPEC ? config_.family : AF_UNSPEC;
        return require("name", loop_.run(xprt::resolve(host, port, family)));
    }

    // Any one of the host's addresses will do, as for a mount.
    void check_path(const std::string& host, size_t index) {
        xprt::ConnectOptions options{.protocol = config_.protocol,
                                     .reserved_port = config_.reserved_port,
                                     .program = kNfsProgram,
                                     .version = 4};
        if (const auto& locals = config_.local_ports; !locals.empty())
            options.local = resolve(locals[index % locals.size()], 0).front();
        base::Result<std::shared_ptr<xprt::Connection>> connected = base::fail(EHOSTUNREACH);
        for (const xprt::Address& address : resolve(host, config_.port)) {
            options.remote = address;
            connected = loop_.run(xprt::connect(options, pool_));
            if (connected) break;
        }
        const int error = connected ? 0 : connected.error().code;
        const bool routed = error == ECONNREFUSED || error == ETIMEDOUT;
        if (routed) line("ok", "route", "there is one to " + options.remote.host());
        if (!connected) {
            const char* step = routed ? "listener" : error == ENOMEM ? "memlock" : "route";
            failed(step, advise(options_, connected.error()));
        }
        connections_.push_back(*connected);

        const xprt::ConnectionInfo info = connections_.back()->info();
        line("ok", "route",
             fmt::format("from {} to {} over {}", info.local, options.remote.host(),
                         rdma() ? printable(info.device) : "TCP"));
        for (const xprt::PortInfo& port : ports_) {
            if (port.device == info.device && port.active) check_mtu(port);
        }
        line("ok", "listener", info.remote + " accepts connections");
    }

    nfs::Report check_export() {
        auto probed = loop_.run(nfs::probe(config_));
        const bool wrong_version = !probed && probed.error().code == EPROTONOSUPPORT;
        nfs::Report report = require(wrong_version ? "version" : "export", std::move(probed));
        line("ok", "version", fmt::format("NFS 4.{}", report.minor_version));
        line("ok", "export",
             fmt::format("{}, with reads of {} KiB and writes of {} KiB", printable(report.path),
                         report.rsize >> 10, report.wsize >> 10));
        return report;
    }

    // A NULL call that carries as much as a WRITE. Small calls pass a path that drops full-size packets.
    void check_transfer(xprt::Connection& connection, size_t size) {
        const std::string remote = connection.info().remote;
        const xprt::Call call{.payload = loop_.run(pool_.acquire(size)).slice(0, size)};
        std::ranges::fill(call.payload.bytes(), 0);
        base::Timer limit;
        limit.start(kTransferTime, [&] { connection.close(); });
        if (const auto reply = loop_.run(connection.call(call)); !reply) {
            failed("transfer",
                   fmt::format("{} KiB did not reach {} ({}); give this machine, the switches and the "
                               "server the same MTU",
                               size >> 10, remote, base::describe(reply.error())));
        }
        line("ok", "transfer", fmt::format("{} KiB reached {} in one call", size >> 10, remote));
    }

    const Options& options_;
    const nfs::Config& config_;
    base::Loop loop_;
    std::vector<xprt::PortInfo> ports_;
    xprt::Pool pool_;
    std::vector<std::shared_ptr<xprt::Connection>> connections_;
};

// It gives systemd the _netdev that a line lacks.
bool has_generator() {
    return std::ranges::any_of(std::array{"/etc", "/usr/local/lib", "/usr/lib"}, [](const char* prefix) {
        return access(fmt::format("{}/systemd/system-generators/rdma-fuse-generator", prefix).c_str(),
                      X_OK) == 0;
    });
}

// Empty if the line is sound.
std::string fault_in(const FstabEntry& entry) try {
    static_cast<void>(parse_over_site_options(entry.source, entry.mountpoint, entry.options,
                                              {.root = true, .mount_command = true}));
    if (entry.netdev || has_generator()) return "";
    return "it lacks _netdev; add that, or systemd will mount it before the network is up";
} catch (const Failure& failure) {
    return failure.what();
}

// A fault in another export's line is only a warning.
void check_fstab(const std::string& source) {
    const Fstab fstab = read_fstab(source);
    for (const int number : fstab.bad_lines)
        line("warn", "fstab",
             fmt::format("mount(8) cannot read line {}; write a space in a name as \\040", number));
    for (const FstabEntry& entry : fstab.entries) {
        const std::string fault = fault_in(entry), which = "the line for " + printable(entry.mountpoint);
        if (fault.empty() && entry.wanted)
            line("ok", "fstab", which + " has valid options, and waits for the network");
        if (fault.empty()) continue;
        const std::string advice = fmt::format("{}: {}", which, fault);
        if (entry.wanted) failed("fstab", advice);
        line("warn", "fstab", advice);
    }
    if (std::ranges::none_of(fstab.entries, &FstabEntry::wanted))
        line("ok", "fstab", "no line of type rdma-fuse names " + printable(source));
}

}  // namespace

Exit doctor(const Options& options) try {
    base::log::set_level(options.log_level == base::log::Level::debug ? options.log_level
                                                                      : base::log::Level::error);
    check_fuse();
    Doctor(options).run();
    check_fstab(options.spec.source);
    return Exit::success;
} catch (const Diagnosed&) {
    return Exit::failure;
}

}  // namespace fuse
