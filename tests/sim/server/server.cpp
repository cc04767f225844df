// Restarts, state and callbacks.

#include "tests/sim/server/server.h"

#include "tests/sim/server/execution.h"
#include "tests/sim/trace.h"

namespace sim {

namespace {

constexpr uint32_t kCbRecall = 4, kCbRecallAny = 8, kCbSequence = 11, kCbNotifyLock = 13;

std::string encoded(const auto&... values) {
    xprt::Encoder out;
    out(values...);
    return std::string(as_text(out.bytes()));
}

}  // namespace

std::string handle_of(Ino number) {
    return encoded(number);
}

nfs::Stateid State::stateid() const {
    nfs::Stateid stateid{.seqid = 1};
    std::memcpy(stateid.other.data(), &id, sizeof id);
    return stateid;
}

uint64_t State::id_of(const nfs::Stateid& stateid) {
    uint64_t number = 0;
    std::memcpy(&number, stateid.other.data(), sizeof number);
    return number;
}

std::shared_ptr<Peer> Session::callback_path() const {
    for (const auto& peer : backchannel) {
        if (peer->alive()) return peer;
    }
    return nullptr;
}

base::Task<std::optional<Answer>> Server::execute(const Request& request) {
    Execution execution(*this, request);
    co_return co_await execution.run();
}

void Server::restart() {
    note("server: restarts");
    if (!in_grace()) awaited_.clear();
    for (const auto& [id, client] : clients) awaited_.insert(client.owner);
    grace_ends_ = base::now() + kLease;
    recovering.set(!awaited_.empty());
    ++boot;
    clients.clear();
    sessions.clear();
    states.clear();
    lock_waiters.clear();
    disk.crash(random);
}

void Server::note_reclaim_complete(const Client& client) {
    awaited_.erase(client.owner);
    if (awaited_.empty()) recovering.set(false);
}

base::Task<> Server::stop() {
    stopping_ = true;
    co_await callbacks_.join();
}

State& Server::add(State state) {
    const uint64_t id = state.id = new_id();
    return states[id] = std::move(state);
}

bool Server::is_stale(const Inode& inode) {
    if (inode.links > 0) return false;
    return !traits.keeps_removed_files || !find([&](State& state) { return state.file == inode.number; });
}

// NFS4ERR_FILE_OPEN also comes by chance, as it would for another client's CLOSE that is still on its way.
Status Server::check_closed(const Inode& directory, Ino file) {
    if (directory.when_open == Status::ok) return Status::ok;
    const bool open =
        find([file](State& each) { return each.kind == State::Kind::open && each.file == file; }) != nullptr;
    return open || (directory.when_open == Status::file_open && random.one_in(16)) ? directory.when_open
                                                                                   : Status::ok;
}

void Server::note_unlinked(Ino file) {
    if (file != 0 && is_stale(disk.at(file)))
        std::erase_if(states, [file](auto& each) { return each.second.file == file; });
}

Status Server::break_delegations(Ino file, uint64_t client) {
    Status status = Status::ok;
    for (auto& [id, state] : states) {
        if (state.kind != State::Kind::delegation || state.file != file || state.client == client) continue;
        recall(state);
        status = Status::delay;
    }
    return status;
}

void Server::recall(State& delegation) {
    if (!std::exchange(delegation.recalled, true)) callbacks_.spawn(keep_recalling(delegation));
}

void Server::recall_something() {
    if (states.empty()) return;
    State& state = random.among(states).second;
    if (state.kind != State::Kind::delegation) return;
    if (!random.one_in(4)) return recall(state);
    const uint32_t keep = random.below(3);
    callbacks_.spawn(call_back(state.client, encoded(kCbRecallAny, keep, 1U, 1U)));
}

// A recall is repeated until it is answered, and never after that.
base::Task<> Server::keep_recalling(State delegation) {
    const std::string operation = encoded(kCbRecall, delegation.stateid(), false, handle_of(delegation.file));
    while (states.contains(delegation.id) && !stopping_) {
        note("server: recalls #{} from m{}", delegation.file, clients.at(delegation.client).machine);
        const bool answered = co_await call_back(delegation.client, operation);
        if (answered) break;
        co_await base::sleep(100ms);
    }
}

void Server::notify_lock_waiters(Ino file) {
    std::erase_if(lock_waiters, [&](const auto& waiter) {
        const auto& [awaited, client, owner] = waiter;
        if (awaited != file || !traits.notifies_lock_waiters) return false;
        callbacks_.spawn(call_back(client, encoded(kCbNotifyLock, handle_of(file), client, owner)));
        return true;
    });
}

base::Task<bool> Server::call_back(uint64_t client, std::string operation) {
    const auto found = clients.find(client);
    if (found == clients.end() || !found->second.session) co_return false;
    Session& session = *found->second.session;
    const std::shared_ptr<Peer> peer = session.callback_path();
    if (!peer) co_return false;
    // No referring calls are listed, so a recall can overtake the reply that grants its delegation.
    const std::string arguments = encoded("", found->second.minor_version, 0U, 2U, kCbSequence, session.id,
                                          ++session.callbacks, 0U, 0U, false, 0U) +
                                  operation;
    co_return co_await peer->call_back(arguments);
}

}  // namespace sim
