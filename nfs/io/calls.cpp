#include "nfs/io/calls.h"

namespace nfs {

base::Task<Answer> Calls::call(Node& node, Compound& compound, const Caller& caller,
                               Client::Opening* opening) {
    const Caller fitted = fit_groups(caller, node);
    Answer response = co_await use_.client.call(compound, fitted, opening);
    if (response ? response->status == Status::access : response.error().code == EACCES)
        Nodes::revoke(node, caller.identity.uid());
    if (!response) {
        if (response.error().code == ESTALE) note_stale(node);
        co_return response;
    }
    const std::vector<Attributes*> named = response->with_names();
    for (Attributes* attributes : named) co_await use_.id_map.resolve(*attributes);
    co_return response;
}

Caller Calls::fit_groups(Caller caller, const Node& node) {
    if (!caller.identity.has_too_many_groups()) return caller;
    std::vector<uint32_t> wanted;
    for (const Node* each : {&node, static_cast<const Node*>(node.parent())}) {
        if (each == nullptr) continue;
        wanted.push_back(each->stat().gid);
        for (const Ace& ace : each->acl()) {
            if (ace.who == Ace::Who::group && ace.id) wanted.push_back(*ace.id);
        }
    }
    caller.identity.prefer_groups(wanted);
    return caller;
}

void Calls::note_stale(Node& node) {
    Node* each = &node;
    for (unsigned depth = 0; each != nullptr && depth < kMaxDepth; ++depth, each = each->parent())
        use_.nodes.expire(*each);
}

Outcome<> Calls::refresh(Node& node, const Caller& caller) {
    ++use_.monitor.counters.attribute_misses;
    Compound compound("GETATTR");
    const auto attributes = compound.putfh(node.handle()).getattr(use_.mounted.attributes);
    const Answer response = co_await call(node, compound, caller);
    if (!response) co_return base::fail(response);
    use_.nodes.judge(node, *response[attributes], response->sent);
    co_return base::Result<>{};
}

Outcome<Calls::Access> Calls::send_access(Node& node, const Caller& caller) {
    Compound compound("ACCESS");
    const auto attributes = compound.putfh(node.handle()).getattr(use_.mounted.attributes);
    const auto allowed = compound.access();
    const Answer response = co_await call(node, compound, caller);
    if (!response) co_return base::fail(response);
    const Evidence evidence = use_.nodes.judge(node, *response[attributes], response->sent);
    use_.nodes.grant(node, caller.identity, *response[allowed], evidence);
    co_return Access{evidence, *response[allowed]};
}

Outcome<Evidence> Calls::ask_access(Node& node, const Caller& caller, uint32_t wanted) {
    const base::Result<Access> access = co_await send_access(node, caller);
    if (!access) co_return base::fail(access);
    if ((wanted & ~access->allowed) != 0) co_return base::fail(EACCES);
    co_return access->evidence;
}

Outcome<uint32_t> Calls::rights(Node& node, const Caller& caller, uint32_t wanted) {
    const FileType type = node.stat().type;
    const uint32_t known = rights::of_access(use_.nodes.allowed(node, caller.identity, base::now()), type);
    if ((wanted & ~known) == 0) co_return known;
    const base::Result<Access> access = co_await send_access(node, caller);
    if (!access) co_return base::fail(access);
    co_return rights::of_access(access->allowed, type);
}

Outcome<> Calls::check_access(Node& node, const Caller& caller, uint32_t wanted) {
    if (use_.nodes.allows(node, caller.identity, wanted, base::now())) co_return base::Result<>{};
    const base::Result<Evidence> allowed = co_await ask_access(node, caller, wanted);
    if (!allowed) co_return base::fail(allowed);
    co_return base::Result<>{};
}

}  // namespace nfs
