#pragma once

#include <bitset>

#include "nfs/proto/compound.h"

namespace nfs {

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
    DelegationType delegation_type = DelegationType::none;
    Stateid delegation;
    bool recalled = false;  // the delegation is wanted back already
};

struct DirEntry {
    uint64_t cookie = 0;
    std::string name;  // never empty, "." or "..", and without '/' or NUL
    Attributes attributes;
};

struct ServerIdentity {
    uint64_t minor_id = 0;
    std::string major_id;
    std::string scope;

    bool operator==(const ServerIdentity&) const = default;
    static void fields(auto& self, auto& xdr) { xdr(self.minor_id, self.major_id, self.scope); }
};

struct Handshake {
    uint64_t client_id = 0;  // EXCHANGE_ID
    uint32_t sequence = 0;
    ServerIdentity server;
    SessionId session{};  // CREATE_SESSION
    ChannelAttributes fore;
    bool backchannel = false;  // also BIND_CONN_TO_SESSION
};

// A COMPOUND's results, checked against what was asked. A member means something only if done() holds
// for an operation that fills it; where several do, it is the last one's.
struct Response {
    Status status = Status::ok;
    size_t completed = 0;  // operations that succeeded, so also the index of the one that failed
    std::bitset<96> succeeded;
    base::Time sent;     // the server executed it after this
    uint64_t epoch = 0;  // of the client id that it was executed under

    SequenceResult sequence;
    FileHandle handle;                   // GETFH
    std::vector<Attributes> attributes;  // one for each GETATTR
    FsInfo info;                         // GETATTR
    uint32_t allowed = 0;                // ACCESS
    ChangeInfo change;                   // of the directory or file changed; RENAME's source
    ChangeInfo target_change;            // RENAME
    Stateid stateid;                     // OPEN, LOCK, LOCKU
    OpenResult open;
    bool attributes_after_open = false;  // the last of `attributes` follows an OPEN
    bool access_after_open = false;
    xprt::Buffer data;                          // READ
    bool eof = false;                           // READ, READDIR, SEEK, LISTXATTRS
    uint64_t count = 0;                         // WRITE, COPY; SEEK's offset; LISTXATTRS' cookie
    Stability stability = Stability::unstable;  // WRITE, COPY
    Verifier verifier{};                        // WRITE, COPY, READDIR
    Verifier commit_verifier{};                 // COMMIT
    LockRange conflict;                         // LOCK and LOCKT, when denied
    std::string text;                           // READLINK, GETXATTR, GETATTR of the ACL alone
    std::vector<DirEntry> entries;              // READDIR
    std::vector<std::string> names;             // LISTXATTRS
    std::vector<Status> statuses;               // TEST_STATEID
    std::unique_ptr<Handshake> handshake;
    bool has_names = false;  // some attributes have owners that are not numbers

    [[nodiscard]] bool done(Op op) const { return succeeded[static_cast<uint32_t>(op)]; }
};

// A Result<Response> that is cheap to hand up through the layers.
class [[nodiscard]] Answer {
public:
    Answer(tl::unexpected<base::Error> failure = base::fail(EIO))
        : error_(std::make_unique<base::Error>(std::move(failure.value()))) {}
    explicit Answer(std::unique_ptr<Response> response) : response_(std::move(response)) {}

    explicit operator bool() const { return response_ != nullptr; }
    Response* operator->() const { return response_.get(); }
    Response& operator*() const { return *response_; }
    [[nodiscard]] const base::Error& error() const { return *error_; }

private:
    std::unique_ptr<Response> response_;
    std::unique_ptr<base::Error> error_;
};

// Fails with EPROTO on anything malformed.
[[nodiscard]] Answer decode_response(const Compound& compound, const xprt::Reply& reply);

}  // namespace nfs
