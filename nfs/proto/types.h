#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"
#include "nfs/types.h"

// Constants and small structures of NFSv4.1 (RFC 8881), NFSv4.2 (RFC 7862) and its xattrs (RFC 8276).

namespace nfs {

constexpr uint32_t kProgram = 100003;
constexpr uint32_t kVersion = 4;
constexpr uint32_t kCompoundProcedure = 1;
constexpr uint32_t kCallbackProgram = 0x40000000;
constexpr size_t kMaxFileHandle = 128;
constexpr size_t kMaxOpaque = 1024;
constexpr size_t kMaxXattr = 65536;

enum class Op : uint32_t {
    access = 3,
    close = 4,
    commit = 5,
    create = 6,
    delegreturn = 8,
    getattr = 9,
    getfh = 10,
    link = 11,
    lock = 12,
    lockt = 13,
    locku = 14,
    lookup = 15,
    open = 18,
    putfh = 22,
    putrootfh = 24,
    read = 25,
    readdir = 26,
    readlink = 27,
    remove = 28,
    rename = 29,
    restorefh = 31,
    savefh = 32,
    setattr = 34,
    write = 38,
    bind_conn_to_session = 41,
    exchange_id = 42,
    create_session = 43,
    destroy_session = 44,
    free_stateid = 45,
    sequence = 53,
    test_stateid = 55,
    destroy_clientid = 57,
    reclaim_complete = 58,
    allocate = 59,
    copy = 60,
    deallocate = 62,
    seek = 69,
    getxattr = 72,
    setxattr = 73,
    listxattrs = 74,
    removexattr = 75,
    illegal = 10044,
};

// nfsstat4. Those that the client only passes on are in the table in types.cpp.
enum class Status : uint32_t {
    ok = 0,
    perm = 1,
    noent = 2,
    nxio = 6,
    access = 13,
    exist = 17,
    notdir = 20,
    isdir = 21,
    inval = 22,
    stale = 70,
    badhandle = 10001,
    bad_cookie = 10003,
    notsupp = 10004,
    delay = 10008,
    denied = 10010,
    expired = 10011,
    grace = 10013,
    wrongsec = 10016,
    resource = 10018,
    minor_vers_mismatch = 10021,
    stale_clientid = 10022,
    stale_stateid = 10023,
    old_stateid = 10024,
    bad_stateid = 10025,
    not_same = 10027,
    symlink = 10029,
    badxdr = 10036,
    badowner = 10039,
    op_illegal = 10044,
    file_open = 10046,
    admin_revoked = 10047,
    badsession = 10052,
    badslot = 10053,
    complete_already = 10054,
    conn_not_bound_to_session = 10055,
    seq_misordered = 10063,
    rep_too_big = 10066,
    rep_too_big_to_cache = 10067,
    retry_uncached_rep = 10068,
    seq_false_retry = 10076,
    bad_high_slot = 10077,
    deadsession = 10078,
    wrong_type = 10083,
    deleg_revoked = 10087,
};

// The one place where a status gets its errno.
[[nodiscard]] tl::unexpected<base::Error> fail(Status status);
[[nodiscard]] std::string name_of(Status status);

[[nodiscard]] bool failed_with(const auto& result, Status status) {
    return !result && result.error().status == static_cast<uint32_t>(status);
}

using FileHandle = std::string;
using Verifier = std::array<uint8_t, 8>;
using SessionId = std::array<uint8_t, 16>;

struct Stateid {
    using Other = std::array<uint8_t, 12>;
    uint32_t seqid = 0;
    Other other{};

    static void fields(auto& self, auto& xdr) { xdr(self.seqid, self.other); }
};
constexpr Stateid kAnonymousStateid{};
constexpr Stateid kCurrentStateid{1};  // the one that the previous operation of the COMPOUND returned

struct ChangeInfo {
    bool atomic = false;
    uint64_t before = 0;
    uint64_t after = 0;

    static void fields(auto& self, auto& xdr) { xdr(self.atomic, self.before, self.after); }
};

struct ChannelAttributes {
    uint32_t header_pad = 0;
    uint32_t max_request = 0;
    uint32_t max_response = 0;
    uint32_t max_response_cached = 0;
    uint32_t max_operations = 0;
    uint32_t max_requests = 0;

    // The optional ca_rdma_ird follows.
    static void fields(auto& self, auto& xdr) {
        xdr(self.header_pad, self.max_request, self.max_response, self.max_response_cached,
            self.max_operations, self.max_requests);
    }
};

struct SequenceArguments {
    SessionId session{};
    uint32_t sequence = 0;
    uint32_t slot = 0;
    uint32_t highest_slot = 0;
    bool cache_this = false;

    static void fields(auto& self, auto& xdr) {
        xdr(self.session, self.sequence, self.slot, self.highest_slot, self.cache_this);
    }
};

namespace share {
constexpr uint32_t kRead = 1, kWrite = 2;
constexpr uint32_t kWantReadDelegation = 0x100, kWantNoDelegation = 0x400;
}  // namespace share

namespace sequence_flag {
constexpr uint32_t kCallbackPathDown = 0x001, kExpiredAllState = 0x008, kExpiredSomeState = 0x010;
constexpr uint32_t kAdminStateRevoked = 0x020, kRecallableStateRevoked = 0x040, kLeaseMoved = 0x080;
constexpr uint32_t kRestartReclaimNeeded = 0x100, kCallbackPathDownSession = 0x200;
constexpr uint32_t kBackchannelFault = 0x400;
}  // namespace sequence_flag

enum class Stability : uint32_t { unstable, data_sync, file_sync };
enum class DelegationType : uint32_t { none, read, write, none_ext };

}  // namespace nfs
