#include "nfs/ops/opener.h"

namespace nfs {

namespace {

constexpr uint32_t kSmallFile = 256 << 10;  // up to here, the data comes with the OPEN

// What ACCESS must allow. A server lets a file be opened for reading by someone who may only execute it.
uint32_t access_needed(OpenMode mode) {
    return mode.execute ? access::kExecute : mode.read ? access::kRead : 0;
}

bool is_no_regular_file(const base::Error& error) {
    const auto status = static_cast<Status>(error.status);
    return status == Status::noent || status == Status::isdir || status == Status::symlink ||
           status == Status::wrong_type;
}

}  // namespace

Outcome<Entry> Opener::open(Node& directory, std::string_view name, const Caller& caller, OpenMode mode) {
    if (name.size() > use_.mounted.info.max_name) co_return base::fail(ENAMETOOLONG);
    Turns::Turn name_turn(use_.turns, Turns::Kind::shared, &directory, name);
    co_await name_turn.wait(caller);
    const NodeRef expected = Names::node_of(directory, name);
    Turns::Turn node_turn(use_.turns, Turns::Kind::shared, expected.get());
    co_await node_turn.wait(caller);

    base::Result<Entry> entry = co_await open_known_name(directory, name, caller, mode);
    if (!entry || entry->file) co_return entry;
    ++use_.monitor.counters.open_misses;
    if (expected && mode.write) use_.client.give_back(expected->delegation());
    const uint32_t data = expected ? data_for(*expected, mode, kSmallFile) : 0;
    // Without data, one call brings all the attributes, so it is less likely to be overtaken again.
    const auto attempt = [&](int round) {
        return send_open(directory, name, caller, mode, round == 0 ? data : 0);
    };
    co_return co_await until_not_overtaken(attempt);
}

Outcome<FileRef> Opener::open(const NodeRef& node, const Caller& caller, OpenMode mode) {
    Turns::Turn turn(use_.turns, Turns::Kind::shared, node.get());
    co_await turn.wait(caller);
    base::Result<FileRef> file = co_await open_unasked(node, caller, mode);
    if (!file || *file) co_return file;

    ++use_.monitor.counters.open_misses;
    if (mode.write) use_.client.give_back(node->delegation());
    const Caller fitted = Calls::fit_groups(caller, *node);
    Compound compound("OPEN");
    compound.putfh(node->handle());
    Attempt attempt = add_open(compound, fitted, mode, {}, data_for(*node, mode, kSmallFile));
    attempt.opening.open->file = node->handle();
    const Answer response = co_await use_.calls.call(*node, compound, fitted, &attempt.opening);
    if (!response) co_return base::fail(response);
    absorb(*node, attempt, *response, caller);
    co_return co_await finish(node, attempt, *response, caller);
}

// Whether an open may take it that the name still leads to the node.
bool Opener::vouched_for(const Node& directory, std::string_view name, const NodeRef& node) const {
    const Name* known = Names::find(directory, name);
    if (known == nullptr || known->node() != node) return false;
    const base::Time now = base::now();
    if (use_.nodes.delegated(*node, now) && Names::seen_under(*known, *node->delegation())) return true;
    return !use_.config.cto && use_.names.time_left(*known, now).count() > 0;
}

// An entry without a file if the server has to be asked.
Outcome<Entry> Opener::open_known_name(Node& directory, std::string_view name, const Caller& caller,
                                       OpenMode mode) {
    const NodeRef node = Names::node_of(directory, name);
    if (!node || !node->is_regular() || !mode.only_reads() || !vouched_for(directory, name, node))
        co_return Entry{};
    const base::Result<> searchable = co_await use_.calls.check_access(directory, caller, access::kLookup);
    if (!searchable) co_return base::fail(searchable);
    base::Result<FileRef> file = co_await open_unasked(node, caller, mode);
    if (!vouched_for(directory, name, node)) co_return Entry{};
    if (!file) co_return base::fail(file);
    Entry entry = use_.names.entry_of(*Names::find(directory, name));
    entry.file = std::move(*file);
    co_return entry;
}

// An open for reading that the server need not hear of; null if it must.
Outcome<FileRef> Opener::open_unasked(const NodeRef& node, const Caller& caller, OpenMode mode) {
    if (!mode.only_reads()) co_return nullptr;
    if (use_.nodes.delegated(*node, base::now())) {
        const base::Result<> allowed = co_await use_.calls.check_access(*node, caller, access_needed(mode));
        if (!allowed) co_return base::fail(allowed);
    }
    const base::Time now = base::now();
    if (!use_.nodes.allows(*node, caller.identity, access_needed(mode), now)) co_return nullptr;
    std::shared_ptr<Open> open;
    if (use_.nodes.delegated(*node, now)) {
        use_.client.touch(*node->delegation(), now);
        open = use_.client.borrow(node->delegation(), caller);
    } else if (!use_.config.cto) {
        open = std::make_shared<Open>(use_.client, caller, share::kRead);
        open->file = node->handle();  // the first READ that reaches the server opens it
    } else {
        co_return nullptr;
    }
    ++use_.monitor.counters.open_hits;
    co_return use_.files.add(node, std::move(open), caller);
}

Outcome<Entry> Opener::send_open(Node& directory, std::string_view name, const Caller& caller, OpenMode mode,
                                 uint32_t data) {
    const NodeRef expected = Names::node_of(directory, name);
    const Caller fitted = expected ? Calls::fit_groups(caller, *expected) : caller;
    Compound compound("OPEN");
    compound.putfh(directory.handle());
    Attempt attempt = add_open(compound, fitted, mode, name, data);
    const Answer response = co_await use_.calls.call(directory, compound, fitted, &attempt.opening);
    if (!response) {
        if (is_no_regular_file(response.error())) use_.names.distrust(directory, name);
        if (expected && response.error().code == EACCES) Nodes::revoke(*expected, caller.identity.uid());
        co_return base::fail(response);
    }
    if (!response->done(attempt.opening.file)) co_return fail(response->status);
    Entry entry = absorb_named(directory, name, attempt, *response, caller);
    base::Result<FileRef> file = co_await finish(entry.node, attempt, *response, caller);
    if (failed_with(file, Status::stale)) co_return base::fail(kOvertaken);
    if (!file) co_return base::fail(file);
    entry.file = std::move(*file);
    co_return entry;
}

Entry Opener::absorb_named(Node& directory, std::string_view name, const Attempt& attempt, Response& response,
                           const Caller& caller) {
    const NodeRef node = use_.nodes.obtain(attempt.opening.open->file, FileType::regular);
    Evidence evidence(response.sent);
    // A delegation that came with the name has kept it as it was.
    if (absorb(*node, attempt, response, caller)) evidence.as_of = base::now();
    return use_.names.record(directory, name, node, evidence);
}

base::Task<bool> Opener::fetch_ahead(NodeRef node, Caller caller) {
    if (node->name() == nullptr) co_return false;
    const NodeRef directory = node->parent()->shared_from_this();
    const std::string name(node->name()->text());
    const Caller fitted = Calls::fit_groups(caller, *node);
    Compound compound("OPEN");
    compound.putfh(directory->handle());
    Attempt attempt = add_open(compound, fitted, {}, name, data_for(*node, {}, use_.mounted.rsize));
    attempt.opening.closed = compound.close(kCurrentStateid);
    const Answer response = co_await use_.calls.call(*directory, compound, fitted, &attempt.opening);
    if (!response || !response->done(attempt.opening.file)) co_return false;
    absorb_named(*directory, name, attempt, *response, caller);
    co_return attempt.opening.delegation != nullptr;
}

uint32_t Opener::data_for(const Node& node, OpenMode mode, uint32_t largest) const {
    const uint64_t size = node.stat().size;
    return node.is_regular() && size <= std::min(largest, use_.mounted.rsize) && !use_.blocks.has_any(node) &&
                   !mode.data_at_hand
               ? size
               : 0;
}

Opener::Attempt Opener::add_open(Compound& compound, const Caller& caller, OpenMode mode,
                                 std::string_view name, uint32_t data) const {
    Attempt attempt{mode, {std::make_shared<Open>(use_.client, caller, share_access(mode))}};
    OpenArguments arguments = use_.client.open_arguments(*attempt.opening.open, !mode.direct);
    if (!name.empty()) arguments.claim = OpenArguments::Claim::name;
    arguments.name = name;
    attempt.opening.result = compound.open(arguments);
    if (!name.empty()) attempt.opening.file = compound.getfh();
    // A reply with data cannot be cached, so it gets only attributes of a fixed size.
    const bool with_data = data > 0 && mode.only_reads() && !mode.direct;
    attempt.attributes = compound.getattr(with_data ? kVolatileAttrs : use_.mounted.attributes);
    if (access_needed(mode) != 0) attempt.allowed = compound.access();
    if (with_data) attempt.read = compound.read({}, 0, data);
    return attempt;
}

bool Opener::absorb(Node& node, const Attempt& attempt, Response& response, const Caller& caller) {
    const Attributes* attributes = response[attempt.attributes];
    if (attributes == nullptr) use_.nodes.expire(node);
    const Evidence evidence =
        attributes != nullptr ? use_.nodes.judge(node, *attributes, response.sent) : Evidence(response.sent);
    use_.nodes.resolve_doubt(node);
    if (const uint32_t* allowed = response[attempt.allowed])
        use_.nodes.grant(node, caller.identity, *allowed, evidence);
    if (const ReadResult* read = response[attempt.read]) {
        use_.monitor.counters.server_bytes_read += read->data.size();
        if (evidence.current && node.undisturbed_since(response.sent) && use_.writer.pending_end(node) == 0)
            use_.blocks.keep(node, *read, response.sent);
    }

    const std::shared_ptr<Delegation>& delegation = attempt.opening.delegation;
    if (use_.files.has_writer(node) || node.being_changed()) use_.client.give_back(delegation);
    if (!delegation || !delegation->usable) return false;
    if (delegation != node.delegation()) use_.client.give_back(Nodes::set_delegation(node, delegation));
    return true;
}

Outcome<FileRef> Opener::finish(const NodeRef& node, const Attempt& attempt, Response& response,
                                const Caller& caller) {
    const uint32_t needed = access_needed(attempt.mode);
    base::Result<> checked;
    if (const uint32_t* allowed = response[attempt.allowed]) {
        if ((needed & ~*allowed) != 0) checked = base::fail(EACCES);
    } else if (needed != 0) {
        checked = co_await use_.calls.check_access(*node, caller, needed);
    }
    if (checked && !node->complete()) checked = co_await use_.calls.refresh(*node, caller);
    if (!checked) co_return base::fail(checked);
    co_return use_.files.add(node, attempt.opening.open, caller);
}

}  // namespace nfs
