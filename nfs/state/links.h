#pragma once

#include <boost/intrusive/list.hpp>
#include <map>
#include <memory>
#include <stop_token>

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
    bool leads = false;  // no earlier link has this path
    std::shared_ptr<xprt::Connection> connection;
    xprt::Address address;  // where `connection` leads
    bool trusted = false;   // that address is the server's, so it may say that the session is gone
    bool successor =
        false;             // the server's name gives that address, and none that is known to be the server's
    bool bound = false;    // to the current session
    bool refused = false;  // the address is another server's
    bool resting = false;  // it has no connection, and seeks none
    base::Time needed_until;
    unsigned tries = 0;         // to connect, since it last joined the session
    std::stop_source attempts;  // to connect
    base::Condition changed;

    boost::intrusive::list<Outstanding> outstanding;  // oldest first
    size_t load = 0;                                  // their bytes
    base::Time last_reply;

    bool lost = false;  // its latest connection, against its will
    uint64_t reconnects = 0;
    uint64_t calls = 0;
    bool served = false;  // a caller has had an answer through it since it joined the session
    uint64_t earlier_credit_waits = 0;
    std::string last_error;
    xprt::ConnectionInfo last_info;

    [[nodiscard]] bool connected() const { return connection && connection->connected(); }
    [[nodiscard]] bool usable() const { return bound && connected(); }
    void disconnect(std::string why);
    void rest();
};

// Makes the links' connections and spreads calls over them. Links wake as calls crowd, and all but one rest
// again when they have had none for a while. It knows nothing of NFS.
class Links {
public:
    Links(const Config& config, xprt::Pool& pool, xprt::CallbackHandler on_callback);

    // The link to the server that the user named.
    [[nodiscard]] Link& anchor() { return *anchor_; }
    [[nodiscard]] const std::vector<std::unique_ptr<Link>>& all() const { return links_; }
    [[nodiscard]] bool any_usable() const;
    // A usable link, or null. Small calls have the first one while it has room; others take the least loaded.
    // If that is crowded, another link wakes for later calls.
    [[nodiscard]] Link* pick(size_t bytes);
    // An earlier link is usable too, so this one may rest once it is not needed.
    [[nodiscard]] bool is_spare(const Link& link) const;
    // Wakes a link on each path if none is usable.
    void cover_outage();

    // Tries each of the link's addresses once.
    base::Task<base::Result<>> connect(Link& link);
    // Returns when the link is connected, or close() is called. Meanwhile it tries, or rests if it may.
    base::Task<> reconnect(Link& link);
    // The link has joined the session, so its address leads to the server.
    void admit(Link& link);
    // The server is now the one that this link leads to, and what other addresses have proved is void.
    void move_to(Link& link);

    void close();
    base::Task<> join() { return attempts_.join(); }
    void report(Report& report) const;

    [[nodiscard]] static unsigned count(const Config& config);

private:
    struct Target {
        xprt::Address address;
        bool trusted = false;
        bool successor = false;
    };
    struct Round;

    [[nodiscard]] Link* least_loaded(size_t bytes) const;
    base::Task<base::Result<Target>> choose_target(Link& link, unsigned number);
    base::Task<base::Result<>> connect_to(Link& link, Target target, base::Duration timeout,
                                          std::stop_token stop);
    base::Task<> attempt(Link& link, std::shared_ptr<Round> round);
    base::Task<> keep_trying(Link& link);
    [[nodiscard]] bool is_needed(const Link& link) const;

    const Config& config_;
    xprt::Pool& pool_;
    xprt::CallbackHandler on_callback_;
    std::vector<std::unique_ptr<Link>> links_;
    Link* anchor_ = nullptr;
    // By Link::remote, the latest first. A name may give other addresses each time that it is asked.
    std::map<std::string, std::vector<xprt::Address>> proven_;
    std::vector<xprt::Address> server_addresses_;  // for when the name service is down too
    base::TaskGroup attempts_;
    bool closed_ = false;
};

}  // namespace nfs
