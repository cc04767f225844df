// Modes, owners, times, statfs and extended attributes.

#include <sys/statvfs.h>
#include <sys/xattr.h>

#include <set>

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

using Attributes = Mounted;

std::pair<time_t, long> parts(const timespec& time) {
    return {time.tv_sec, time.tv_nsec};
}

TEST_F(Attributes, StatMatchesTheServer) {
    write_file(disk / "f", pattern(12'345), 0640);
    ASSERT_OK(chown((disk / "f").c_str(), 3'000'000'000, 70'000));
    const struct stat expected = status_of(disk / "f");
    const struct stat actual = status_of(ours / "f");
    EXPECT_EQ(actual.st_mode, expected.st_mode);
    EXPECT_EQ(actual.st_nlink, expected.st_nlink);
    EXPECT_EQ(actual.st_uid, expected.st_uid);
    EXPECT_EQ(actual.st_gid, expected.st_gid);
    EXPECT_EQ(actual.st_size, expected.st_size);
    EXPECT_EQ(actual.st_blocks, expected.st_blocks);
    EXPECT_EQ(parts(actual.st_mtim), parts(expected.st_mtim));
    EXPECT_EQ(parts(actual.st_ctim), parts(expected.st_ctim));
}

TEST_F(Attributes, ModeAndOwnerChange) {
    write_file(ours / "f", "");
    ASSERT_OK(symlink("f", (ours / "link").c_str()));
    EXPECT_OK(chown((ours / "f").c_str(), 1001, -1));
    EXPECT_OK(chown((ours / "f").c_str(), -1, 2002));
    EXPECT_OK(chmod((ours / "f").c_str(), 07531));
    EXPECT_OK(lchown((ours / "link").c_str(), 7, 8));
    for (const Path& view : {ours, disk}) {
        const struct stat status = status_of(view / "f");
        EXPECT_EQ(status.st_mode, S_IFREG | 07531) << view;
        EXPECT_EQ(status.st_uid, 1001) << view;
        EXPECT_EQ(status.st_gid, 2002) << view;
        EXPECT_EQ(status_of(view / "link").st_uid, 7) << view;
    }
}

TEST_F(Attributes, TimesKeepNanoseconds) {
    write_file(ours / "f", "");
    const auto set = [&](timespec atime, timespec mtime) {
        const timespec times[] = {atime, mtime};
        return utimensat(AT_FDCWD, (ours / "f").c_str(), times, 0);
    };
    const timespec early{-86'400, 123'456'789};
    const timespec late{5'000'000'000, 999'999'999};
    EXPECT_OK(set(early, {0, UTIME_OMIT}));
    EXPECT_OK(set({0, UTIME_OMIT}, late));
    for (const Path& view : {ours, disk}) {
        EXPECT_EQ(parts(status_of(view / "f").st_atim), parts(early)) << view;
        EXPECT_EQ(parts(status_of(view / "f").st_mtim), parts(late)) << view;
    }
    const time_t start = time(nullptr);
    EXPECT_OK(set({0, UTIME_OMIT}, {0, UTIME_NOW}));
    EXPECT_GE(status_of(disk / "f").st_mtime, start - 1);
    EXPECT_LE(status_of(disk / "f").st_mtime, time(nullptr) + 1);
}

TEST_F(Attributes, ChangesMoveTheTimes) {
    const timespec long_ago[] = {{1000, 0}, {1000, 0}};
    write_file(disk / "f", "old");
    for (const Path& path : {disk / "f", disk}) ASSERT_OK(utimensat(AT_FDCWD, path.c_str(), long_ago, 0));
    const File file(ours / "f", O_WRONLY);
    file.write("new");
    EXPECT_GT(file.status().st_mtime, 1000);
    make_directory(ours / "d");
    EXPECT_EQ(parts(status_of(ours).st_mtim), parts(status_of(disk).st_mtim));
}

// Tools such as tar and git compare a file's times from before and after its close.
TEST_F(Attributes, TimesSeenBeforeCloseAreFinal) {
    File file(ours / "f", O_WRONLY | O_CREAT);
    file.write("data");
    const struct stat before = file.status();
    file.close();
    EXPECT_EQ(parts(status_of(ours / "f").st_mtim), parts(before.st_mtim));
    EXPECT_EQ(parts(status_of(disk / "f").st_mtim), parts(before.st_mtim));
}

TEST_F(Attributes, StatfsDescribesTheExport) {
    const Mount& small = mount_path(folder_in("small"));
    struct statvfs actual{};
    struct statvfs expected{};
    ASSERT_OK(statvfs(small.path().c_str(), &actual));
    ASSERT_OK(statvfs((server().disk / "small").c_str(), &expected));
    EXPECT_EQ(actual.f_blocks * actual.f_frsize, expected.f_blocks * expected.f_frsize);
    EXPECT_NEAR(actual.f_bavail * actual.f_frsize, expected.f_bavail * expected.f_frsize, actual.f_frsize);
    EXPECT_EQ(actual.f_files, expected.f_files);
    EXPECT_EQ(actual.f_namemax, 255);
}

std::string xattr_of(const Path& path, const char* name) {
    std::string value(checked(getxattr(path.c_str(), name, nullptr, 0), "getxattr"), '\0');
    value.resize(checked(getxattr(path.c_str(), name, value.data(), value.size()), "getxattr"));
    return value;
}

std::set<std::string> user_xattrs_of(const Path& path) {
    std::string all(checked(listxattr(path.c_str(), nullptr, 0), "listxattr"), '\0');
    all.resize(checked(listxattr(path.c_str(), all.data(), all.size()), "listxattr"));
    std::set<std::string> names;
    std::istringstream stream(all);
    for (std::string name; std::getline(stream, name, '\0');) {
        if (name.starts_with("user.")) names.insert(name);
    }
    return names;
}

using KnfsdXattrs = Mounted;

TEST_F(KnfsdXattrs, ValuesOfEverySizeSurvive) {
    write_file(ours / "f", "");
    const Mount& fresh = mount();
    std::set<std::string> names;
    for (const size_t size : {0, 1, 3, 1000, 4097, 65'536}) {
        const std::string name = *names.insert("user." + std::to_string(size)).first;
        const std::string value = pattern(size, size);
        ASSERT_OK(setxattr((ours / "f").c_str(), name.c_str(), value.data(), size, 0)) << size;
        EXPECT_BYTES(xattr_of(disk / "f", name.c_str()), value);
        EXPECT_BYTES(xattr_of(fresh / "f", name.c_str()), value);
    }
    EXPECT_EQ(user_xattrs_of(ours / "f"), names);
}

TEST_F(KnfsdXattrs, FlagsAndErrors) {
    const char* path = ours.c_str();
    char small[2];
    EXPECT_ERRNO(getxattr(path, "user.a", small, 2), ENODATA);
    EXPECT_ERRNO(setxattr(path, "user.a", "one", 3, XATTR_REPLACE), ENODATA);
    EXPECT_OK(setxattr(path, "user.a", "one", 3, XATTR_CREATE));
    EXPECT_ERRNO(setxattr(path, "user.a", "two", 3, XATTR_CREATE), EEXIST);
    EXPECT_EQ(xattr_of(ours, "user.a"), "one");
    EXPECT_OK(setxattr(path, "user.a", "three", 5, XATTR_REPLACE));
    EXPECT_EQ(xattr_of(ours, "user.a"), "three");
    EXPECT_ERRNO(getxattr(path, "user.a", small, 2), ERANGE);
    EXPECT_ERRNO(listxattr(path, small, 2), ERANGE);
    EXPECT_OK(removexattr(path, "user.a"));
    EXPECT_ERRNO(removexattr(path, "user.a"), ENODATA);
    EXPECT_ERRNO(setxattr(path, "trusted.a", "one", 3, 0), EOPNOTSUPP);
    EXPECT_EQ(user_xattrs_of(disk), std::set<std::string>{});
}

TEST_F(KnfsdXattrs, RsyncCopiesThemWithLinksOwnersAndTimes) {
    const TempDir source;
    write_file(source.path() / "f", "data", 0440);
    shell("cd " + source.path().string() +
          "; setfattr -n user.a -v b f; chown 7:8 f; ln f hard; ln -s f soft");
    const std::string from = source.path().string() + "/";
    run({"rsync", "-aHX", from, ours / "copy"});
    for (const Path& view : {disk, ours}) {
        EXPECT_EQ(run({"rsync", "-aHX", "--checksum", "--dry-run", "--itemize-changes", from, view / "copy"}),
                  "");
    }
}

using GaneshaXattrs = Mounted;  // it has neither xattrs nor ACLs

TEST_F(GaneshaXattrs, AreRefusedAsUnsupported) {
    write_file(ours / "f", "data");
    EXPECT_ERRNO(setxattr((ours / "f").c_str(), "user.a", "one", 3, 0), EOPNOTSUPP);
    // Ganesha 6 claims to support ACLs even where they are turned off.
    const bool claims_acls = run({"ganesha.nfsd", "-v"}).find("= V4.") == std::string::npos;
    EXPECT_STREQ(outcome(getxattr((ours / "f").c_str(), "system.nfs4_acl", nullptr, 0)),
                 claims_acls ? "0" : "EOPNOTSUPP");
    EXPECT_EQ(user_xattrs_of(ours / "f"), std::set<std::string>{});
    EXPECT_EQ(run({"cp", "-a", ours / "f", ours / "copy"}), "");
    EXPECT_EQ(read_file(disk / "copy"), "data");
}

}  // namespace
}  // namespace mounted
