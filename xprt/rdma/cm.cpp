#include "xprt/rdma/cm.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/inotify.h>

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

int milliseconds_until(base::Time deadline) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - base::Clock::now());
    return static_cast<int>(std::clamp<int64_t>(left.count(), 1, INT32_MAX));
}

}  // namespace

// The kernel may wait for a device to be closed before it tells any CM id of the removal, and it tells
// nobody about a device that was used earlier. What it does first is to delete the device's node.
class RemovalWatch {
public:
    static std::shared_ptr<RemovalWatch> shared() {
        thread_local std::weak_ptr<RemovalWatch> current;
        auto watch = current.lock();
        if (!watch) current = watch = std::make_shared<RemovalWatch>();
        return watch;
    }

    RemovalWatch() {
        const int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        if (fd < 0) return;
        inotify_.emplace(fd);
        inotify_add_watch(fd, "/dev/infiniband", IN_DELETE);
        watch();
    }
    ~RemovalWatch() { release_removed_devices(second_look_.pending()); }

    std::set<CmId*> ids;

private:
    void watch() {
        inotify_->watch().once(base::Watch::For::reading, [this] {
            std::array<char, 4096> events{};
            while (read(inotify_->fd(), events.data(), events.size()) > 0) {
            }
            let_go();
            // A scan that runs during the removal can fail, or still show the device.
            second_look_.start(std::chrono::milliseconds(500), [this] { let_go(); });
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

    std::optional<Watched> inotify_;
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

base::Task<base::Result<CmId::Event>> CmId::expect(rdma_cm_event_type wanted, base::Time deadline) {
    for (;;) {
        std::optional<Event> event = take_event();
        const base::Duration left = deadline - base::Clock::now();
        if (!event && left <= base::Duration::zero()) {
            const bool routed = wanted == RDMA_CM_EVENT_ESTABLISHED;
            event.emplace().type = routed ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_ADDR_ERROR;
        }
        if (event && event->type == wanted) co_return std::move(*event);
        if (event) co_return tl::unexpected(explain(*event));
        watch();
        co_await changed_.wait_for(left);
    }
}

base::Task<base::Result<>> CmId::resolve(const ConnectOptions& options, base::Time deadline) {
    remote_ = options.remote;
    auto* local = options.local ? const_cast<sockaddr*>(options.local->get()) : nullptr;
    const auto no_route = [this] { return tl::unexpected(explain({RDMA_CM_EVENT_ADDR_ERROR})); };
    // The kernel can miss the neighbour's answer and look again only when its time is up, so it gets little.
    constexpr std::chrono::milliseconds kRound{1000};
    for (;;) {
        const base::Time started = base::Clock::now();
        if (rdma_resolve_addr(&id(), local, const_cast<sockaddr*>(remote_.get()), kRound.count()) != 0) {
            if (local == nullptr) co_return no_route();
            co_return base::fail(EHOSTUNREACH, fmt::format("no RDMA device has the local address {}; check "
                                                           "'rdma link' and 'ip address'",
                                                           options.local->host()));
        }
        const auto address = co_await expect(RDMA_CM_EVENT_ADDR_RESOLVED, deadline);
        if (address) break;
        const base::Time now = base::Clock::now();
        const bool timed_out = address.error().code == EHOSTUNREACH && now - started > kRound / 2;
        if (!timed_out || now >= deadline) co_return base::fail(address);
    }
    if (rdma_resolve_route(&id(), milliseconds_until(deadline)) != 0) co_return no_route();
    const auto route = co_await expect(RDMA_CM_EVENT_ROUTE_RESOLVED, deadline);
    if (!route) co_return base::fail(route);
    co_return base::Result<>();
}

base::Task<base::Result<std::vector<uint8_t>>> CmId::connect(rdma_conn_param& parameters,
                                                             base::Time deadline) {
    if (rdma_connect(&id(), &parameters) != 0) co_return verb_failure("start an RDMA connection");
    auto event = co_await expect(RDMA_CM_EVENT_ESTABLISHED, deadline);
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
