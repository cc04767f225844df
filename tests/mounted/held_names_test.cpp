// A name that is in doubt must be asked about again, but never taken from those who are using it. Linux
// before 6.2 can do only the latter, so run these on the lab's 5.10 too.

#include <sched.h>
#include <sys/mount.h>

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

class HeldNames : public Mounted {
protected:
    // Runs in a process whose mounts end with it.
    static void with_own_mounts(const std::function<void()>& body) {
        as_user({0}, [&] {
            ASSERT_OK(unshare(CLONE_NEWNS));
            ASSERT_OK(::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr));
            body();
        });
    }

    // Another client changes the folder, and this one finds out.
    void disturb() {
        await_clock_tick(disk);
        write_file(other / "news", "");
        EXPECT_EQ(std::ranges::count(list(ours), "news"), 1);
        // Notifications go in order, and this open waits for one.
        write_file(other / "new", "new");
        EXPECT_EQ(read_file(ours / "news"), "");
        ASSERT_OK(rename((other / "new").c_str(), (other / "news").c_str()));
        EXPECT_EQ(read_file(ours / "news"), "new");
    }

    static Path path_of(const File& file) {
        return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(file.fd()));
    }
};

TEST_F(HeldNames, AWorkingDirectoryAndAMountBeneathItOutlastAChangeToTheParent) {
    for (const char* name : {"d", "d/inside", "d/point"}) make_directory(disk / name);
    with_own_mounts([&] {
        ASSERT_OK(::mount("none", (ours / "d/point").c_str(), "tmpfs", 0, nullptr));
        write_file(ours / "d/point/f", "mounted");
        ASSERT_OK(chdir((ours / "d/inside").c_str()));
        disturb();
        std::error_code error;
        EXPECT_EQ(std::filesystem::current_path(error), ours / "d/inside");
        EXPECT_EQ(read_file(ours / "d/point/f"), "mounted");
    });
}

TEST_F(HeldNames, ADirectoryOutlastsTheAbsenceThatCameBeforeIt) {
    EXPECT_ERRNO(try_stat(ours / "d"), ENOENT);
    EXPECT_ERRNO(try_stat(ours / "e"), ENOENT);
    make_directory(ours / "d");
    const File held(ours / "d", O_PATH);
    disturb();
    EXPECT_EQ(path_of(held), ours / "d");
}

TEST_F(HeldNames, AFileKeepsItsPathAndAMountOnIt) {
    write_file(disk / "open", "");
    write_file(disk / "point", "covered");
    const TempDir local;
    write_file(local.path() / "f", "mounted");
    with_own_mounts([&] {
        const File held(ours / "open", O_RDONLY);
        ASSERT_OK(::mount((local.path() / "f").c_str(), (ours / "point").c_str(), nullptr, MS_BIND, nullptr));
        disturb();
        EXPECT_EQ(path_of(held), ours / "open");
        EXPECT_EQ(read_file(ours / "point"), "mounted");
    });
}

TEST_F(HeldNames, NamesThatChangedAreNotKeptPastAListing) {
    for (const char* name : {"removed", "replaced"}) make_directory(disk / name);
    write_file(disk / "file", "");
    for (const char* name : {"removed", "replaced", "file"}) EXPECT_OK(try_stat(ours / name));
    EXPECT_ERRNO(try_stat(ours / "made"), ENOENT);
    ASSERT_OK(rmdir((other / "removed").c_str()));
    ASSERT_OK(unlink((other / "file").c_str()));
    ASSERT_OK(rename((other / "replaced").c_str(), (other / "made").c_str()));
    make_directory(other / "replaced");
    write_file(other / "replaced/f", "new");
    disturb();
    EXPECT_ERRNO(try_stat(ours / "removed"), ENOENT);
    EXPECT_ERRNO(try_stat(ours / "file"), ENOENT);
    EXPECT_OK(try_stat(ours / "made"));
    EXPECT_EQ(read_file(ours / "replaced/f"), "new");
}

}  // namespace
}  // namespace mounted
