// The namespace, through one client.

#include <dirent.h>
#include <sys/sysmacros.h>

#include <set>

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

using Namespace = Mounted;

TEST_F(Namespace, DirectoriesComeAndGo) {
    make_directory(ours / "a", 0750);
    make_directory(ours / "a/b");
    EXPECT_EQ(status_of(disk / "a").st_mode, S_IFDIR | 0750);
    EXPECT_EQ(status_of(ours / "a").st_nlink, 3);
    EXPECT_ERRNO(mkdir((ours / "a").c_str(), 0755), EEXIST);
    EXPECT_ERRNO(rmdir((ours / "a").c_str()), ENOTEMPTY);
    EXPECT_ERRNO(unlink((ours / "a").c_str()), EISDIR);
    EXPECT_OK(rmdir((ours / "a/b").c_str()));
    EXPECT_EQ(status_of(ours / "a").st_nlink, 2);
    EXPECT_OK(rmdir((ours / "a").c_str()));
    EXPECT_ERRNO(try_stat(ours / "a"), ENOENT);
    EXPECT_EQ(list(disk), Names{});
}

TEST_F(Namespace, ExclusiveCreateSetsModeAndSaneTimes) {
    const time_t start = time(nullptr);
    File(ours / "f", O_WRONLY | O_CREAT | O_EXCL, 0666).close();
    const struct stat status = status_of(disk / "f");
    EXPECT_EQ(status.st_mode, S_IFREG | 0644);
    for (const time_t stamp : {status.st_atime, status.st_mtime}) {
        EXPECT_GE(stamp, start - 1);
        EXPECT_LE(stamp, time(nullptr) + 1);
    }
    EXPECT_ERRNO(try_open(ours / "f", O_WRONLY | O_CREAT | O_EXCL), EEXIST);
}

TEST_F(Namespace, HardLinksShareOneInode) {
    write_file(ours / "a", "one");
    ASSERT_OK(link((ours / "a").c_str(), (ours / "b").c_str()));
    EXPECT_EQ(status_of(ours / "a").st_nlink, 2);
    EXPECT_EQ(status_of(ours / "a").st_ino, status_of(ours / "b").st_ino);
    append_file(ours / "b", " two");
    EXPECT_EQ(read_file(ours / "a"), "one two");
    EXPECT_OK(unlink((ours / "a").c_str()));
    EXPECT_EQ(status_of(ours / "b").st_nlink, 1);
    EXPECT_EQ(read_file(disk / "b"), "one two");
}

TEST_F(Namespace, SymbolicLinksKeepTheirTargets) {
    const Mount& fresh = mount();
    for (const size_t length : {1, 2, 3, 255, 1023, 4095}) {
        const std::string name = "link" + std::to_string(length);
        const std::string target(length, 't');
        ASSERT_OK(symlink(target.c_str(), (ours / name).c_str()));
        EXPECT_EQ(read_symlink(disk / name), target);
        EXPECT_EQ(read_symlink(fresh / name), target);
        EXPECT_EQ(status_of(ours / name).st_size, length);
    }
    write_file(ours / "link1", "through");
    EXPECT_EQ(read_file(disk / "t"), "through");
    EXPECT_ERRNO(try_open(ours / "link1", O_RDONLY | O_NOFOLLOW), ELOOP);
}

