#include "xprt/rpc.h"

#include <fmt/core.h>
#include <rpc/rpc.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

namespace xprt::rpc {

namespace {

using AuthBody = std::array<char, MAX_AUTH_BYTES>;

// A memory stream holds nothing that needs destroying.
XDR stream(const void* data, size_t size, xdr_op direction) {
    XDR xdr;
    xdrmem_create(&xdr, static_cast<char*>(const_cast<void*>(data)), static_cast<u_int>(size), direction);
    return xdr;
}

// Results are left to our own codec.
bool_t skip_results(XDR* /*xdr*/, ...) {  // NOLINT(cert-dcl50-cpp): the type is xdrproc_t
    return TRUE;
}

char* machine_name() {
    static auto name = [] {
        std::array<char, HOST_NAME_MAX + 1> text{};
        gethostname(text.data(), text.size() - 1);
        return text;
    }();
    return name.data();
}

opaque_auth encode_auth_sys(const AuthSys& auth, AuthBody& body) {
    authunix_parms parameters{};
    parameters.aup_machname = machine_name();
    parameters.aup_uid = auth.uid;
    parameters.aup_gid = auth.gid;
    parameters.aup_len = static_cast<u_int>(std::min(auth.groups.size(), AuthSys::kMaxGroups));
    parameters.aup_gids = const_cast<gid_t*>(auth.groups.data());
    XDR xdr = stream(body.data(), body.size(), XDR_ENCODE);
    xdr_authunix_parms(&xdr, &parameters);
    return {AUTH_SYS, body.data(), xdr_getpos(&xdr)};
}

Encoder accepted_reply(uint32_t xid, accept_stat status) {
    rpc_msg reply{};
    reply.rm_xid = xid;
    reply.rm_direction = REPLY;
    reply.rm_reply.rp_stat = MSG_ACCEPTED;
    reply.acpted_rply.ar_stat = status;
    reply.acpted_rply.ar_results.proc = skip_results;
    std::array<char, kMaxReplyHeader> header{};
    XDR xdr = stream(header.data(), header.size(), XDR_ENCODE);
    xdr_replymsg(&xdr, &reply);
    Encoder encoder;
    encoder.fixed(header.data(), xdr_getpos(&xdr));
    return encoder;
}

tl::unexpected<base::Error> refusal(const rpc_msg& reply) {
    if (reply.rm_reply.rp_stat == MSG_DENIED) {
        if (reply.rjcted_rply.rj_stat != AUTH_ERROR) {
            return base::fail(EPROTONOSUPPORT, "the server does not speak RPC version 2");
        }
        return base::fail(EACCES, fmt::format("the server rejected the credentials (auth_stat {}); check the "
                                              "export's sec= and secure options",
                                              static_cast<int>(reply.rjcted_rply.rj_why)));
    }
    const auto& versions = reply.acpted_rply.ar_vers;
    switch (reply.acpted_rply.ar_stat) {
        case PROG_UNAVAIL:
            return base::fail(EPROTONOSUPPORT, "the server offers another service on this port");
        case PROG_MISMATCH:
            return base::fail(EPROTONOSUPPORT, fmt::format("the server offers only versions {} to {}",
                                                           versions.low, versions.high));
        case PROC_UNAVAIL: return base::fail(EOPNOTSUPP, "the server does not know the procedure");
        case GARBAGE_ARGS: return base::fail(EIO, "the server could not decode a call");
        default: return base::fail(EIO, "the server failed to process a call");
    }
}

}  // namespace

CallHeader::CallHeader(uint32_t xid, uint32_t program, uint32_t version, uint32_t procedure,
                       const AuthSys* auth) {
    AuthBody credentials;
    rpc_msg call{};
    call.rm_xid = xid;
    call.rm_direction = CALL;
    call.rm_call.cb_rpcvers = RPC_MSG_VERSION;
    call.rm_call.cb_prog = program;
    call.rm_call.cb_vers = version;
    call.rm_call.cb_proc = procedure;
    if (auth != nullptr) call.rm_call.cb_cred = encode_auth_sys(*auth, credentials);
    XDR xdr = stream(bytes_.data(), bytes_.size(), XDR_ENCODE);
    xdr_callmsg(&xdr, &call);
    size_ = xdr_getpos(&xdr);
}

std::optional<Prefix> peek(Bytes message) {
    Decoder decoder(message);
    const auto xid = decoder.get<uint32_t>();
    const auto direction = decoder.get<uint32_t>();
    if (!decoder.ok()) return std::nullopt;
    return Prefix{xid, direction == CALL};
}

base::Result<size_t> decode_reply(Bytes message, uint32_t xid) {
    // libtirpc allocates only where it is given no buffer.
    AuthBody verifier;
    rpc_msg reply{};
    reply.acpted_rply.ar_verf.oa_base = verifier.data();
    reply.acpted_rply.ar_results.proc = skip_results;
    XDR xdr = stream(message.data(), message.size(), XDR_DECODE);
    // An enumeration holds whatever number arrived, so it is checked as a number first.
    const auto known = [](const auto& field, uint32_t highest) {
        uint32_t number = 0;
        std::memcpy(&number, &field, sizeof number);
        return number <= highest;
    };
    if (xdr_replymsg(&xdr, &reply) == FALSE || reply.rm_xid != xid ||
        (reply.rm_reply.rp_stat == MSG_ACCEPTED
             ? !known(reply.acpted_rply.ar_stat, SYSTEM_ERR)
             : reply.rjcted_rply.rj_stat == AUTH_ERROR &&
                   !known(reply.rjcted_rply.rj_why, RPCSEC_GSS_CTXPROBLEM))) {
        return base::fail(EPROTO, "the server sent a malformed RPC reply");
    }
    if (reply.rm_reply.rp_stat != MSG_ACCEPTED || reply.acpted_rply.ar_stat != SUCCESS) return refusal(reply);
    return xdr_getpos(&xdr);
}

std::optional<Encoder> answer(Bytes message, uint32_t program, const CallbackHandler& handler,
                              size_t max_size) {
    AuthBody credentials;
    AuthBody verifier;
    rpc_msg call{};
    call.rm_call.cb_cred.oa_base = credentials.data();
    call.rm_call.cb_verf.oa_base = verifier.data();
    XDR xdr = stream(message.data(), message.size(), XDR_DECODE);
    if (xdr_callmsg(&xdr, &call) == FALSE) return std::nullopt;
    if (call.rm_call.cb_prog != program || !handler) return accepted_reply(call.rm_xid, PROG_UNAVAIL);

    Encoder reply = accepted_reply(call.rm_xid, SUCCESS);
    if (call.rm_call.cb_proc == NULLPROC) return reply;
    Decoder arguments(message.subspan(xdr_getpos(&xdr)));
    if (!handler(call.rm_call.cb_proc, arguments, reply)) return accepted_reply(call.rm_xid, GARBAGE_ARGS);
    if (reply.size() > max_size) return accepted_reply(call.rm_xid, SYSTEM_ERR);
    return reply;
}

bool bind_reserved_port(int socket, Address local) {
    return bindresvport_sa(socket, reinterpret_cast<sockaddr*>(&local.storage)) == 0;
}

}  // namespace xprt::rpc
