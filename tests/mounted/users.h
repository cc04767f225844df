#pragma once

#include <sys/wait.h>

#include "tests/mounted/fixture.h"

namespace mounted {

constexpr gid_t kTeam = 2000;
constexpr uid_t kNobody = 65534;
inline const User alice{1001, {kTeam}};
inline const User bob{1002};

inline void give(const Path& path, uid_t owner, gid_t group, mode_t mode) {
    checked(chown(path.c_str(), owner, group), "chown");
    checked(chmod(path.c_str(), mode), "chmod");
}

inline std::pair<uid_t, gid_t> owners_of(const Path& path) {
    const struct stat status = status_of(path);
    return {status.st_uid, status.st_gid};
}

// Alice fills every cache with a folder, and works in it while Bob is turned away.
inline void expect_only_alice_enters(const Path& folder) {
    SCOPED_TRACE(folder);
    Process resident(checking([&] {
        become(alice);
        ASSERT_OK(chdir(folder.c_str()));
        EXPECT_EQ(list("."), Names{"f"});
        EXPECT_EQ(read_file("f"), "secret");
        raise(SIGSTOP);
        EXPECT_EQ(std::filesystem::current_path(), folder);
        EXPECT_EQ(read_file("f"), "secret");
    }));
    siginfo_t state{};
    ASSERT_OK(waitid(P_PID, resident.pid(), &state, WSTOPPED | WEXITED | WNOWAIT));
    as_user(bob, [&] {
        EXPECT_ERRNO(try_stat(folder / "f"), EACCES);
        EXPECT_ERRNO(try_open(folder / "f", O_RDONLY), EACCES);
        EXPECT_ERRNO(try_open(folder, O_RDONLY | O_DIRECTORY), EACCES);
        EXPECT_ERRNO(chdir(folder.c_str()), EACCES);
    });
    resident.signal(SIGCONT);
    EXPECT_EQ(resident.wait(), 0) << resident.output();
}

}  // namespace mounted
