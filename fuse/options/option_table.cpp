#include "fuse/options/option_table.h"

#include <sys/mount.h>

#include <algorithm>

#include "base/text.h"
#include "fuse/options/failure.h"
#include "fuse/options/values.h"

namespace fuse {

namespace {

using S = const Setting&;

constexpr uint64_t kMaxCount = INT32_MAX;

[[noreturn]] void refuse(std::string_view reason) {
    throw Failure(Exit::usage, "{}", reason);
}

void set_version(Draft& d, S s) {
    const std::string_view version = s.name.ends_with("vers") ? s.value : s.name.substr(1);
    if (version == "4") {
        d.config.minor_version = d.minorversion;
    } else if (version == "4.1" || version == "4.2") {
        d.config.minor_version = version.back() - '0';
    } else {
        refuse("only NFS 4.1 and 4.2 are supported; use vers=4.2, or the kernel client");
    }
}

void set_minor_version(Draft& d, S s) {
    if (s.value == "0") refuse("NFS 4.0 has no sessions; use minorversion=1 or 2");
    d.config.minor_version = d.minorversion = parse_number(s.value, 1, 2);
}

void set_protocol(Draft& d, S s) {
    const std::string_view netid = s.name == "proto" ? s.value : s.name;
    if (netid.starts_with("udp")) refuse("NFSv4 does not run over UDP; use proto=rdma or proto=tcp");
    parse_choice(netid, {"rdma", "rdma6", "tcp", "tcp6"});
    d.config.protocol = netid.starts_with("rdma") ? xprt::Protocol::rdma : xprt::Protocol::tcp;
    d.config.family = netid.ends_with('6') ? AF_INET6 : AF_INET;
    d.names_protocol = true;
}

void set_recovery(Draft& d, S s) {
    d.config.recovery = static_cast<nfs::Recovery>(parse_choice(s.name, {"hard", "soft", "softerr"}));
}

// nfs(5) rounds these sizes instead of refusing them.
uint32_t transfer_size(S s) {
    constexpr uint64_t kLargest = 1 << 20;
    const uint64_t size = parse_size(s.value, 0, uint64_t{4} << 30);
    if (size == 0) return kLargest;
    return size < 1024 ? 4096 : std::min(size, kLargest) / 1024 * 1024;
}

template <std::chrono::seconds nfs::Config::*... Fields>
void set_seconds(Draft& d, S s) {
    const std::chrono::seconds time(std::min(parse_number(s.value, 0, UINT32_MAX), kMaxCount));
    ((d.config.*Fields = time), ...);
}

template <bool nfs::Config::* Field>
void set_switch(Draft& d, S s) {
    d.config.*Field = s.on;
}

void set_flag(Draft& d, unsigned long flag, bool on) {
    d.spec.flags = on ? d.spec.flags | flag : d.spec.flags & ~flag;
    d.flags_given |= flag;
}

template <unsigned long Flag>
void set_prohibition(Draft& d, S s) {
    set_flag(d, Flag, !s.on);
}

void set_lookup_cache(Draft& d, S s) {
    const std::string_view mode = s.value == "pos" ? "positive" : s.value;
    d.config.lookup_cache = static_cast<nfs::LookupCache>(parse_choice(mode, {"all", "positive", "none"}));
}

void set_readdir_plus(Draft& d, S s) {
    d.config.readdir_plus = s.value.empty() ? s.on : parse_choice(s.value, {"none", "force"}) == 1;
}

void set_local_locks(Draft& d, S s) {
    const size_t kinds = parse_choice(s.value, {"none", "flock", "posix", "all"});
    d.spec.local_flock = (kinds & 1) != 0;
    d.spec.local_posix_locks = (kinds & 2) != 0;
}

// The flavors are in order of preference, so passing over the first would weaken the mount.
void check_flavors(Draft&, S s) {
    if (split(s.value, ':').front() != "sys")
        refuse("only sec=sys is supported, and it is never substituted; for Kerberos use the kernel client");
}

void check_transport_security(Draft&, S s) {
    if (s.name != "xprtsec" || s.value != "none")
        refuse("TLS is not supported, and the traffic would not be encrypted; use the kernel client");
}

// mount.nfs passes over a value that it cannot read.
void set_retry(Draft& d, S s) try {
    d.retry = std::chrono::minutes(std::min<uint64_t>(parse_number(s.value, 0, UINT64_MAX), 10'000'000));
} catch (const Failure&) {
    d.warnings.push_back(
        fmt::format("ignoring retry={}, which is not a number of minutes", base::printable(s.value)));
}

void set_log_level(Draft& d, S s) {
    const std::string_view level = s.name == "debug" ? s.name : s.value;
    d.log_level = static_cast<base::log::Level>(parse_choice(level, {"debug", "info", "warning", "error"}));
}

using nfs::Config;

constexpr Option kOptions[] = {
    {"vers=N nfsvers=N v4 v4.1 v4.2 v4.0 v3 v2", "4.1 or 4.2; 4 is the server's best (default)", set_version},
    {"minorversion=N", "1 or 2", set_minor_version},
    {"proto=NETID rdma tcp udp", "rdma (default), rdma6, tcp or tcp6; udp is refused", set_protocol},
    {"port=N", "the server's port (20049 for RDMA, 2049 for TCP)",
     [](Draft& d, S s) { d.config.port = parse_number(s.value, 0, UINT16_MAX); }},
    {"[no]resvport", "over TCP, call from a privileged port if allowed (on)",
     set_switch<&Config::reserved_port>},
    {"nconnect=N", "connections to the server, up to 64 (4)",
     [](Draft& d, S s) { d.config.nconnect = parse_number(s.value, 1, kMaxPaths); }},
    {"remoteports=ADDRESSES", "the server's addresses to spread over: A, A-B, A~B",
     [](Draft& d, S s) { d.config.remote_ports = parse_addresses(s.value); }},
    {"localports=ADDRESSES", "local addresses to spread over",
     [](Draft& d, S s) { d.config.local_ports = parse_addresses(s.value); }},
    {"hard soft softerr", "wait for the server (default), or fail with EIO or ETIMEDOUT", set_recovery},
    {"timeo=N", "tenths of a second to wait for a reply (600)",
     [](Draft& d, S s) {
         d.config.timeo = std::chrono::milliseconds(
             100 * std::min<uint64_t>(parse_number(s.value, 1, kMaxCount), 1'000'000));
     }},
    {"retrans=N", "retries before a soft mount fails a call (2)",
     [](Draft& d, S s) { d.config.retrans = std::min<uint64_t>(parse_number(s.value, 0, kMaxCount), 1000); }},
    {"fg bg", "if the server is away, fail (default) or go on trying in the background",
     [](Draft& d, S s) { d.retry_in_background = s.name == "bg"; }},
    {"retry=MINUTES", "how long to try to mount (0; 2 in a systemd mount unit; 10000 with bg)", set_retry},

    {"rsize=SIZE", "the largest READ (1M)", [](Draft& d, S s) { d.config.rsize = transfer_size(s); }},
    {"wsize=SIZE", "the largest WRITE (1M)", [](Draft& d, S s) { d.config.wsize = transfer_size(s); }},
    {"buffers=SIZE", "the most memory for file data (256M)",
     [](Draft& d, S s) { d.config.buffer_bytes = parse_size(s.value, 8 << 20, uint64_t{64} << 30); }},
    {"copy_threads=N", "threads for bulk copies (half the CPUs, up to 4; none with 1 or 2 CPUs)",
     [](Draft& d, S s) { d.spec.copy_threads = parse_number(s.value, 0, 64); }},
    {"async sync", "write behind (default), or make each write stable before it returns",
     [](Draft& d, S s) { d.config.sync = s.name == "sync"; }},
    {"write=WHEN", "lazy (default) and eager write behind; wait is sync",
     [](Draft& d, S s) { d.wait_for_writes = parse_choice(s.value, {"wait", "eager", "lazy"}) == 0; }},

    {"[no]ac", "cache attributes (on); noac implies sync", [](Draft& d, S s) { d.attribute_cache = s.on; }},
    {"acregmin=SECONDS", "least time to cache a file's attributes (3)", set_seconds<&Config::acregmin>},
    {"acregmax=SECONDS", "most time to cache a file's attributes (60)", set_seconds<&Config::acregmax>},
    {"acdirmin=SECONDS", "least time to cache a directory's attributes (30)", set_seconds<&Config::acdirmin>},
    {"acdirmax=SECONDS", "most time to cache a directory's attributes (60)", set_seconds<&Config::acdirmax>},
    {"actimeo=SECONDS", "all four of those",
     set_seconds<&Config::acregmin, &Config::acregmax, &Config::acdirmin, &Config::acdirmax>},
    {"[no]cto", "close-to-open consistency (on)", set_switch<&Config::cto>},
    {"lookupcache=MODE", "names to cache: all (default), positive or none", set_lookup_cache},
    {"[no]rdirplus rdirplus=MODE", "list directories with attributes (on)", set_readdir_plus},
    {"[no]delegations", "accept delegations (on)", set_switch<&Config::delegations>},
    {"[no]prefetch", "fetch directories and small files ahead of need (on)", set_switch<&Config::prefetch>},
    {"local_lock=KIND", "locks kept on this machine: none (default), flock, posix or all", set_local_locks},

    {"sec=FLAVORS", "sys; the others are refused", check_flavors},
    {"xprtsec=POLICY cert_serial=N privkey_serial=N", "xprtsec=none; TLS is refused",
     check_transport_security},
    {"permissions=WHO", "kernel and server check (kernel), or only the server (server)",
     [](Draft& d, S s) { d.kernel_permissions = parse_choice(s.value, {"kernel", "server"}) == 0; }},
    {"default_permissions", "permissions=kernel", [](Draft& d, S) { d.kernel_permissions = true; }},
    {"allow_other", "admit every user, as root's mounts always do",
     [](Draft& d, S) { d.spec.shared = true; }},
    {"[no]acl", "let the kernel's check see the server's ACLs (on)", set_switch<&Config::acl>},
    {"rw ro", "read and write (default), or only read",
     [](Draft& d, S s) { set_flag(d, MS_RDONLY, s.name == "ro"); }},
    {"[no]suid", "honour set-user-ID and set-group-ID bits (on for root's mount(8))",
     set_prohibition<MS_NOSUID>},
    {"[no]dev", "honour device files (on for root's mount(8))", set_prohibition<MS_NODEV>},
    {"[no]exec", "let programs run (on)", set_prohibition<MS_NOEXEC>},
    {"[no]atime", "shown in the mount table; the server keeps access times", set_prohibition<MS_NOATIME>},
    {"[no]symfollow", "follow symbolic links (on)", set_prohibition<MS_NOSYMFOLLOW>},
    {"context=LABEL fscontext=LABEL defcontext=LABEL rootcontext=LABEL", "SELinux labels, as in mount(8)",
     [](Draft& d, S s) { d.contexts[std::string(s.name)] = s.value; }},

    {"remount", "change ro, suid, dev, exec, symfollow or atime on a mount",
     [](Draft& d, S) { d.remount = true; }},
    {"sloppy", "pass over unknown options, with a warning", [](Draft& d, S) { d.sloppy = true; }},
    {"loglevel=LEVEL debug", "error, warning, info (default) or debug, which traces each call",
     set_log_level},

    {"defaults [no]auto _netdev nofail [no]user user=NAME [no]users [no]owner [no]group comment=TEXT "
     "helper=NAME uhelper=NAME",
     "for mount(8) and systemd, like every x-* option"},
    {"[no]relatime [no]strictatime [no]diratime [no]lazytime [no]iversion [no]mand dirsync silent loud",
     "they change nothing on NFS"},
    {"addr=ADDRESS clientaddr=ADDRESS namlen=N seclabel user_id=N group_id=N max_read=N",
     "the mount table reports these"},
    {"mountport=N mountproto=NETID mounthost=NAME mountaddr=ADDRESS mountvers=N [no]lock [no]posix bsize=N",
     "for NFS 2 and 3"},
    {"[no]intr", "a fatal signal always ends a wait"},
    {"[no]softreval fatal_neterrors=MODE", "only hard and soft decide what an outage does"},
    {"[no]sharecache [no]fsc fsc=TAG [no]alignwrite", "each mount has its own cache, in memory"},
    {"max_connect=N [no]trunkdiscovery [no]migration", "only remoteports adds addresses"},
};

}  // namespace

std::span<const Option> option_table() {
    return kOptions;
}

}  // namespace fuse
