#include "xprt/rdma/cm.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/netlink.h>

#include <algorithm>
#include <set>

#include "xprt/rdma/topology.h"
#include "xprt/watched.h"

namespace xprt::rdma {

namespace {

// 4.096 us * 2^17 is 0.54 s. With the retries, a peer that is silent for 4 s counts as dead.
constexpr uint8_t kAckTimeout = 17;

// librdmacm keeps every device that it has used open until it rescans, and removing a software device
// blocks until then. A rescan opens all the others, so it is asked for only when one has gone.
std::set<ibv_device*> release_removed_devices(bool one_has_gone = false) {
    thread_local std::set<ibv_device*> known;
    const DeviceList list;
    std::set<ibv_device*> present(list.devices().begin(), list.devices().end());
    if (present.empty()) return present;
    if (one_has_gone || !std::includes(present.begin(), present.end(), known.begin(), known.end())) {
        const Owned<ibv_context*, rdma_free_devices> rescanned(rdma_get_devices(nullptr));
    }
    known = present;
    return present;
}

// A socket that hears of every device that comes or goes, or -1.
int open_uevents() {
    const int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_KOBJECT_UEVENT);
    const sockaddr_nl from_kernel{.nl_family = AF_NETLINK, .nl_groups = 1};
    std::ignore = bind(fd, reinterpret_cast<const sockaddr*>(&from_kernel), sizeof from_kernel);
    return fd;
}

// Reads what is waiting. True if a verbs device has gone, or events were lost.
bool read_removals(int uevents) {
    bool removed = false;
    for (std::array<char, 4096> buffer{};;) {
        const ssize_t size = read(uevents, buffer.data(), buffer.size());
        if (size < 0 && errno != ENOBUFS) return removed;
        const std::string_view event(buffer.data(), std::max<ssize_t>(size, 0));
        removed |= size < 0 || (event.starts_with("remove@") &&
                                event.find("SUBSYSTEM=infiniband_verbs") != std::string_view::npos);
    }
}

}  // namespace

// The kernel may wait for a device to be closed before it tells any CM id of the removal, and it tells
// nobody about a device that was used earlier. What it does first is to delete the device's node, with a
// uevent. inotify would tell too, but a user has only 128 instances for all mounts and other programs.
class RemovalWatch {
public:
    static std::shared_ptr<RemovalWatch> shared() {
        thread_local std::weak_ptr<RemovalWatch> current;
        auto watch = current.lock();
        if (!watch) current = watch = std::make_shared<RemovalWatch>();
        return watch;
    }

    RemovalWatch() {
        const int fd = open_uevents();
        if (fd < 0) return;
        uevents_.emplace(fd);
        watch();
    }
    ~RemovalWatch() { release_removed_devices(second_look_.pending()); }

    std::set<CmId*> ids;

private:
    void watch() {
        uevents_->watch().once(base::Watch::For::reading, [this] {
            if (read_removals(uevents_->fd())) {
                let_go();
                // A scan that runs during the removal can fail, or still show the device.
                second_look_.start(std::chrono::milliseconds(500), [this] { let_go(); });
            }
            watch();
        });
    }

    void let_go() {
        const std::set<ibv_device*> present = release_removed_devices(true);
        for (CmId* cm : ids) {
            const ibv_context* context = cm->id().verbs;
            if (context != nullptr && !present.contains(context->device)) cm->device_removed();
        }
    }

    std::optional<Watched> uevents_;
    base::Timer second_look_;
};

base::Result<std::unique_ptr<CmId>> CmId::create() {
    if (release_removed_devices().empty()) return no_device();
    std::unique_ptr<CmId> cm(new CmId);
    cm->removals_ = RemovalWatch::shared();
    cm->channel_.reset(rdma_create_event_channel());
    if (!cm->channel_ && (errno == ENODEV || errno == ENOENT)) return no_device();
    if (!cm->channel_) return verb_failure("open /dev/infiniband/rdma_cm");
    fcntl(cm->channel_->fd, F_SETFL, O_NONBLOCK);
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(cm->channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0) {
        return verb_failure("create an RDMA connection id");
    }
    cm->id_.reset(id);
    cm->watch_.emplace(cm->channel_->fd);
    cm->removals_->ids.insert(cm.get());
    uint8_t timeout = kAckTimeout;
    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
    return cm;
}

CmId::~CmId() {
    removals_->ids.erase(this);
}

std::optional<CmId::Event> CmId::take_event() {
    if (removed_) return Event{RDMA_CM_EVENT_DEVICE_REMOVAL};
    rdma_cm_event* raw = nullptr;
    if (rdma_get_cm_event(channel_.get(), &raw) != 0) {
        if (errno == EAGAIN) return std::nullopt;
        return Event{RDMA_CM_EVENT_CONNECT_ERROR, -errno};
    }
    Event event{raw->event, raw->status};
    const auto* data = static_cast<const uint8_t*>(raw->param.conn.private_data);
    if (event.type == RDMA_CM_EVENT_ESTABLISHED && data != nullptr) {
        event.private_data.assign(data, data + raw->param.conn.private_data_len);
    }
    rdma_ack_cm_event(raw);
    return event;
}

