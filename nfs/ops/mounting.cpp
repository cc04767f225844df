#include "nfs/ops/mounting.h"

#include <filesystem>

#include "base/text.h"

namespace nfs {

namespace {

tl::unexpected<base::Error> export_error(const Config& config, const base::Error& error) {
    const std::string source = config.server + ":" + base::printable(config.path);
    if (error.status == static_cast<uint32_t>(Status::wrongsec)) {
        return base::fail(EACCES, source + " is not exported with sec=sys: add that to the export's options");
    }
    switch (error.status != 0 ? error.code : 0) {
        case ENOENT:
            return base::fail(ENOENT,
                              source +
                                  " is not exported to this machine: check the path, which is relative "
                                  "to the server's NFSv4 root, and `exportfs -v` there");
        case ENOTDIR:
        case ELOOP:
            return base::fail(ENOTDIR, source + " is not a directory: mount the directory that holds it");
        case EACCES:
        case EPERM:
            return base::fail(
                EACCES, "the server denies access to " + source +
                            ": check the export's client list, and its `secure` option if you are not root");
        default: return base::fail(error.code, "cannot reach " + source + ": " + base::describe(error));
    }
}

uint32_t transfer_size(uint64_t wanted, uint64_t allowed, uint32_t message) {
    constexpr uint32_t kHeaders = 1024;
    return std::bit_floor(
        std::clamp<uint64_t>(std::min({wanted, allowed, uint64_t{message} - kHeaders}), 1024, 1 << 20));
}

Outcome<FileHandle> walk_to_export(const Config& config, Client& client) {
    FileHandle handle;
    for (const std::filesystem::path& part : (std::filesystem::path("/") / config.path).lexically_normal()) {
        if (part.empty()) continue;
        Compound compound("LOOKUP");
        const auto found =
            (handle.empty() ? compound.putrootfh() : compound.putfh(handle).lookup(part.native())).getfh();
        const Answer response = co_await client.call(compound, client.session().machine());
        if (!response) co_return base::fail(response);
        handle = *response[found];
    }
    co_return handle;
}

Outcome<Export> find_export(const Config& config, Client& client, IdMap& id_map, Nodes& nodes) {
    const Session& session = client.session();
    const base::Result<FileHandle> handle = co_await walk_to_export(config, client);
    if (!handle) co_return base::fail(handle);

    Export found;
    Compound limits("GETATTR");
    const auto info = limits.putfh(*handle).getattr_of_file_system({Attr::supported_attrs, Attr::lease_time,
                                                                    Attr::maxfilesize, Attr::maxname,
                                                                    Attr::maxread, Attr::maxwrite});
    Answer response = co_await client.call(limits, session.machine());
    if (!response) co_return base::fail(response);
    found.info = *response[info];
    found.info.max_name = std::clamp<uint32_t>(found.info.max_name, 14, 255);
    found.minor_version = session.minor_version();
    found.max_operations = session.limits().max_operations;
    found.rsize = transfer_size(config.rsize, found.info.max_read, session.limits().max_response);
    found.wsize = transfer_size(config.wsize, found.info.max_write, session.limits().max_request);
    if (config.acl && config.local_permissions) found.attributes.set(Attr::acl);

    Compound compound("GETATTR");
    const auto asked = compound.putfh(*handle).getattr(found.attributes);
    response = co_await client.call(compound, session.machine());
    if (!response) co_return base::fail(response);
    Attributes& attributes = *response[asked];
    co_await id_map.resolve(attributes);
    found.root = nodes.obtain(*handle, attributes, response->sent);
    if (!found.root || !found.root->is_directory()) co_return fail(Status::notdir);
    co_return found;
}

}  // namespace

Outcome<Export> mount_export(const Config& config, Client& client, IdMap& id_map, Nodes& nodes) {
    const base::Result<> started = co_await client.session().start();
    if (!started && started.error().code != EACCES && started.error().code != EPERM)
        co_return base::fail(started);
    base::Result<Export> found = fail(Status::access);
    if (started) found = co_await find_export(config, client, id_map, nodes);
    if (!found) co_return export_error(config, found.error());
    client.session().set_mounted(std::chrono::seconds(found->info.lease_seconds));
    co_return found;
}

}  // namespace nfs
