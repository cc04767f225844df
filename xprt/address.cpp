#include <fmt/core.h>
#include <netdb.h>

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>

#include "base/text.h"
#include "xprt/connection.h"

namespace xprt {

namespace {

using Tcp = asio::ip::tcp;

Tcp::endpoint to_endpoint(const Address& address) {
    Tcp::endpoint endpoint;
    std::memcpy(endpoint.data(), address.get(), address.size());
    return endpoint;
}

}  // namespace

socklen_t Address::size() const {
    return storage.ss_family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
}

std::string Address::host() const {
    return to_endpoint(*this).address().to_string();
}

std::string Address::to_string() const {
    const uint16_t port = to_endpoint(*this).port();
    if (storage.ss_family == AF_INET6) return fmt::format("[{}]:{}", host(), port);
    return fmt::format("{}:{}", host(), port);
}

base::Task<base::Result<std::vector<Address>>> resolve(const std::string& host, uint16_t port, int family) {
    std::vector<Address> addresses;
    const auto add = [&](const asio::ip::address& found) {
        const Tcp::endpoint endpoint(found, port);
        if (family != AF_UNSPEC && family != endpoint.protocol().family()) return;
        std::memcpy(&addresses.emplace_back().storage, endpoint.data(), endpoint.size());
    };

    // A numeric address does not queue behind lookups that wait for a name server.
    asio::error_code error;
    const asio::ip::address numeric = asio::ip::make_address(host, error);
    if (error) {
        base::Condition finished;
        Tcp::resolver resolver(base::Loop::current().context());
        resolver.async_resolve(host, "0", Tcp::resolver::numeric_service,
                               [&](asio::error_code outcome, const Tcp::resolver::results_type& results) {
                                   error = outcome;
                                   for (const auto& result : results) add(result.endpoint().address());
                                   finished.notify_all();
                               });
        co_await finished.wait();
    } else {
        add(numeric);
    }

    if (!addresses.empty()) co_return addresses;
    const std::string name = base::printable(host);
    if (error) {
        co_return base::fail(EHOSTUNREACH, fmt::format("cannot resolve {}: {}; check the server's name", name,
                                                       error.message()));
    }
    co_return base::fail(EAFNOSUPPORT, fmt::format("{} has no IPv{} address; check the proto= option", name,
                                                   family == AF_INET6 ? 6 : 4));
}

}  // namespace xprt