TEST_F(Namespace, SpecialFiles) {
    const std::pair<mode_t, dev_t> kinds[] = {
        {S_IFIFO, 0}, {S_IFSOCK, 0}, {S_IFREG, 0}, {S_IFCHR, makedev(1, 3)}, {S_IFBLK, makedev(259, 70'000)}};
    const Mount& fresh = mount();
    for (const auto& [type, device] : kinds) {
        const std::string name = std::to_string(type);
        ASSERT_OK(mknod((ours / name).c_str(), type | 0640, device));
        for (const Path& view : {disk, ours, fresh.path()}) {
            EXPECT_EQ(status_of(view / name).st_mode, type | 0640) << view;
            EXPECT_EQ(status_of(view / name).st_rdev, device) << view;
        }
    }
    const File fifo(ours / std::to_string(S_IFIFO), O_RDWR);
    fifo.write("x");
    char byte = 0;
    EXPECT_EQ(read(fifo.fd(), &byte, 1), 1);
}

TEST_F(Namespace, RenameMovesAndReplaces) {
    make_directory(ours / "from");
    make_directory(ours / "to");
    write_file(ours / "from/a", "new");
    write_file(ours / "to/b", "old");
    EXPECT_EQ(list(ours / "from"), Names{"a"});
    EXPECT_OK(rename((ours / "from/a").c_str(), (ours / "to/b").c_str()));
    EXPECT_EQ(list(ours / "from"), Names{});
    EXPECT_EQ(read_file(ours / "to/b"), "new");

    EXPECT_ERRNO(rename((ours / "from").c_str(), (ours / "to").c_str()), ENOTEMPTY);
    EXPECT_OK(rename((ours / "to").c_str(), (ours / "from").c_str()));
    EXPECT_EQ(read_file(ours / "from/b"), "new");
    EXPECT_EQ(read_file(disk / "from/b"), "new");
    EXPECT_EQ(list(disk), Names{"from"});
}

TEST_F(Namespace, RenameFlagsAreRefused) {
    write_file(ours / "a", "a");
    write_file(ours / "b", "b");
    const auto rename_a = [&](const char* to, unsigned flags) {
        return renameat2(AT_FDCWD, (ours / "a").c_str(), AT_FDCWD, (ours / to).c_str(), flags);
    };
    EXPECT_ERRNO(rename_a("b", RENAME_EXCHANGE), EINVAL);
    EXPECT_ERRNO(rename_a("b", RENAME_NOREPLACE), EEXIST);
    EXPECT_ERRNO(rename_a("c", RENAME_NOREPLACE), EINVAL);
    EXPECT_EQ(read_file(disk / "b"), "b");
}

TEST_F(Namespace, NamesAreBytes) {
    Names names = {" ", "-", "...", ".nfs-like", "back\\slash", "line\nbreak", "caf\xc3\xa9", "\xff\xfe"};
    names.emplace_back(255, 'n');
    std::sort(names.begin(), names.end());
    for (const auto& name : names) write_file(ours / name, name);
    EXPECT_EQ(list(disk), names);
    EXPECT_EQ(tree_difference(mount().path(), disk), "");
    EXPECT_ERRNO(try_open(ours / std::string(256, 'n'), O_WRONLY | O_CREAT), ENAMETOOLONG);
    EXPECT_ERRNO(try_stat(ours / std::string(256, 'n')), ENAMETOOLONG);
}

using Listing = std::unique_ptr<DIR, int (*)(DIR*)>;

Listing open_listing(const Path& path) {
    Listing listing(opendir(path.c_str()), closedir);
    checked(listing ? 0 : -1, "opendir");
    return listing;
}

void fill_with_long_names(const Path& directory, int count) {
    for (int i = 0; i < count; ++i) write_file(directory / (std::string(100, 'n') + std::to_string(i)), "");
}

TEST_F(Namespace, AListingHasDotsTypesAndInodeNumbers) {
    write_file(disk / "file", "");
    make_directory(disk / "directory");
    ASSERT_OK(symlink("file", (disk / "link").c_str()));
    const Listing listing = open_listing(ours);
    std::multiset<std::string> names;
    while (const dirent* entry = readdir(listing.get())) {
        names.insert(entry->d_name);
        const struct stat status = status_of(ours / entry->d_name);
        EXPECT_EQ(entry->d_ino, status.st_ino) << entry->d_name;
        EXPECT_EQ(entry->d_type, IFTODT(status.st_mode)) << entry->d_name;
    }
    EXPECT_EQ(names, (std::multiset<std::string>{".", "..", "directory", "file", "link"}));
}

TEST_F(Namespace, SeekdirReturnsToAnyEntryOfALongListing) {
    fill_with_long_names(disk, 5000);
    EXPECT_EQ(list(ours), list(disk));
    const Listing listing = open_listing(ours);
    std::vector<std::pair<long, std::string>> entries;
    for (long at = telldir(listing.get()); const dirent* entry = readdir(listing.get());) {
        entries.emplace_back(std::exchange(at, telldir(listing.get())), entry->d_name);
    }
    ASSERT_EQ(entries.size(), 5002);
    for (const size_t index : {5001, 0, 2500, 1, 2, 4000, 3, 25}) {
        seekdir(listing.get(), entries[index].first);
        const dirent* entry = readdir(listing.get());
        ASSERT_NE(entry, nullptr) << index;
        EXPECT_EQ(entry->d_name, entries[index].second);
    }
}

TEST_F(Namespace, RemovingWhileListingMissesNothing) {
    fill_with_long_names(disk, 600);
    const Listing listing = open_listing(ours);
    while (const dirent* entry = readdir(listing.get())) {
        if (entry->d_name[0] == '.') continue;
        ASSERT_OK(unlinkat(dirfd(listing.get()), entry->d_name, 0));
    }
    EXPECT_EQ(list(disk).size(), 0);
    write_file(ours / "new", "");
    rewinddir(listing.get());
    size_t count = 0;
    while (readdir(listing.get())) ++count;
    EXPECT_EQ(count, 3);
}

TEST_F(Namespace, NestedFileSystemsHaveDistinctInodeNumbers) {
    // Both are young file systems of one kind, which number their inodes alike.
    const Path nested_disk = server().disk / "export/nested";
    for (int i = 0; i < 20; ++i) write_file(nested_disk / std::to_string(i), "inner");
    const Mount& top = mount_path("/export");
    std::set<std::pair<dev_t, ino_t>> seen;
    std::vector<Path> paths{top.path()};
    for (const Path& folder : {top.path(), top / "nested"}) {
        for (const auto& name : list(folder)) paths.push_back(folder / name);
    }
    for (const Path& path : paths) {
        const struct stat status = status_of(path);
        EXPECT_TRUE(seen.emplace(status.st_dev, status.st_ino).second) << path;
    }
    EXPECT_EQ(read_file(top / "nested/7"), "inner");
    write_file(top / "nested/new", "written");
    EXPECT_EQ(read_file(nested_disk / "new"), "written");
    EXPECT_ERRNO(rename((top / "nested/new").c_str(), (top / "moved").c_str()), EXDEV);
    EXPECT_ERRNO(link((top / "nested/new").c_str(), (top / "moved").c_str()), EXDEV);
}

class OpenFile : public Mounted {
protected:
    void expect_usable_then_gone(File& file, const Names& remaining) {
        file.write(" and after", 6);
        EXPECT_OK(fsync(file.fd()));
        EXPECT_OK(posix_fadvise(file.fd(), 0, 0, POSIX_FADV_DONTNEED));
        EXPECT_EQ(file.read_all(), "before and after");
        EXPECT_OK(fchmod(file.fd(), 0600));
        EXPECT_OK(ftruncate(file.fd(), 3));
        EXPECT_EQ(file.status().st_size, 3);
        file.close();
        EXPECT_TRUE(eventually([&] { return list(disk) == remaining; }))
            << testing::PrintToString(list(disk));
    }
};

TEST_F(OpenFile, SurvivesUnlink) {
    File file(ours / "f", O_RDWR | O_CREAT);
    file.write("before");
    ASSERT_OK(unlink((ours / "f").c_str()));
    EXPECT_ERRNO(try_stat(ours / "f"), ENOENT);
    write_file(ours / "f", "successor");
    expect_usable_then_gone(file, {"f"});
    EXPECT_EQ(read_file(disk / "f"), "successor");
}

TEST_F(OpenFile, SurvivesARenameOverIt) {
    write_file(disk / "f", "before");
    File file(ours / "f", O_RDWR);
    write_file(ours / "new", "successor");
    ASSERT_OK(rename((ours / "new").c_str(), (ours / "f").c_str()));
    EXPECT_EQ(read_file(ours / "f"), "successor");
    expect_usable_then_gone(file, {"f"});
}

TEST_F(OpenFile, SurvivesLosingAllItsNames) {
    write_file(ours / "a", "before");
    ASSERT_OK(link((ours / "a").c_str(), (ours / "b").c_str()));
    File file(ours / "a", O_RDWR);
    ASSERT_OK(unlink((ours / "a").c_str()));
    ASSERT_OK(unlink((ours / "b").c_str()));
    expect_usable_then_gone(file, {});
}

TEST_F(OpenFile, LeavesNothingForRmdirToTripOver) {
    for (int round = 0; round < 100; ++round) {
        make_directory(ours / "d");
        File file(ours / "d/f", O_RDWR | O_CREAT);
        file.write("data");
        if (round % 2 == 0) file.close();
        ASSERT_OK(unlink((ours / "d/f").c_str()));
        if (round % 2 == 1) file.close();
        ASSERT_OK(rmdir((ours / "d").c_str())) << "round " << round;
    }
    EXPECT_EQ(list(disk), Names{});
}

}  // namespace
}  // namespace mounted
