// Exports on which the server allows other things than this machine's ids and the mode would.

#include <sys/fsuid.h>
#include <sys/mount.h>

#include "tests/mounted/race.h"
#include "tests/mounted/users.h"

namespace mounted {
namespace {

constexpr uid_t kAnonymous = 1500;
// The server has Carol in this group, and Dave in none.
constexpr gid_t kCrew = 2001;
const User carol{1004};
const User dave{1005};

// Each test has a mount that knows nothing of anyone yet.
class OnExport : public Mounted {
protected:
    void use(const std::string& name) {
        const std::string folder = folder_in(name);
        disk = server().disk.string() + folder;
        ours = mount_path(folder).path();
    }
};

class AllSquash : public OnExport {
protected:
    void SetUp() override {
        OnExport::SetUp();
        use("anonymous");
    }

    void make_anonymous(const Path& name, mode_t mode) { give(disk / name, kAnonymous, kAnonymous, mode); }
};

TEST_F(AllSquash, AUserWorksInWhatTheyMake) {
    as_user(alice, [&] {
        EXPECT_EQ(shell("set -e; cd " + ours.string() + R"(
            mkdir d; echo 1 >d/f; echo 2 >>d/f; chmod 400 d/f; touch -d @1000000000 d/f
            mkdir -m 700 private; cp -a d private/; tar -cf - d | (cd private/d && tar -xf -)
            mkdir -m 1777 sticky; touch sticky/f; rm sticky/f; mv d private/moved; cat private/d/d/f)"),
                  "1\n2\n");
    });
    EXPECT_EQ(read_file(disk / "private/moved/f"), "1\n2\n");
    EXPECT_EQ(status_of(disk / "private/d/d/f").st_mode, S_IFREG | 0400);
    EXPECT_EQ(status_of(disk / "private/d/d/f").st_mtime, 1000000000);
    EXPECT_EQ(status_of(disk / "private").st_uid, kAnonymous);
}

TEST_F(AllSquash, EachUsersFirstActMayBeAChmod) {
    write_file(disk / "f", "data");
    make_anonymous("f", 0644);
    as_user(alice, [&] {
        EXPECT_EQ(list(ours), Names{"f"});
        EXPECT_OK(chmod((ours / "f").c_str(), 0600));
    });
    EXPECT_EQ(status_of(ours / "f").st_uid, kAnonymous);
    as_user(bob, [&] { EXPECT_OK(chmod((ours / "f").c_str(), 0640)); });
    as_user(alice, [&] { EXPECT_OK(chmod((ours / "f").c_str(), 04750)); });
    EXPECT_EQ(status_of(disk / "f").st_mode, S_IFREG | 04750);
    as_user(alice, [&] {
        EXPECT_EQ(status_of(ours / "f").st_uid, alice.id);
        EXPECT_EQ(status_of(ours / "f").st_mode, S_IFREG | 0750) << "it would run as her";
    });
}

TEST_F(AllSquash, AWriterStaysTheOwnerWhileOthersLook) {
    as_user(alice, [&] { write_file(ours / "f", ""); });
    Process writer(checking([&] {
        become(alice);
        const File file(ours / "f", O_WRONLY);
        raise(SIGSTOP);
        EXPECT_OK(fchmod(file.fd(), 0600));
    }));
    siginfo_t state{};
    ASSERT_OK(waitid(P_PID, writer.pid(), &state, WSTOPPED | WEXITED | WNOWAIT));
    EXPECT_OK(try_stat(ours / "f"));
    as_user(bob, [&] { append_file(ours / "f", "his"); });
    writer.signal(SIGCONT);
    EXPECT_EQ(writer.wait(), 0) << writer.output();
    EXPECT_EQ(status_of(disk / "f").st_mode, S_IFREG | 0600);
}

TEST_F(AllSquash, UsersShareADirectoryAtOnce) {
    for (const mode_t mode : {0755, 0700}) {
        const Path name = std::to_string(mode);
        make_directory(disk / name);
        write_file(disk / name / "f", "data");
        make_anonymous(name, mode);
        make_anonymous(name / "f", mode & 0666);
        std::vector<Racer> racers;
        for (const User& user : {alice, bob, carol}) {
            const auto step = [folder = ours / name, own = std::to_string(user.id)](size_t) {
                EXPECT_EQ(File(folder / "f", O_RDWR).read_all(), "data");
                write_file(folder / own, own);
                checked(chmod((folder / own).c_str(), 0600), "chmod");
                checked(unlink((folder / own).c_str()), "unlink");
            };
            racers.push_back({"user", step, user});
        }
        racers.push_back({"root", [folder = ours / name, mode](size_t) {
                              EXPECT_EQ(status_of(folder).st_mode, S_IFDIR | mode);
                              EXPECT_EQ(status_of(folder / "f").st_mode, S_IFREG | (mode & 0666));
                          }});
        race({1s}, racers);
    }
}

TEST_F(AllSquash, WhatIsSomeoneElsesStaysShut) {
    make_directory(disk / "d");
    write_file(disk / "d/f", "secret", 0666);
    write_file(disk / "f", "data");
    give(disk / "d", alice.id, alice.id, 0700);
    give(disk / "f", alice.id, alice.id, 0644);
    for (const User& user : {bob, alice}) {
        as_user(user, [&] {
            write_file(ours / std::to_string(user.id), "");
            EXPECT_EQ(status_of(ours / "f").st_uid, alice.id);
            EXPECT_ERRNO(try_stat(ours / "d/f"), EACCES);
            EXPECT_ERRNO(try_open(ours / "f", O_WRONLY), EACCES);
            EXPECT_ERRNO(chmod((ours / "f").c_str(), 0666), EPERM);
        });
    }
}

using GaneshaUnmappedOwners = Mounted;

TEST_F(GaneshaUnmappedOwners, EachUserHasTheirOwnFilesAndNoOthers) {
    for (const User& user : {carol, dave}) {
        const Path home = disk / std::to_string(user.id);
        make_directory(home);
        write_file(home / "f", "secret");
        give(home, user.id, user.id, 0700);
        give(home / "f", user.id, user.id, 0600);
    }
    const Path homes = mount("port=2051").path();
    EXPECT_EQ(status_of(homes / "1004/f").st_uid, kNobody);
    for (const auto& [user, neighbour] :
         {std::pair(carol, dave), std::pair(dave, carol), std::pair(carol, dave)}) {
        const Path own = homes / std::to_string(user.id), theirs = homes / std::to_string(neighbour.id);
        as_user(user, [&] {
            EXPECT_OK(chmod((own / "f").c_str(), 0640));
            append_file(own / "f", "!");
            EXPECT_EQ(status_of(theirs).st_uid, kNobody);
            EXPECT_EQ(status_of(theirs).st_mode, S_IFDIR | 0700);
            EXPECT_ERRNO(try_stat(theirs / "f"), EACCES);
            EXPECT_ERRNO(chmod(theirs.c_str(), 0777), EPERM);
        });
    }
    EXPECT_EQ(read_file(disk / "1004/f"), "secret!!");
}

class GaneshaManagedGroups : public OnExport {
protected:
    void SetUp() override {
        OnExport::SetUp();
        use("managed");
        make_directory(disk / "d");
        make_directory(disk / "d/sub");
        write_file(disk / "d/f", "data");
        write_file(disk / "d/sub/f", "data");
        give(disk / "d", 0, kCrew, 02770);
        give(disk / "d/f", 0, kCrew, 0660);
        give(disk / "d/sub", 0, 0, 0777);
    }
};

TEST_F(GaneshaManagedGroups, AGroupThatOnlyTheServerKnowsCounts) {
    for (const Path& view : {ours, mount_path("/managed/" + disk.filename().string(), "noacl").path()}) {
        as_user(carol, [&] {
            EXPECT_OK(access((view / "d/f").c_str(), R_OK | W_OK));
            EXPECT_ERRNO(access((view / "d/f").c_str(), X_OK), EACCES);
            append_file(view / "d/f", "!");
            write_file(view / "d/new", "");
            EXPECT_EQ(list(view / "d"), (Names{"f", "new", "sub"}));
            EXPECT_OK(unlink((view / "d/new").c_str()));
        });
        as_user(dave, [&] { EXPECT_ERRNO(try_stat(view / "d/f"), EACCES); });
    }
    EXPECT_EQ(read_file(disk / "d/f"), "data!!");
}

TEST_F(GaneshaManagedGroups, AChmodKeepsTheSetGroupIdBit) {
    as_user(carol, [&] { shell("cd " + ours.string() + " && mkdir d/new && chmod g+w d/new"); });
    EXPECT_EQ(status_of(disk / "d/new").st_mode, S_IFDIR | 02775);
}

TEST_F(GaneshaManagedGroups, OneUsersAdmissionIsNoOthers) {
    const auto enters = [this](size_t) { EXPECT_EQ(read_file(ours / "d/f"), "data"); };
    const auto looks = [this](size_t) { EXPECT_ERRNO(try_stat(ours / "d/f"), EACCES); };
    race({1s}, {{"carol", enters, carol}, {"carol", enters, carol}, {"dave", looks, dave}, {"root", enters}});
}

TEST_F(GaneshaManagedGroups, AnAdmissionShowsInNoAcl) {
    const auto acls_in = [](const Path& view) { return run({"getfacl", "-cnp", view / "d", view / "d/f"}); };
    const std::string plain = acls_in(disk);
    as_user(carol, [&] {
        EXPECT_EQ(read_file(ours / "d/f"), "data");
        EXPECT_EQ(acls_in(ours), plain);
    });
    EXPECT_EQ(acls_in(ours), plain);
}

// Dave has the group here, so the kernel lets him through the names that it holds.
TEST_F(GaneshaManagedGroups, AGroupThatOnlyThisMachineKnowsOpensNothing) {
    as_user(carol, [&] { EXPECT_EQ(read_file(ours / "d/sub/f"), "data"); });
    as_user({dave.id, {kCrew}}, [&] {
        EXPECT_ERRNO(try_open(ours / "d/sub/f", O_RDONLY), EACCES);
        EXPECT_ERRNO(try_open(ours / "d/sub", O_RDONLY), EACCES);
        EXPECT_ERRNO(unlink((ours / "d/sub/f").c_str()), EACCES);
        EXPECT_ERRNO(mkdir((ours / "d/sub/new").c_str(), 0755), EACCES);
    });
    EXPECT_EQ(list(disk / "d/sub"), Names{"f"});
}

// `sub` is in a directory that the server does not let the stranger search.
void expect_refusal_moves_nobody(const Path& sub, const User& stranger) {
    make_directory(sub / "below");
    const File inside(sub, O_PATH);
    ASSERT_OK(mount("tmpfs", (sub / "below").c_str(), "tmpfs", 0, ""));
    write_file(sub / "below/mark", "");
    as_user(stranger, [&] {
        for (const Path& path : {sub, sub / "f", sub / "absent"})
            EXPECT_ERRNO(try_stat(path), EACCES) << path;
        EXPECT_LT(try_stat(sub / "below/mark"), 0);
        EXPECT_ERRNO(chdir(sub.c_str()), EACCES);
        const int held = open(sub.c_str(), O_PATH);
        EXPECT_LT(openat(held, "f", O_RDONLY), 0);
    });
    EXPECT_EQ(std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(inside.fd())), sub);
    EXPECT_OK(try_stat(sub / "below/mark"));
    EXPECT_OK(umount((sub / "below").c_str()));
}

TEST_F(GaneshaManagedGroups, ARefusedLookupMovesNobody) {
    const Path sub = mount_path("/managed/" + disk.filename().string(), "lookupcache=none") / "d/sub";
    expect_refusal_moves_nobody(sub, {dave.id, {kCrew}});
}

using ServerPermissions = Mounted;

TEST_F(ServerPermissions, ARefusedLookupMovesNobody) {
    make_directory(disk / "d", 0700);
    make_directory(disk / "d/sub");
    write_file(disk / "d/sub/f", "data");
    const Path sub = mount("permissions=server") / "d/sub";
    expect_refusal_moves_nobody(sub, bob);
    await_clock_tick(disk / "d");
    ASSERT_OK(chmod((other / "d").c_str(), 0755));
    as_user(bob, [&] { EXPECT_EQ(read_file(sub / "f"), "data"); });
}

using ChangedRights = Mounted;

TEST_F(ChangedRights, CountAtOnceForWhoeverWasRefused) {
    make_directory(disk / "d", 0700);
    write_file(disk / "d/true", read_file("/bin/true"));
    write_file(disk / "d/roots", read_file("/bin/true"));
    const auto change = [&](const Path& name, mode_t mode) {
        await_clock_tick(disk / name);
        checked(chmod((other / name).c_str(), mode), "chmod");
    };
    as_user(bob, [&] { EXPECT_ERRNO(try_stat(ours / "d/true"), EACCES); });
    change("d", 0755);
    as_user(bob, [&] {
        EXPECT_ERRNO(access((ours / "d/true").c_str(), X_OK), EACCES);
        EXPECT_ERRNO(mkdir((ours / "d/new").c_str(), 0755), EACCES);
    });
    EXPECT_ERRNO(access((ours / "d/roots").c_str(), X_OK), EACCES);
    change("d/true", 0755);
    change("d/roots", 0700);
    as_user(bob, [&] { EXPECT_OK(access((ours / "d/true").c_str(), X_OK)); });
    EXPECT_EQ(Process(Command{ours / "d/roots"}).wait(), 0);
    change("d", 0777);
    as_user(bob, [&] { EXPECT_OK(mkdir((ours / "d/new").c_str(), 0755)); });
}

// The others' opens make the kernel ignore the attributes that it is waiting for.
TEST_F(ChangedRights, CountWhileOthersOpenTheFile) {
    write_file(disk / "f", "data", 0600);
    const Path theirs = twin() / "f";
    const auto opens = [this](size_t) { EXPECT_OK(try_open(ours / "f", O_RDONLY)); };
    const auto is_let_in = [&](size_t) {
        for (const mode_t mode : {0600, 0644}) {
            await_clock_tick(disk / "f");
            checked(chmod(theirs.c_str(), mode), "chmod");
            checked(setfsuid(bob.id), "setfsuid");
            EXPECT_STREQ(outcome(try_open(ours / "f", O_RDONLY)), mode == 0644 ? "0" : "EACCES");
            checked(setfsuid(0), "setfsuid");
        }
    };
    race({1s}, {{"root", opens}, {"root", opens}, {"bob", is_let_in}});
}

}  // namespace
}  // namespace mounted
