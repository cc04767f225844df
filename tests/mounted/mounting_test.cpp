// Options that change what a mount does, and its beginning and end.

#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <csignal>

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

class Mounting : public Mounted {
protected:
    // What 4.2 added is refused, or done without it.
    void expect_version_41(const Mount& old) {
        EXPECT_EQ(old.status("/minor_version"), "1");
        const std::string data = pattern(100 * KiB);
        write_file(old / "f", data);
        const File file(old / "f", O_RDWR);
        EXPECT_ERRNO(fallocate(file.fd(), 0, 0, MiB), EOPNOTSUPP);
        EXPECT_ERRNO(fsetxattr(file.fd(), "user.a", "b", 1, 0), EOPNOTSUPP);
        EXPECT_EQ(lseek(file.fd(), 0, SEEK_HOLE), data.size());
        run({"cp", old / "f", old / "copy"});
        EXPECT_BYTES(read_file(disk / "copy"), data);
    }
};

TEST_F(Mounting, Version42IsTheDefault) {
    EXPECT_EQ(mount().status("/minor_version"), "2");
}

TEST_F(Mounting, Version41OnRequest) {
    expect_version_41(mount("vers=4.1"));
}

TEST_F(Mounting, ReadOnlyRefusesChanges) {
    write_file(disk / "f", "data");
    const Mount& frozen = mount("ro");
    EXPECT_EQ(read_file(frozen / "f"), "data");
    EXPECT_ERRNO(try_open(frozen / "f", O_WRONLY), EROFS);
    EXPECT_ERRNO(mkdir((frozen / "d").c_str(), 0755), EROFS);
}

TEST_F(Mounting, DataSurvivesEachTuning) {
    int seed = 0;
    for (const char* options : {"rsize=65536,wsize=65536", "rsize=4096,wsize=8192,nconnect=1",
                                "copy_threads=0", "copy_threads=3,nconnect=8", "sync,nordirplus,noacl"}) {
        const std::string name = std::to_string(++seed);
        const std::string data = pattern(2 * MiB + 3, seed);
        write_file(disk / (name + ".in"), data);
        const Mount& tuned = mount(options);
        write_file(tuned / name, read_file(tuned / (name + ".in")));
        EXPECT_BYTES(read_file(disk / name), data) << options;
        EXPECT_EQ(list(tuned.path()), list(disk)) << options;
    }
}

TEST_F(Mounting, InTheBackgroundItIsUsableAtOnce) {
    const Path point = disk / "point";
    make_directory(point);
    write_file(disk / "f", "data");
    run({program(), server().address + ":/export/" + disk.filename().string(), point, "-o",
         server().options});
    EXPECT_EQ(read_file(point / "f"), "data");
    EXPECT_TRUE(eventually([&] { return umount(point.c_str()) == 0; }));
}

TEST_F(Mounting, AMissingExportIsOneLineAndNoMount) {
    const TempDir point;
    Process attempt(Command{program(), server().address + ":/nowhere", point.path(), "-o", server().options});
    EXPECT_NE(attempt.wait(), 0);
    const std::string message = attempt.output();
    EXPECT_EQ(std::count(message.begin(), message.end(), '\n'), 1) << message;
    EXPECT_NE(message.find("/nowhere"), std::string::npos) << message;
    EXPECT_ERRNO(umount(point.path().c_str()), EINVAL);
}

