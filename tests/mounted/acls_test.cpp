// ACLs, which only knfsd has here: obeying, showing and setting them.

#include "tests/mounted/users.h"

namespace mounted {
namespace {

std::string acls_of(const Path& path) {
    return shell("cd " + path.parent_path().string() + " && getfacl -R -n " + path.filename().string());
}

using KnfsdAcl = Mounted;

TEST_F(KnfsdAcl, GrantsToAUserOrAGroup) {
    make_directory(disk / "d", 0700);
    write_file(disk / "d/f", "data", 0600);
    run({"setfacl", "-m", "u:1002:rx,g:2000:rwx", disk / "d"});
    run({"setfacl", "-m", "u:1002:r,g:2000:rw", disk / "d/f"});
    as_user(bob, [&] {
        EXPECT_EQ(list(ours / "d"), Names{"f"});
        EXPECT_EQ(read_file(ours / "d/f"), "data");
        EXPECT_ERRNO(try_open(ours / "d/f", O_WRONLY), EACCES);
    });
    as_user(alice, [&] {
        append_file(ours / "d/f", "!");
        write_file(ours / "d/new", "");
    });
    as_user({1003}, [&] { EXPECT_ERRNO(try_stat(ours / "d/f"), EACCES); });
    EXPECT_EQ(read_file(disk / "d/f"), "data!");
}

TEST_F(KnfsdAcl, DeniesWhatTheModeAllows) {
    make_directory(disk / "d");
    write_file(disk / "d/f", "secret");
    write_file(disk / "f", "secret");
    run({"setfacl", "-m", "u:1002:-", disk / "d", disk / "f"});
    expect_only_alice_enters(ours / "d");
    as_user(alice, [&] { EXPECT_EQ(read_file(ours / "f"), "secret"); });
    as_user(bob, [&] { EXPECT_ERRNO(try_open(ours / "f", O_RDONLY), EACCES); });
}

TEST_F(KnfsdAcl, IsEditedWithTheNfs4Tools) {
    write_file(ours / "f", "data", 0600);
    as_user(bob, [&] { EXPECT_ERRNO(try_open(ours / "f", O_RDONLY), EACCES); });
    run({"nfs4_setfacl", "-a", "A::1002:R", ours / "f"});
    EXPECT_NE(run({"getfacl", "-n", disk / "f"}).find("user:1002:r--"), std::string::npos);
    EXPECT_EQ(run({"nfs4_getfacl", "-c", ours / "f"}), run({"nfs4_getfacl", "-c", other / "f"}));
    as_user(bob, [&] { EXPECT_EQ(read_file(ours / "f"), "data"); });

    ASSERT_OK(chmod((ours / "f").c_str(), 0600));
    as_user(bob, [&] { EXPECT_ERRNO(try_open(ours / "f", O_RDONLY), EACCES); });
}

TEST_F(KnfsdAcl, AnInheritedAclOverridesTheUmask) {
    run({"setfacl", "-d", "-m", "u:1002:rw", disk});
    write_file(ours / "f", "data", 0666);
    write_file(disk / "local", "data", 0666);
    EXPECT_EQ(status_of(disk / "f").st_mode, status_of(disk / "local").st_mode);
    as_user(bob, [&] { append_file(ours / "f", "!"); });
}

TEST_F(KnfsdAcl, SetfaclDoesWhatItDoesOnTheServer) {
    make_directory(disk / "local");
    make_directory(disk / "remote");
    const auto in_both = [&](const std::string& script) {
        shell("cd " + (disk / "local").string() + " && " + script);
        shell("cd " + (ours / "remote").string() + " && " + script);
        for (const char* name : {"d", "f"}) {
            EXPECT_EQ(acls_of(disk / "remote" / name), acls_of(disk / "local" / name)) << script;
            EXPECT_EQ(acls_of(ours / "remote" / name), acls_of(disk / "local" / name)) << script;
        }
    };
    in_both("mkdir -m 2750 d && touch f && setfacl -m u:1002:rw,g:2000:-,u:1003:- f");
    in_both("setfacl -m g:2000:rwx,d:g:2000:rwx,d:u:1002:rx d && mkdir d/sub");
    in_both("setfacl -x u:1002 f && setfacl -x d:u:1002 d && setfacl -m u:1003:r d");
    in_both("setfacl -b f && setfacl -x g:2000 d");

    // knfsd may keep a default ACL, but it must pass no entry on.
    run({"setfacl", "-k", ours / "remote/d"});
    make_directory(disk / "remote/d/later");
    EXPECT_EQ(run({"getfacl", "-acp", disk / "remote/d/later"}).find("mask"), std::string::npos);
}

TEST_F(KnfsdAcl, OnlyTheOwnerSetsIt) {
    write_file(disk / "f", "data");
    give(disk / "f", alice.id, alice.id, 0666);
    const Command command{"setfacl", "-m", "u:1003:r", ours / "f"};
    as_user(bob, [&] { EXPECT_EQ(Process(command).wait(), 1); });
    EXPECT_EQ(acls_of(disk / "f").find("user:1003"), std::string::npos);
    as_user(alice, [&] { run(command); });
    EXPECT_NE(acls_of(disk / "f").find("user:1003:r--"), std::string::npos);
}

TEST_F(KnfsdAcl, CopyingProgramsWorkInATeamsDirectory) {
    make_directory(disk / "team");
    give(disk / "team", 0, kTeam, 02770);
    run({"setfacl", "-m", "u:1002:rwx,d:u:1002:rwx,d:g:2000:rwx", disk / "team"});
    const TempDir home;
    give(home.path(), alice.id, alice.id, 0755);
    as_user(alice, [&] {
        EXPECT_EQ(shell("set -e; home=" + home.path().string() + "; cd " + (ours / "team").string() + R"(
            mkdir -p d/sub && echo one >d/f && setfacl -m u:1003:r d/f
            cp -a d copied; cp -p d/f kept; rsync -aAX d/ synced; sed -i s/one/two/ kept
            mkdir $home/e && echo three >$home/e/f && setfacl -m u:1003:rw $home/e/f && mv $home/e moved)"),
                  "");
    });
    const auto entries = [&](const char* name) { return run({"getfacl", "-cnpE", disk / "team" / name}); };
    for (const char* copy : {"copied/sub", "synced/sub"}) EXPECT_EQ(entries(copy), entries("d/sub")) << copy;
    for (const char* copy : {"copied/f", "kept", "synced/f"})
        EXPECT_EQ(entries(copy), entries("d/f")) << copy;
    EXPECT_NE(entries("moved/f").find("user:1003:rw-"), std::string::npos);
    as_user(bob, [&] { EXPECT_EQ(read_file(ours / "team/kept"), "two\n"); });
}

}  // namespace
}  // namespace mounted
