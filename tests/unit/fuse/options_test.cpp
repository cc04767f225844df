#include "fuse/options/options.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/mount.h>

#include <fstream>
#include <set>

#include "fuse/options/advice.h"
#include "fuse/options/failure.h"
#include "fuse/options/option_table.h"
#include "fuse/options/site_options.h"
#include "fuse/options/values.h"

namespace fuse {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;

constexpr Invoker kRoot{.root = true, .cpus = 2};
constexpr Invoker kUser{.root = false, .cpus = 2};

Options parse(const std::string& list, Invoker invoker = kRoot) {
    return parse_options("server:/data", list, invoker);
}

std::string refusal(const std::string& list, std::string_view source = "server:/data") {
    try {
        static_cast<void>(parse_options(source, list, kRoot));
    } catch (const Failure& failure) {
        EXPECT_EQ(failure.exit(), Exit::usage);
        return failure.what();
    }
    return "accepted";
}

TEST(Options, DefaultsAreRdmaHardAndUnprivileged) {
    const Options options = parse("");
    EXPECT_EQ(options.config.protocol, xprt::Protocol::rdma);
    EXPECT_EQ(options.config.port, 20049);
    EXPECT_EQ(options.config.recovery, nfs::Recovery::hard);
    EXPECT_EQ(options.config.buffer_bytes, 256U << 20);
    EXPECT_FALSE(options.config.minor_version);
    EXPECT_EQ(options.spec.flags, MS_NOSUID | MS_NODEV);
}

TEST(Options, ReachTheConfiguration) {
    const Options options = parse(
        "minorversion=1,tcp,softerr,timeo=15,retrans=7,lookupcache=pos,local_lock=flock,acregmin=1,acdirmax="
        "90,"
        "buffers=1G,noprefetch,bg,retry=3,debug");
    const nfs::Config& config = options.config;
    EXPECT_EQ(config.minor_version, 1U);
    EXPECT_EQ(config.protocol, xprt::Protocol::tcp);
    EXPECT_EQ(config.port, 2049);
    EXPECT_EQ(config.recovery, nfs::Recovery::softerr);
    EXPECT_EQ(config.timeo, 1500ms);
    EXPECT_EQ(config.retrans, 7U);
    EXPECT_EQ(config.lookup_cache, nfs::LookupCache::positive);
    EXPECT_EQ(config.acregmin, 1s);
    EXPECT_EQ(config.acdirmax, 90s);
    EXPECT_EQ(config.buffer_bytes, 1U << 30);
    EXPECT_FALSE(config.prefetch);
    EXPECT_TRUE(config.delegations);
    EXPECT_TRUE(options.spec.local_flock);
    EXPECT_FALSE(options.spec.local_posix_locks);
    EXPECT_TRUE(options.retry_in_background);
    EXPECT_EQ(options.retry, 3min);
    EXPECT_EQ(options.log_level, base::log::Level::debug);
}

TEST(Options, SettleIntoWhatIsInForce) {
    const std::pair<const char*, const char*> cases[] = {
        {"proto=tcp,port=0", "port=2049"},
        {"port=7,proto=rdma6", "port=7,proto=rdma6"},
        {"rsize=100,wsize=4194304", "rsize=4096,wsize=1048576"},
        {"rsize=66000,wsize=64k", "rsize=65536,wsize=65536"},
        {"noac,actimeo=9,async", "acregmin=0,acregmax=0,acdirmin=0,acdirmax=0,sync"},
        {"noac,ac", "acregmin=3,async"},
        {"actimeo=9,acregmax=20", "acregmin=9,acregmax=20,acdirmin=9,acdirmax=9"},
        {"rsize=0x10000,timeo=0100,retrans=+3", "rsize=65536,timeo=64,retrans=3"},
        {"retrans=2147483647,actimeo=4294967295,retry=99999999", "retrans=1000,acregmax=2147483647"},
        {"user=,uhelper=udisks2,retry=-1", "hard"},
        {"acdirmax=5", "acdirmin=5"},
        {"write=wait", "sync"},
        {"rdirplus=none,nolock", "nordirplus,local_lock=none"},
        {"minorversion=1,vers=4", "vers=4.1"},
        {",,sec=sys:krb5,,x-systemd.automount,X-mount.mkdir,", "sec=sys"},
        // The last wins, over a refused one too.
        {"soft,hard,nconnect=2,nconnect=8,nocto,cto", "hard,nconnect=8,cto"},
        {"vers=3,nfsvers=4.1,udp,proto=tcp,sec=krb5,sec=sys", "vers=4.1,proto=tcp"},
        {"v4.1,vers=4", "vers=4"},
    };
    for (const auto& [given, expected] : cases)
        EXPECT_THAT(lasting_options(parse(given)), IsSupersetOf(split(expected, ','))) << given;
}

TEST(Options, TakeWhatTheMountTableShows) {
    EXPECT_THAT(
        lasting_options(parse("rw,relatime,vers=4.2,rsize=1048576,wsize=1048576,namlen=255,hard,"
                              "fatal_neterrors=none,proto=rdma,nconnect=8,port=20049,timeo=600,retrans=2,"
                              "sec=sys,clientaddr=192.0.2.7,local_lock=none,addr=192.0.2.1")),
        IsSupersetOf({"vers=4.2", "proto=rdma", "nconnect=8", "port=20049"}));
    EXPECT_THAT(
        lasting_options(parse("ro,sync,noatime,nodiratime,vers=4.1,rsize=524288,wsize=524288,namlen=255,"
                              "acregmin=0,acregmax=0,acdirmin=0,acdirmax=0,soft,softreval,noac,noresvport,"
                              "proto=tcp6,port=0,max_connect=4,timeo=100,retrans=2,sec=sys,xprtsec=none,"
                              "clientaddr=fd00::2,fsc,lookupcache=pos,local_lock=none,write=eager,"
                              "addr=fd00::1")),
        IsSupersetOf({"vers=4.1", "proto=tcp6", "port=2049", "soft", "sync", "noresvport"}));
    EXPECT_TRUE(parse("rw,nosuid,nodev,relatime,user_id=0,group_id=0,default_permissions,allow_other,remount")
                    .remount);
}

TEST(Options, InForceSelectTheSameAgain) {
    const auto first = lasting_options(
        parse("v4.1,proto=tcp6,soft,timeo=7,remoteports=fd00::1-fd00::3,localports=fd00::9,noac,nocto,noacl,"
              "lookupcache=none,local_lock=posix,permissions=server,nodelegations,copy_threads=3"));
    EXPECT_EQ(lasting_options(parse(fmt::to_string(fmt::join(first, ",")), kUser)), first);
}

TEST(Options, AreRefusedByNameWithTheReason) {
    const std::pair<const char*, const char*> cases[] = {
        {"vers=3", "option vers=3: only NFS 4.1 and 4.2"},
        {"nfsvers=4.0", "option nfsvers=4.0: only NFS 4.1 and 4.2"},
        {"v3", "option v3: only NFS 4.1 and 4.2"},
        {"minorversion=0", "NFS 4.0"},
        {"udp", "UDP"},
        {"proto=sctp", "one of rdma, rdma6, tcp, tcp6"},
        {"sec=krb5", "option sec=krb5: only sec=sys"},
        {"sec=krb5p:sys", "only sec=sys"},
        {"sloppy,sec=krb5i", "only sec=sys"},
        {"sec=sys,sec=none", "only sec=sys"},
        {"xprtsec=tls", "option xprtsec=tls: TLS"},
        {"dev,permissions=server", "needs permissions=kernel"},
        {"nconnect=0", "from 1 to 64"},
        {"port=65536", "from 0 to 65535"},
        {"timeo=-1", "option timeo=-1"},
        {"retrans=2x", "option retrans=2x"},
        {"actimeo=99999999999999999999", "option actimeo"},
        {"buffers=17179869185G", "from 8M to 64G"},
        {"buffers=M", "from 8M to 64G"},
        {"nconnect", "write it as nconnect=N"},
        {"sec=", "write it as sec=FLAVORS"},
        {"hard=1", "write it as hard"},
        {"context=\"a,ro", "unmatched quote"},
        {"nconect=8", "unknown option 'nconect'; did you mean 'nconnect'?"},
        {"sce=krb5", "did you mean 'sec'?"},
        {"HARD", "did you mean 'hard'?"},
        {"netdev", "did you mean '_netdev'?"},
        {"hard, ro", "unknown option ' ro'; did you mean 'ro'?"},
        {"zebra\n\xff", "'zebra\\x0a\\xff'; see rdma-fuse --help"},
        {"=3", "option"},
    };
    for (const auto& [given, expected] : cases) EXPECT_THAT(refusal(given), HasSubstr(expected)) << given;
}

TEST(Options, SloppyWarnsOfWhatItPassesOver) {
    EXPECT_THAT(parse("zebra=1,sloppy").warnings, ElementsAre(HasSubstr("'zebra'")));
    EXPECT_THAT(parse("retry=-1").warnings, ElementsAre(HasSubstr("retry=-1")));
}

TEST(Options, PermissionsFollowWhoMounts) {
    const auto mode = [](const char* list, Invoker invoker) {
        const MountSpec spec = parse(list, invoker).spec;
        return std::pair(spec.shared, spec.kernel_permissions);
    };
    EXPECT_EQ(mode("", kRoot), std::pair(true, true));
    EXPECT_EQ(mode("permissions=server", kRoot), std::pair(true, false));
    EXPECT_EQ(mode("", kUser), std::pair(false, false));
    EXPECT_EQ(mode("permissions=kernel", kUser), std::pair(false, true));
    EXPECT_EQ(mode("allow_other", kUser), std::pair(true, true));
}

TEST(Options, GenericFlagsGoToTheKernel) {
    const MountSpec spec =
        parse("ro,suid,dev,noexec,noatime,nosymfollow,context=\"a:b:c0,c1\",defaults").spec;
    EXPECT_EQ(spec.flags, MS_RDONLY | MS_NOEXEC | MS_NOATIME | MS_NOSYMFOLLOW);
    EXPECT_THAT(spec.labels, ElementsAre("context=\"a:b:c0,c1\""));
    EXPECT_THROW(parse("nosymfollow", kUser), Failure);
}

TEST(Options, TheMountCommandKeepsItsOwnDefaults) {
    const auto flags = [](const char* list, bool root) {
        return parse(list, {.root = root, .mount_command = true}).spec.flags;
    };
    EXPECT_EQ(flags("rw", true), 0U);
    EXPECT_EQ(flags("rw,nosuid", true), MS_NOSUID);
    EXPECT_EQ(flags("rw,permissions=server", true), MS_NOSUID | MS_NODEV);
    EXPECT_EQ(flags("rw", false), MS_NOSUID | MS_NODEV);
}

TEST(Options, MeantForTcpAreToldToSaySo) {
    const auto advice = [](const char* list, int code) { return advise(parse(list), {code, "mend RDMA"}); };
    for (const int code : {ECONNREFUSED, ETIMEDOUT, EHOSTUNREACH}) {
        EXPECT_THAT(advice("port=2049", code), AllOf(HasSubstr("add proto=tcp,"), Not(HasSubstr("mend"))));
        EXPECT_THAT(advice("proto=rdma6,port=2049", code), HasSubstr("change to proto=tcp6"));
        EXPECT_EQ(advice("proto=tcp", code), "mend RDMA");
    }
    EXPECT_THAT(advice("", ENODEV), AllOf(HasSubstr("add proto=tcp "), HasSubstr("mend RDMA")));
    EXPECT_EQ(advice("rdma", ECONNREFUSED), "mend RDMA");
    EXPECT_EQ(advice("port=2049", ENOENT), "mend RDMA");
}

TEST(Options, CopyThreadsFollowTheCpus) {
    for (const auto& [cpus, threads] : {std::pair(1U, 0U), {2, 0}, {3, 1}, {6, 3}, {128, 4}})
        EXPECT_EQ(parse("", {.cpus = cpus}).spec.copy_threads, threads);
}

TEST(Options, AddressesComeSinglyAndInBoundedRanges) {
    EXPECT_THAT(parse("remoteports=10.0.0.255-10.0.1.1~10.0.1.0~10.9.9.9").config.remote_ports,
                ElementsAre("10.0.0.255", "10.0.1.0", "10.0.1.1", "10.9.9.9"));
    EXPECT_THAT(parse("localports=[fd00::ffff]-fd00::1:0").config.local_ports,
                ElementsAre("fd00::ffff", "fd00::1:0"));
    EXPECT_EQ(parse("remoteports=255.255.255.192-255.255.255.255").config.remote_ports.size(), 64U);
    EXPECT_THAT(refusal("remoteports=::-ffff::"), HasSubstr("more than 64"));
    EXPECT_THAT(refusal("remoteports=10.0.0.2-10.0.0.1"), HasSubstr("upwards"));
    EXPECT_THAT(refusal("remoteports=10.0.0.2-fd00::1"), HasSubstr("one address family"));
    EXPECT_THAT(refusal("remoteports=10.0.0.1-8"), HasSubstr("'8' is not a numeric address"));
    EXPECT_THAT(refusal("localports=10.0.0.1~"), HasSubstr("not a numeric address"));
}

TEST(Source, NamesAServerAndAPath) {
    const std::array<const char*, 3> cases[] = {
        {"a.example:/", "a.example", "/"},
        {"a:", "a", "/"},
        {"a,b:/x,y", "a", "/x,y"},
        {"a:x:y/../z", "a", "/x:y/../z"},
        {"a://my data/./b:c//", "a", "/my data/b:c"},
        {"[fe80::1%eth0]:/x/", "fe80::1%eth0", "/x"},
    };
    for (const auto& [source, server, path] : cases) {
        const Options options = parse_options(source, "proto=rdma");
        EXPECT_EQ(options.spec.source, source);
        EXPECT_EQ(options.config.server, server);
        EXPECT_EQ(options.config.path, path);
        EXPECT_EQ(options.config.family, source[0] == '[' ? AF_INET6 : AF_INET);
    }
    for (const char* source : {"", "a", "nfs://a/x", ":/x", "/a:/x", "[", "[::1", "[::1]/x", "[]:/x"})
        EXPECT_THAT(refusal("", source), HasSubstr("SERVER:/PATH")) << source;
    EXPECT_THAT(refusal("", "fd00::1:/x"), HasSubstr("brackets"));
    EXPECT_THAT(refusal("", "fd00::1:x"), HasSubstr("brackets"));
    EXPECT_THAT(refusal("proto=rdma6", "192.0.2.1:/"), HasSubstr("not an IPv6 address"));
}

TEST(SiteOptions, GoFromTheWeakestSectionToTheStrongest) {
    const std::string file = fmt::format("{}/nfsmount-{}.conf", testing::TempDir(), getpid());
    std::filesystem::create_directory(file + ".d");
    std::ofstream(file)
        << "[ MountPoint \"/My Data\" ]\r\n Background = True # why\r\nAc=False\r\n"
           "[Server \"other\"]\nSec=krb5\n"
           "[ Server \"SERVER\" ]\nrsize=32K\nHard=false\nDefaultproto=Tcp\n"
           "; Proto=udp\n[ NFSMount_Global_Options ]\nDefaultvers=4\nSloppy=False\ntimeo=\"7\"";
    std::ofstream(file + ".d/a.conf") << "[NFSMount_Global_Options]\ntimeo=8\n[Server \"bad\"]\nhard\n";
    std::ofstream(file + ".d/a.conf.old") << "[NFSMount_Global_Options]\ntimeo=9\n";
    EXPECT_EQ(site_options("server", "/my data", file), "proto=tcp,timeo=7,timeo=8,rsize=32k,soft,bg,noac");
    EXPECT_EQ(site_options("third", "/mnt", file), "timeo=7,timeo=8");
    EXPECT_THROW(static_cast<void>(site_options("bad", "/mnt", file)), Failure);
    std::filesystem::remove_all(file + ".d");
    std::filesystem::remove(file);
    EXPECT_EQ(site_options("server", "/mnt", file), "");
}

// Each spelling, and whether it has an effect.
using Spellings = std::set<std::pair<std::string, bool>>;

Spellings in_the_table() {
    Spellings all;
    for (const Option& option : option_table()) {
        for (const std::string_view form : split(option.forms, ' ')) {
            const std::string name(form.substr(form.starts_with("[no]") ? 4 : 0));
            all.emplace(name, option.apply != nullptr);
            if (name != form) all.emplace(fmt::format("no{}", name), option.apply != nullptr);
        }
    }
    return all;
}

Spellings in_the_man_page() {
    Spellings all;
    std::ifstream page(MAN_PAGE);
    bool inside = false, effective = true;
    for (std::string line; std::getline(page, line);) {
        if (line.starts_with("# ")) inside = line == "# OPTIONS";
        if (line.starts_with("## ")) effective = line != "## Accepted without effect";
        if (!inside || !line.starts_with('*')) continue;
        for (const std::string_view term : split(line, ',')) {
            std::string name(term);
            std::erase_if(name, [](char c) { return c == '*' || c == '\\' || c == ' '; });
            if (const size_t value = name.find("=_"); value != std::string::npos) {
                name.erase(value + 1, 1);
                name.pop_back();
            }
            all.emplace(name, effective);
        }
    }
    return all;
}

TEST(Manual, DescribesExactlyTheOptionsOfTheTable) {
    EXPECT_THAT(in_the_man_page(), testing::ContainerEq(in_the_table()));
}

TEST(Manual, HelpListsEveryOption) {
    for (const Option& option : option_table())
        EXPECT_THAT(options_help(), HasSubstr(std::string(option.forms)));
}

}  // namespace
}  // namespace fuse
