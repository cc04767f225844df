#include "nfs/ops/lookups.h"

#include <sys/stat.h>

#include "nfs/ops/posix_acl.h"

namespace nfs {

namespace {

constexpr uint32_t kDataWithLookup = 60 << 10;  // of a file whose size is not known yet
constexpr uint32_t kOperationsWithOpen = 13;

}  // namespace

std::optional<Entry> Lookups::cached(const Node& directory, std::string_view name,
                                     const Caller& caller) const {
    const Name* known = Names::find(directory, name);
    if (known == nullptr) return std::nullopt;
    const base::Time now = base::now();
    Entry entry = use_.names.entry_of(*known);
    if (entry.valid_for.count() == 0 || (entry.node && !use_.nodes.fresh(*entry.node, now)) ||
        !use_.nodes.allows(directory, caller.identity, access::kLookup, now)) {
        return std::nullopt;
    }
    return entry;
}

Outcome<Entry> Lookups::ask(Node& directory, std::string_view name, const Caller& caller, Lookup how) {
    if (name.size() > use_.mounted.info.max_name) co_return base::fail(ENAMETOOLONG);
    // A name that has been seen before is most likely a directory, or a file whose data is cached.
    if (use_.mounted.max_operations < kOperationsWithOpen ||
        (!how.current && Names::node_of(directory, name)))
        how.open.reset();
    Turns::Turn turn(use_.turns, Turns::Kind::shared, how.open ? &directory : nullptr, name);
    co_await turn.wait(caller);
    const auto attempt = [&](int /*round*/) { return send_lookup(directory, name, caller, how); };
    co_return co_await until_not_overtaken(attempt);
}

Outcome<Entry> Lookups::send_lookup(Node& directory, std::string_view name, const Caller& caller,
                                    const Lookup& how) {
    Compound compound("LOOKUP");
    compound.putfh(directory.handle());
    const bool checks = !use_.nodes.allows(directory, caller.identity, access::kLookup, base::now());
    const auto directory_attributes =
        checks ? compound.getattr(use_.mounted.attributes) : Asked<Attributes>();
    const auto allowed = checks ? compound.access() : Asked<uint32_t>();
    const auto handle = compound.rest_may_fail().lookup(name).getfh();
    const auto attributes = compound.getattr(use_.mounted.attributes);
    Opener::Attempt attempt;
    if (how.open) {
        const uint32_t data = how.open->data_at_hand ? 0 : std::min(kDataWithLookup, use_.mounted.rsize);
        // By name again, since a delegation does not cover a rename that came between LOOKUP and OPEN.
        compound.putfh(directory.handle());
        attempt = use_.opener.add_open(compound, caller, *how.open, name, data);
    }
    const Answer response = co_await use_.calls.call(directory, compound, caller, &attempt.opening);
    if (!response) co_return base::fail(response);

    const Evidence evidence =
        checks ? use_.nodes.judge_in_passing(directory, *response[directory_attributes], response->sent)
               : Evidence(response->sent);
    if (checks) use_.nodes.grant(directory, caller.identity, *response[allowed], evidence);
    const bool stale = response->status == Status::stale;
    if (stale && response->done(handle)) co_return base::fail(kOvertaken);
    if (!response->done(attributes)) {
        if (response->status != Status::noent && !stale) co_return fail(response->status);
        co_return use_.names.record(directory, name, nullptr, evidence);
    }
    const NodeRef node = use_.nodes.obtain(*response[handle], *response[attributes], response->sent);
    if (!node) co_return base::fail(EIO, "the server gave no file type");
    if (node == use_.mounted.root) co_return base::fail(ELOOP);
    if (!response->done(attempt.opening.file)) co_return use_.names.record(directory, name, node, evidence);

    const bool replaced = *response[attempt.opening.file] != node->handle();
    if (replaced || !node->is_regular()) use_.client.give_back(attempt.opening.delegation);
    if (replaced) co_return base::fail(kOvertaken);
    ++use_.monitor.counters.open_misses;
    Evidence of_name = evidence;
    const bool delegated = use_.opener.absorb(*node, attempt, *response, caller);
    if (delegated) of_name.as_of = base::now();
    Entry entry = use_.names.record(directory, name, node, of_name);
    if (!node->is_regular() || (delegated && !how.current)) co_return entry;
    base::Result<FileRef> file = co_await use_.opener.finish(node, attempt, *response, caller);
    if (failed_with(file, Status::stale)) co_return base::fail(kOvertaken);
    if (file) entry.file = std::move(*file);
    co_return entry;
}

Outcome<> Lookups::check_path(Node* directory, const Caller& caller) {
    NodeRef held;
    for (unsigned depth = 0; depth < kMaxDepth && directory != nullptr;
         ++depth, directory = directory->parent()) {
        if ((directory->stat().mode & S_IXOTH) != 0 && directory->acl().empty()) continue;
        if (use_.nodes.allows(*directory, caller.identity, access::kLookup, base::now()) ||
            (local_rights(*directory, caller.identity) & rights::kExecute) == 0)
            continue;
        held = directory->shared_from_this();
        const base::Result<> allowed = co_await use_.calls.check_access(*held, caller, access::kLookup);
        if (!allowed && allowed.error().code == EACCES) co_return allowed;
    }
    co_return base::Result<>{};
}

}  // namespace nfs
