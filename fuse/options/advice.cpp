#include "fuse/options/advice.h"

#include <fmt/core.h>

#include "base/text.h"

namespace fuse {

std::string advise(const Options& options, const base::Error& error) {
    std::string reason = base::describe(error);
    const nfs::Config& config = options.config;
    const bool unanswered =
        error.code == ECONNREFUSED || error.code == ETIMEDOUT || error.code == EHOSTUNREACH;
    if (config.protocol != xprt::Protocol::rdma || (!unanswered && error.code != ENODEV)) return reason;

    const char* tcp = config.family == AF_INET6 ? "proto=tcp6" : "proto=tcp";
    if (unanswered && config.port == kTcpPort) {
        return fmt::format(
            "{} does not answer RDMA on port {}, which is NFS's port for TCP; {} {}, or leave out "
            "port= for RDMA",
            base::printable(config.server), kTcpPort, options.names_protocol ? "change to" : "add", tcp);
    }
    if (options.names_protocol) return reason;
    return fmt::format("RDMA is the default, so for TCP add {} to the options. For RDMA: {}", tcp, reason);
}

}  // namespace fuse
