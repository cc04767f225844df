#pragma once

#include <boost/intrusive/list.hpp>
#include <memory>
#include <set>

#include "base/task_group.h"
#include "nfs/config.h"
#include "nfs/report.h"

namespace nfs {

// One of a session's paths to the server, and the connection that it has at present.
struct Link {
    struct Outstanding : boost::intrusive::list_base_hook<> {
        base::Time since;
    };

    std::string remote;  // a host name or address
    std::string local;   // empty for the route's choice
    std::shared_ptr<xprt::Connection> connection;
    std::string address;   // where `connection` leads
    bool trusted = false;  // that address is the server's, so it may say that the session is gone
    bool bound = false;    // to the current session
    bool refused = false;  // the address is another server's
    base::Condition changed;

    boost::intrusive::list<Outstanding> outstanding;  // oldest first
    size_t load = 0;                                  // their bytes
    base::Time last_reply;

    uint64_t connects = 0;
    uint64_t calls = 0;
    uint64_t earlier_credit_waits = 0;
    std::string last_error;
    xprt::ConnectionInfo last_info;

    [[nodiscard]] bool connected() const { return connection && connection->connected(); }
    [[nodiscard]] bool usable() const { return bound && connected(); }
    void disconnect(std::string why);
};

// Makes the links' connections and spreads calls over them. It knows nothing of NFS.
class Links {
public:
    Links(const Config& config, xprt::Pool& pool, xprt::CallbackHandler on_callback);

    // The link to the server that the user named.
    [[nodiscard]] Link& anchor() { return *anchor_; }
    [[nodiscard]] const std::vector<std::unique_ptr<Link>>& all() const { return links_; }
    [[nodiscard]] bool any_usable() const;
    // A usable link, or null. Small calls have the first one while it has room; others take the least loaded.
    [[nodiscard]] Link* pick(size_t bytes) const;

    // Tries each of the link's addresses once.
    base::Task<base::Result<>> connect(Link& link);
    // Tries until the link is connected, or close() is called.
    base::Task<> reconnect(Link& link);
    // Notes that the link's address leads to the server.
    void prove(Link& link);

    void close();
    base::Task<> join() { return attempts_.join(); }
    void report(Report& report) const;

    [[nodiscard]] static unsigned count(const Config& config);

private:
    base::Task<base::Result<std::vector<xprt::Address>>> addresses_of(Link& link);
    base::Task<base::Result<>> connect_to(Link& link, xprt::Address address, bool trusted);
    base::Task<> attempt(Link& link, unsigned number, std::shared_ptr<bool> failed);
    [[nodiscard]] bool proven(const xprt::Address& address) const { return proven_.contains(address.host()); }

    const Config& config_;
    xprt::Pool& pool_;
    xprt::CallbackHandler on_callback_;
    std::vector<std::unique_ptr<Link>> links_;
    Link* anchor_ = nullptr;
    std::set<std::string> proven_;
    std::vector<xprt::Address> server_addresses_;  // for when the name service is down too
    base::TaskGroup attempts_;
    bool closed_ = false;
};

}  // namespace nfs
