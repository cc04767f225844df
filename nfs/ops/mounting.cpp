#include "nfs/ops/mounting.h"

#include <deque>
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
        case ELOOP: return base::fail(ENOTDIR, source + " leads through too many symbolic links, or a loop");
        case ENOTDIR:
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

struct Place {
    FileHandle handle;
    std::filesystem::path path;  // without symbolic links
};

// Symbolic links are followed within the server's name space, whose root is its own parent.
Outcome<Place> walk_to_export(const Config& config, Client& client) {
    constexpr unsigned kMaxLinks = 40;  // as in any path on Linux
    const Caller& machine = client.session().machine();
    const Bitmap type{Attr::type};
    const std::filesystem::path whole = std::filesystem::path("/") / config.path;
    std::deque<std::filesystem::path> pending(whole.begin(), whole.end());
    std::vector<Place> trail;  // from the root
    for (unsigned links = 0; !pending.empty();) {
        const std::filesystem::path part = std::move(pending.front());
        pending.pop_front();
        if (part == ".." && trail.size() > 1) trail.pop_back();
        if (part.empty() || part == "." || part == "..") continue;
        if (part.is_absolute()) trail.clear();

        Compound compound("LOOKUP");
        const auto found =
            (trail.empty() ? compound.putrootfh() : compound.putfh(trail.back().handle).lookup(part.native()))
                .getfh();
        const auto attributes = compound.getattr(type);
        Answer response = co_await client.call(compound, machine);
        if (!response) co_return base::fail(response);
        if (response[attributes]->stat.type == FileType::directory) {
            trail.push_back({*response[found], trail.empty() ? "/" : trail.back().path / part});
            continue;
        }
        if (response[attributes]->stat.type != FileType::symlink || trail.empty())
            co_return fail(Status::notdir);
        if (++links > kMaxLinks) co_return fail(Status::symlink);

        Compound reading("READLINK");
        const auto text = reading.putfh(*response[found]).readlink();
        response = co_await client.call(reading, machine);
        if (!response) co_return base::fail(response);
        const std::filesystem::path target = *response[text];
        if (target.empty()) co_return fail(Status::noent);
        pending.insert(pending.begin(), target.begin(), target.end());
    }
    co_return trail.back();
}

Outcome<Export> find_export(const Config& config, Client& client, IdMap& id_map, Nodes& nodes) {
    const Session& session = client.session();
    const base::Result<Place> place = co_await walk_to_export(config, client);
    if (!place) co_return base::fail(place);
    const FileHandle& handle = place->handle;

    Export found;
    found.path = place->path;
    Compound limits("GETATTR");
    const auto info = limits.putfh(handle).getattr_of_file_system({Attr::supported_attrs, Attr::lease_time,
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
    const auto asked = compound.putfh(handle).getattr(found.attributes);
    response = co_await client.call(compound, session.machine());
    if (!response) co_return base::fail(response);
    Attributes& attributes = *response[asked];
    co_await id_map.resolve(attributes);
    found.root = nodes.obtain(handle, attributes, response->sent);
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

// ACCESS does not tell a read-only export from a caller without rights, and an empty SETATTR may move the
// change time. But no server links a directory, least of all into itself (RFC 8881 section 18.9.3), and
// knfsd and Ganesha look at the export first. Unlike REMOVE and RENAME, LINK waits for no grace period.
base::Task<bool> refuses_changes(Client& client, FileHandle directory) {
    Compound compound("LINK");
    compound.putfh(directory).savefh().link(".rdma-fuse-probe");
    const Answer response = co_await client.call(compound, client.session().machine());
    co_return !response && (response.error().code == EROFS || response.error().code == ESTALE);
}

}  // namespace nfs