TEST_F(Mounting, AnExportsPathMayLeadThroughSymbolicLinks) {
    const std::string here = "/export/" + disk.filename().string();
    make_directory(disk / "a");
    make_directory(disk / "a/b");
    write_file(disk / "a/b/f", "data");
    const std::pair<const char*, std::string> links[] = {{"relative", "a/b/"},
                                                         {"absolute", here + "/relative"},
                                                         {"a/climbing", "../../../../.." + here + "/a"},
                                                         {"loop", "./loop"},
                                                         {"dangling", "nowhere"},
                                                         {"file", "a/b/f"}};
    for (const auto& [name, target] : links) std::filesystem::create_symlink(target, disk / name);

    for (const std::string& path :
         {here + "/absolute", here + "/a/climbing/b", here + "/relative/../b", here.substr(1) + "/relative"})
        EXPECT_EQ(read_file(mount_path(path) / "f"), "data") << path;

    const TempDir point;
    for (const auto& [name, reason] : {std::pair("/loop", "too many symbolic links"),
                                       {"/dangling", "is not exported"},
                                       {"/file", "is not a directory"}}) {
        Process attempt(
            Command{program(), server().address + ":" + here + name, point.path(), "-o", server().options});
        EXPECT_EQ(attempt.wait(), 32);
        EXPECT_NE(attempt.output().find(reason), std::string::npos) << attempt.output();
    }
}

TEST_F(Mounting, NosymfollowShowsLinksAndFollowsNone) {
    write_file(disk / "f", "data");
    std::filesystem::create_symlink("f", disk / "link");
    const Mount& wary = mount("nosymfollow");
    EXPECT_EQ(std::filesystem::read_symlink(wary / "link"), "f");
    EXPECT_ERRNO(try_open(wary / "link", O_RDONLY), ELOOP);
    EXPECT_EQ(read_file(wary / "f"), "data");
}

TEST_F(Mounting, AUsersCachedPathCostsNoRequest) {
    write_file(disk / "f", "data");
    Mount& cached = mount("actimeo=600");
    const auto look = [&] { as_user({1000, {}}, [&] { EXPECT_OK(try_stat(cached / "f")); }); };
    look();
    cached.daemon()->signal(SIGSTOP);
    look();
    cached.daemon()->signal(SIGCONT);
}

TEST_F(Mounting, NothingLeadsToTheOuterDirectory) {
    make_directory(disk / "d");
    const Mount& inner = mount();
    const Path& point = inner.path();
    EXPECT_EQ(list(point), Names{"d"});
    EXPECT_EQ(status_of(point).st_ino, status_of(disk).st_ino);
    EXPECT_EQ(status_of(point / "d/../..").st_ino, status_of(point.parent_path()).st_ino);
    EXPECT_EQ(run({"env", "-C", point / "d", "pwd", "-P"}), (point / "d").string() + "\n");
    const std::string table = read_file("/proc/self/mountinfo");
    EXPECT_EQ(table.find(" /proc ", table.find(" fuse.rdma-fuse ")), std::string::npos);

    // FUSE's handle is a node id, in two halves, and a generation. The outer directory is node 1.
    alignas(file_handle) std::array<uint32_t, 5> words{12, 0x81, 0, 1, 0};
    const File within(point, O_RDONLY);
    const int outer = open_by_handle_at(within.fd(), reinterpret_cast<file_handle*>(words.data()), O_PATH);
    if (outer >= 0) {
        struct statvfs space{};
        EXPECT_ERRNO(fstatvfs(outer, &space), ESTALE);
        EXPECT_ERRNO(openat(outer, ".", O_RDONLY), ESTALE);
        EXPECT_ERRNO(mkdirat(outer, "new", 0755), ESTALE);
        close(outer);
    }
    EXPECT_EQ(list(point), Names{"d"});
}

// /frozen is exported read-only and squashes root. /frozen/deep/thawed is a writable export.
TEST_F(Mounting, AReadOnlyExportIsNotCalledWritable) {
    const std::string folder = folder_in("frozen");
    const Path on_disk = server().disk / folder.substr(1);
    make_directory(on_disk / "private", 0700);
    write_file(on_disk / "f", "data");
    ASSERT_OK(chown((on_disk / "f").c_str(), 1000, 1000));
    const Mount& frozen = mount_path(folder);
    EXPECT_EQ(list(frozen.path()), (Names{"f", "private"}));
    EXPECT_ERRNO(access((frozen / "private").c_str(), W_OK), EROFS);
    as_user({1000, {}}, [&] {
        EXPECT_ERRNO(access(frozen.path().c_str(), W_OK), EROFS);
        EXPECT_ERRNO(access((frozen / "f").c_str(), W_OK), EROFS);
        EXPECT_EQ(read_file(frozen / "f"), "data");
    });
}