base::Error CmId::explain(const Event& event) const {
    const std::string server = remote_.to_string();
    switch (event.type) {
        case RDMA_CM_EVENT_ADDR_ERROR:
        case RDMA_CM_EVENT_ROUTE_ERROR:
            return {EHOSTUNREACH,
                    fmt::format("no route to {} through an RDMA device; check that the server is "
                                "up and on a network that 'rdma link' shows, or mount with "
                                "proto=tcp",
                                remote_.host())};
        case RDMA_CM_EVENT_REJECTED:
            return {ECONNREFUSED,
                    fmt::format("nothing is listening for RDMA at {}; set rdma=y under [nfsd] in "
                                "the server's /etc/nfs.conf, or check the port",
                                server)};
        case RDMA_CM_EVENT_UNREACHABLE:
            return {ETIMEDOUT,
                    fmt::format("no answer over RDMA from {}; check that the server is up and has an "
                                "RDMA device on this network",
                                server)};
        case RDMA_CM_EVENT_DISCONNECTED: return {ECONNRESET, "the server closed the connection"};
        case RDMA_CM_EVENT_DEVICE_REMOVAL: return {ENODEV, "the RDMA device was removed"};
        case RDMA_CM_EVENT_ADDR_CHANGE: return {ECONNRESET, "the local address moved to another device"};
        default:
            return {ECONNABORTED, fmt::format("the RDMA connection to {} failed: {}, status {}", server,
                                              rdma_event_str(event.type), event.status)};
    }
}

base::Task<base::Result<CmId::Event>> CmId::expect(rdma_cm_event_type wanted, base::Time deadline,
                                                   const std::stop_token& stop) {
    const WakeOnStop waker(stop, changed_);
    for (;;) {
        std::optional<Event> event = take_event();
        const base::Duration left = deadline - base::Clock::now();
        if (!event && (left <= base::Duration::zero() || stop.stop_requested())) {
            const bool routed = wanted == RDMA_CM_EVENT_ESTABLISHED;
            event.emplace().type = routed ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_ADDR_ERROR;
        }
        if (event && event->type == wanted) co_return std::move(*event);
        if (event) co_return tl::unexpected(explain(*event));
        watch();
        co_await changed_.wait_for(left);
    }
}

base::Task<base::Result<>> CmId::resolve(const ConnectOptions& options) {
    remote_ = options.remote;
    auto* local = options.local ? const_cast<sockaddr*>(options.local->get()) : nullptr;
    const auto no_route = [this] { return tl::unexpected(explain({RDMA_CM_EVENT_ADDR_ERROR})); };
    // The kernel can miss the neighbour's answer and look again only when its time is up, so it gets little.
    constexpr std::chrono::milliseconds kRound{1000};
    // A neighbour that is silent for this long is not there.
    constexpr base::Duration kNeighbourPatience = std::chrono::seconds(5);
    base::Time deadline = base::Clock::now() + std::min(options.timeout, kNeighbourPatience);
    for (;;) {
        const base::Time started = base::Clock::now();
        if (rdma_resolve_addr(&id(), local, const_cast<sockaddr*>(remote_.get()), kRound.count()) != 0) {
            if (local == nullptr) co_return no_route();
            co_return base::fail(EHOSTUNREACH, fmt::format("no RDMA device has the local address {}; check "
                                                           "'rdma link' and 'ip address'",
                                                           options.local->host()));
        }
        const auto address = co_await expect(RDMA_CM_EVENT_ADDR_RESOLVED, deadline, options.stop);
        if (address) break;
        const base::Time now = base::Clock::now();
        const bool timed_out = address.error().code == EHOSTUNREACH && now - started > kRound / 2;
        if (!timed_out || now >= deadline || options.stop.stop_requested()) co_return base::fail(address);
    }
    // On InfiniBand this asks the subnet manager, which the whole fabric may be asking.
    const auto limit = std::chrono::ceil<std::chrono::milliseconds>(options.timeout);
    if (rdma_resolve_route(&id(), static_cast<int>(limit.count())) != 0) co_return no_route();
    deadline = base::Clock::now() + limit;
    const auto route = co_await expect(RDMA_CM_EVENT_ROUTE_RESOLVED, deadline, options.stop);
    if (!route) co_return base::fail(route);
    co_return base::Result<>();
}

base::Task<base::Result<std::vector<uint8_t>>> CmId::connect(rdma_conn_param& parameters,
                                                             const ConnectOptions& options) {
    const base::Time deadline = base::Clock::now() + options.timeout;
    if (rdma_connect(&id(), &parameters) != 0) co_return verb_failure("start an RDMA connection");
    auto event = co_await expect(RDMA_CM_EVENT_ESTABLISHED, deadline, options.stop);
    if (!event) co_return base::fail(event);
    co_return std::move(event->private_data);
}

void CmId::on_end(std::function<void(const base::Error&)> ended) {
    ended_ = std::move(ended);
    watch();
}

void CmId::watch() {
    watch_->once(base::Watch::For::reading, [this] { wake(); });
}

void CmId::wake() {
    if (!ended_) return changed_.notify_all();
    const std::optional<Event> event = take_event();
    if (!event) return watch();
    std::exchange(ended_, nullptr)(explain(*event));
}

// The notice comes from the loop, since it destroys ids while the watch is going through them.
void CmId::device_removed() {
    removed_ = true;
    removal_notice_.start({}, [this] { wake(); });
}

}  // namespace xprt::rdma
