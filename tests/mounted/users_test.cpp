// Many users on one mount: identities, denials and grants.

#include <sys/mman.h>
#include <sys/sysmacros.h>

#include <numeric>

#include "tests/mounted/users.h"

namespace mounted {
namespace {

using Users = Mounted;

TEST_F(Users, OwnWhatTheyMake) {
    for (const User& user : {alice, bob}) {
        const Path name = std::to_string(user.id);
        as_user(user, [&] {
            make_directory(ours / name);
            write_file(ours / name / "f", "data");
            EXPECT_OK(symlink("f", (ours / name / "link").c_str()));
        });
        for (const Path& path : {name, name / "f", name / "link"}) {
            EXPECT_EQ(owners_of(disk / path), std::pair(user.id, user.id)) << path;
        }
    }
}

TEST_F(Users, CannotChangeWhatIsNotTheirs) {
    make_directory(disk / "sticky");
    give(disk / "sticky", 0, 0, 01777);
    const Path file = ours / "sticky/f";
    as_user(alice, [&] { write_file(file, "hers"); });
    as_user(bob, [&] {
        EXPECT_EQ(read_file(file), "hers");
        EXPECT_OK(access(file.c_str(), R_OK));
        EXPECT_ERRNO(access(file.c_str(), W_OK), EACCES);
        EXPECT_ERRNO(try_open(file, O_WRONLY), EACCES);
        EXPECT_ERRNO(truncate(file.c_str(), 0), EACCES);
        EXPECT_ERRNO(chmod(file.c_str(), 0666), EPERM);
        EXPECT_ERRNO(chown(file.c_str(), bob.id, -1), EPERM);
        EXPECT_ERRNO(unlink(file.c_str()), EPERM);
    });
    EXPECT_EQ(read_file(disk / "sticky/f"), "hers");
}

TEST_F(Users, CachedDataIsDeniedByMode) {
    write_file(disk / "f", "secret");
    give(disk / "f", alice.id, alice.id, 0600);
    for (const Path& view : {ours, mount("permissions=server").path()}) {
        as_user(alice, [&] { EXPECT_EQ(read_file(view / "f"), "secret"); });
        as_user(bob, [&] { EXPECT_ERRNO(try_open(view / "f", O_RDONLY), EACCES) << view; });
        as_user(alice, [&] { EXPECT_EQ(read_file(view / "f"), "secret"); });
    }
}

TEST_F(Users, CachedPathsAreDeniedByMode) {
    make_directory(disk / "d");
    write_file(disk / "d/f", "secret");
    give(disk / "d", alice.id, alice.id, 0700);
    expect_only_alice_enters(ours / "d");
    expect_only_alice_enters(mount("permissions=server") / "d");
}

TEST_F(Users, AChmodElsewhereCountsAtTheNextOpen) {
    write_file(disk / "f", "public");
    as_user(bob, [&] { EXPECT_EQ(read_file(ours / "f"), "public"); });
    await_clock_tick(disk / "f");
    ASSERT_OK(chmod((other / "f").c_str(), 0600));
    as_user(bob, [&] { EXPECT_ERRNO(try_open(ours / "f", O_RDONLY), EACCES); });
}

// The holder's pages have to go, and that must not make the kernel ignore the new mode.
TEST_F(Users, AGrantElsewhereCountsWhileAnotherHoldsTheFile) {
    write_file(disk / "f", "data", 0600);
    const File held(ours / "f", O_RDONLY);
    as_user(bob, [&] { EXPECT_ERRNO(try_open(ours / "f", O_RDONLY), EACCES); });
    await_clock_tick(disk / "f");
    ASSERT_OK(chmod((other / "f").c_str(), 0644));
    as_user(bob, [&] { EXPECT_OK(try_open(ours / "f", O_RDONLY)); });
}

TEST_F(Users, SupplementaryGroupsCount) {
    make_directory(disk / "team");
    give(disk / "team", 0, kTeam, 02770);
    as_user(alice, [&] { write_file(ours / "team/f", "data"); });
    EXPECT_EQ(owners_of(disk / "team/f"), std::pair(alice.id, kTeam));
    as_user({alice.id}, [&] { EXPECT_ERRNO(try_open(ours / "team/f", O_RDONLY), EACCES); });
}

TEST_F(Users, TheGroupThatMattersIsSentOutOfMany) {
    User joiner{1003, std::vector<gid_t>(40)};
    std::iota(joiner.groups.begin(), joiner.groups.end(), 3000);
    make_directory(disk / "d");
    write_file(disk / "d/f", "data");
    give(disk / "d", 0, 3039, 0770);
    give(disk / "d/f", 0, 3030, 0660);
    as_user(joiner, [&] {
        EXPECT_EQ(read_file(ours / "d/f"), "data");
        append_file(ours / "d/f", " and more");
        write_file(ours / "d/new", "");
        EXPECT_OK(chown((ours / "d/new").c_str(), -1, 3025));
        EXPECT_EQ(list(ours / "d"), (Names{"f", "new"}));
    });
    EXPECT_EQ(read_file(disk / "d/f"), "data and more");
    EXPECT_EQ(status_of(disk / "d/new").st_gid, 3025);
}

TEST_F(Users, ADescriptorKeepsItsRights) {
    as_user(alice, [&] {
        File file(ours / "f", O_RDWR | O_CREAT | O_EXCL, 0444);
        file.write("read-only from birth");
        EXPECT_OK(fsync(file.fd()));
        EXPECT_OK(ftruncate(file.fd(), 9));
        file.close();
    });
    EXPECT_EQ(read_file(disk / "f"), "read-only");
}

TEST_F(Users, AWriteClearsSetuid) {
    write_file(disk / "f", "program");
    give(disk / "f", alice.id, alice.id, 06777);
    as_user(bob, [&] { append_file(ours / "f", "!"); });
    EXPECT_EQ(status_of(disk / "f").st_mode, S_IFREG | 0777);
    EXPECT_EQ(status_of(ours / "f").st_mode, S_IFREG | 0777);
}

TEST_F(Users, ExecuteNeedsTheirOwnBit) {
    write_file(disk / "true", read_file("/bin/true"));
    give(disk / "true", 0, kTeam, 0714);
    const Command program{ours / "true"};
    as_user(alice, [&] { EXPECT_EQ(Process(program).wait(), 0); });
    as_user(bob, [&] { EXPECT_EQ(Process(program).wait(), 127); });
}

TEST_F(Users, SetuidAndDevicesAreOffByDefault) {
    write_file(disk / "id", read_file("/usr/bin/id"));
    give(disk / "id", 0, 0, 04755);
    ASSERT_OK(mknod((disk / "null").c_str(), S_IFCHR | 0644, makedev(1, 3)));
    as_user(bob, [&] { EXPECT_EQ(run({ours / "id", "-u"}), "1002\n"); });
    EXPECT_ERRNO(try_open(ours / "null", O_RDONLY), EACCES);
}

class RootSquash : public Mounted {
protected:
    void SetUp() override {
        Mounted::SetUp();
        const std::string folder = folder_in("squashed");
        disk = server().disk.string() + folder;
        write_file(disk / "hers", "secret");
        give(disk / "hers", alice.id, alice.id, 0600);
        ours = mount_path(folder).path();
    }
};

TEST_F(RootSquash, MakesRootNobody) {
    write_file(ours / "f", "data");
    EXPECT_EQ(owners_of(disk / "f"), std::pair(kNobody, kNobody));
    as_user(alice, [&] { EXPECT_EQ(read_file(ours / "hers"), "secret"); });
    EXPECT_ERRNO(try_open(ours / "hers", O_RDONLY), EACCES);
    EXPECT_ERRNO(chown((ours / "f").c_str(), bob.id, -1), EPERM);
}

// The kernel sends the pages of a mapping, and the final release, as root.
TEST_F(RootSquash, DelayedWritesCarryTheirUser) {
    as_user(alice, [&] {
        File file(ours / "hers", O_RDWR);
        auto* map = static_cast<char*>(mmap(nullptr, 6, PROT_WRITE, MAP_SHARED, file.fd(), 0));
        ASSERT_NE(map, MAP_FAILED);
        file.write(" kept", 6);
        file.close();
        map[0] = 'S';
    });
    EXPECT_TRUE(eventually([&] { return read_file(disk / "hers") == "Secret kept"; }));
}

TEST_F(RootSquash, AUsersHiddenFileIsRemovedAsThatUser) {
    as_user(alice, [&] {
        make_directory(ours / "d", 0700);
        const File file(ours / "d/f", O_RDWR | O_CREAT);
        EXPECT_OK(unlink((ours / "d/f").c_str()));
    });
    EXPECT_TRUE(eventually([&] { return list(disk / "d").empty(); }));
}

using KnfsdUsers = Mounted;  // only the guest is sure to let every user open /dev/fuse

TEST_F(KnfsdUsers, AnOrdinaryUserMountsForThemselves) {
    const Mount& own = mount_path("/export/" + disk.filename().string(), "", kNobody);
    const std::string data = pattern(12 * MiB);
    as_user({kNobody}, [&] {
        write_file(own / "f", data);
        EXPECT_BYTES(File(own / "f", O_RDONLY | O_DIRECT).read_all(), data);
    });
    EXPECT_BYTES(read_file(disk / "f"), data);
    EXPECT_EQ(status_of(disk / "f").st_uid, kNobody);
    as_user(bob, [&] { EXPECT_ERRNO(try_stat(own / "f"), EACCES); });
}

}  // namespace
}  // namespace mounted
