#pragma once

#include "nfs/proto/attributes.h"
#include "xprt/buffer.h"

// What operations answer.

namespace nfs {

// An operation that has been added to a COMPOUND. It is the only way to that operation's result, which has
// type T. A default one stands for an operation that was left out.
template <class T>
struct Asked {
    size_t operation = SIZE_MAX;
};

struct NoResult {};

struct SequenceResult {
    SessionId session{};
    uint32_t sequence = 0;
    uint32_t slot = 0;
    uint32_t highest_slot = 0;
    uint32_t target_highest_slot = 0;
    uint32_t flags = 0;

    static void fields(auto& self, auto& xdr) {
        xdr(self.session, self.sequence, self.slot, self.highest_slot, self.target_highest_slot, self.flags);
    }
};

struct OpenResult {
    Stateid id;
    ChangeInfo change;  // of the directory
    DelegationType delegation_type = DelegationType::none;
    Stateid delegation;
    bool recalled = false;  // the delegation is wanted back already
};

struct RenameResult {
    ChangeInfo source, target;
};

struct ReadResult {
    xprt::Buffer data;
    bool eof = false;
};

// Of WRITE and COPY.
struct WriteResult {
    uint64_t count = 0;
    Stability stability = Stability::unstable;
    Verifier verifier{};
};

struct DirEntry {
    uint64_t cookie = 0;
    std::string name;  // never empty, "." or "..", and without '/' or NUL
    Attributes attributes;
};

struct ReaddirResult {
    Verifier verifier{};
    std::vector<DirEntry> entries;
    bool eof = false;
};

struct XattrNames {
    uint64_t cookie = 0;
    std::vector<std::string> names;
    bool eof = false;
};

struct ServerIdentity {
    uint64_t minor_id = 0;
    std::string major_id;
    std::string scope;

    bool operator==(const ServerIdentity&) const = default;
    static void fields(auto& self, auto& xdr) { xdr(self.minor_id, self.major_id, self.scope); }
};

struct ExchangeIdResult {
    uint64_t client_id = 0;
    uint32_t sequence = 0;
    ServerIdentity server;
};

// Of CREATE_SESSION and BIND_CONN_TO_SESSION.
struct SessionResult {
    SessionId session{};
    bool backchannel = false;
    ChannelAttributes fore;  // CREATE_SESSION only
};

}  // namespace nfs
