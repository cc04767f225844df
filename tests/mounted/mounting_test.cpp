// Options that change what a mount does, and its beginning and end.

#include <sys/mount.h>
#include <sys/xattr.h>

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
