#pragma once

#include "xprt/connection.h"
#include "xprt/rdma/verbs.h"

namespace xprt::rdma {

class RemovalWatch;

// A connection manager id with an event channel of its own. Destroying it abandons any step under way.
class CmId {
public:
    [[nodiscard]] static base::Result<std::unique_ptr<CmId>> create();
    ~CmId();

    [[nodiscard]] rdma_cm_id& id() const { return *id_; }

    // Finds the device and the route.
    base::Task<base::Result<>> resolve(const ConnectOptions& options);
    // Returns the server's private data.
    base::Task<base::Result<std::vector<uint8_t>>> connect(rdma_conn_param& parameters,
                                                           const ConnectOptions& options);
    // Calls `ended` once, from the loop, when the connection or its device goes. It may destroy this.
    void on_end(std::function<void(const base::Error&)> ended);

private:
    friend class RemovalWatch;
    struct Event {
        rdma_cm_event_type type;
        int status = 0;
        std::vector<uint8_t> private_data;
    };

    CmId() = default;
    std::optional<Event> take_event();
    // Waits for the next event, and fails unless it is `wanted`.
    base::Task<base::Result<Event>> expect(rdma_cm_event_type wanted, base::Time deadline,
                                           const std::stop_token& stop);
    [[nodiscard]] base::Error explain(const Event& event) const;
    void watch();
    void wake();
    void device_removed();

    std::shared_ptr<RemovalWatch> removals_;  // outlives the id, which holds the device open
    Owned<rdma_event_channel, rdma_destroy_event_channel> channel_;
    Owned<rdma_cm_id, rdma_destroy_id> id_;
    std::optional<base::Watch> watch_;
    Address remote_;
    bool removed_ = false;
    base::Timer removal_notice_;
    base::Condition changed_;
    std::function<void(const base::Error&)> ended_;
};

}  // namespace xprt::rdma