TEST_F(Mounting, AWritableExportBelowAReadOnlyOneCanBeWritten) {
    const Mount& listed = mount_path("/frozen");
    EXPECT_EQ(list(listed / "deep"), Names{"thawed"});
    EXPECT_ERRNO(access((listed / "deep").c_str(), W_OK), EROFS);
    write_file(listed / "deep/thawed/f", "first");
    EXPECT_EQ(read_file(server().disk / "frozen/deep/thawed/f"), "first");

    write_file(mount_path("/") / "export" / disk.filename() / "f", "second");
    EXPECT_EQ(read_file(disk / "f"), "second");
}

TEST_F(Mounting, AskingWhetherAnExportIsReadOnlyChangesNothing) {
    for (const auto& [name, mode] : {std::pair("export", 0777), {"squashed", 0777}, {"squashed", 0755}}) {
        const std::string folder = std::string("/") + name + "/probed" + std::to_string(mode);
        const Path on_disk = server().disk / folder.substr(1);
        make_directory(on_disk);
        ASSERT_OK(chown(on_disk.c_str(), 1000, 1000));
        ASSERT_OK(chmod(on_disk.c_str(), mode));
        await_clock_tick(on_disk);
        const timespec before = status_of(on_disk).st_ctim;
        const Mount& probed = mount_path(folder);
        EXPECT_EQ(probed.stats().calls["LINK"], 1U);
        const timespec after = status_of(on_disk).st_ctim;
        EXPECT_EQ(std::pair(after.tv_sec, after.tv_nsec), std::pair(before.tv_sec, before.tv_nsec));
        as_user({1000, {}}, [&] { write_file(probed / "f", "data"); });
        EXPECT_EQ(list(on_disk), Names{"f"});
        std::filesystem::remove_all(on_disk);
    }
}

using GaneshaMounting = Mounting;  // a second one offers only 4.1, and names its owners

TEST_F(GaneshaMounting, AnOlderServerGetsVersion41) {
    expect_version_41(mount("port=2050"));
}

TEST_F(GaneshaMounting, OwnersMayComeAsNames) {
    constexpr uid_t kDaemon = 1;
    constexpr gid_t kBin = 2;
    write_file(disk / "f", "");
    ASSERT_OK(chown((disk / "f").c_str(), kDaemon, kBin));
    const Path file = mount("port=2050") / "f";
    EXPECT_EQ(status_of(file).st_uid, kDaemon);
    EXPECT_EQ(status_of(file).st_gid, kBin);
    EXPECT_OK(chown(file.c_str(), 0, 0));
    EXPECT_EQ(status_of(file).st_uid, 0);
    EXPECT_EQ(status_of(disk / "f").st_uid, 0);
}

TEST_F(GaneshaMounting, ADemandedVersionIsNotLowered) {
    EXPECT_THROW(mount("port=2050,vers=4.2"), std::runtime_error);
}

using KnfsdMounting = Mounted;  // it shows its clients in /proc

TEST_F(KnfsdMounting, EachMountIsAClientUntilItSaysGoodbye) {
    const Path clients = "/proc/fs/nfsd/clients";
    const Names before = list(clients);
    const auto newcomers = [&] {
        Names names = list(clients);
        std::erase_if(names,
                      [&](const auto& name) { return std::count(before.begin(), before.end(), name); });
        return names.size();
    };
    write_file(disk / "f", "data");
    Mount& first = mount();
    Mount& second = mount();
    EXPECT_EQ(read_file(first / "f"), "data");
    write_file(second / "g", "data");
    EXPECT_EQ(newcomers(), 2);
    first.unmount();
    second.unmount();
    EXPECT_EQ(newcomers(), 0);
}

}  // namespace
}  // namespace mounted
