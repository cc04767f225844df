#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstring>
#include <future>
#include <list>
#include <thread>

#include "tests/mounted/support/mount.h"

// A suite whose name starts with Knfsd or Ganesha needs something that only that server, or its
// machine, has. Every other suite runs on both. See ./run.

#define EXPECT_ERRNO(call, error) EXPECT_STREQ(mounted::outcome(call), strerrorname_np(error))
#define EXPECT_OK(call) EXPECT_STREQ(mounted::outcome(call), "0")
#define ASSERT_OK(call) ASSERT_STREQ(mounted::outcome(call), "0")
#define EXPECT_BYTES(actual, expected) EXPECT_EQ(mounted::difference(actual, expected), "")

namespace mounted {

using Names = std::vector<std::string>;

// The name of a system call's errno, or "0".
inline const char* outcome(long result) {
    return result < 0 ? strerrorname_np(errno) : "0";
}

// Opens and closes; returns as open(2) does.
int try_open(const Path& path, int flags);
int try_stat(const Path& path);

// Some servers make the change attribute from a coarse clock. After this, a change to `path` on the
// server's disk is sure to alter it.
void await_clock_tick(const Path& path);

struct User {
    uid_t id;  // of the user, and of the primary group
    std::vector<gid_t> groups;
};

// Makes a child process that user's, for good.
void become(const User& user);
// A function for a Process, which fails if any expectation in `body` does.
std::function<int()> checking(const std::function<void()>& body);
void as_user(const User& user, const std::function<void()>& body);

// The server, as ./run describes it in the environment.
struct Server {
    bool knfsd;
    std::string address;
    std::string options;  // those that reach it
    Path disk;            // holds one folder for each export
};
const Server& server();

// A call that a daemon never answers cannot be interrupted, so a test that hangs is freed by
// killing its daemons.
class Watchdog {
public:
    Watchdog();
    Mount& watch(Mount& mount);
    // Tells whether it fired.
    bool stop();

private:
    std::mutex mutex_;
    std::vector<Process*> daemons_;
    bool fired_ = false;
    std::promise<void> stopped_;
    std::thread thread_;
};

// Gives each test an empty folder, open to all users, seen three ways.
class Mounted : public testing::Test {
protected:
    void SetUp() override;
    void TearDown() override;

    // This test's folder through a second default mount of rdma-fuse, which the tests share.
    Path twin();
    // Mounts this test's folder afresh, until the test ends.
    Mount& mount(const std::string& options = "");
    // The same, as a party like `other`.
    Mount& mount_other(const std::string& options);
    // Mounts a path of the server.
    Mount& mount_path(const std::string& path, const std::string& options = "",
                      std::optional<uid_t> user = {});
    // Makes a folder for this test in another export; returns its path at the server.
    std::string folder_in(const std::string& export_name);

    Path ours;   // through a default mount that the tests share
    Path other;  // through another client: the kernel's where there is one
    Path disk;   // on the server's own disk; change it only before a client has looked

private:
    std::string name_;
    std::string path_;
    std::list<Mount> mounts_;
    Watchdog watchdog_;
};

// What `work` made a mount do.
Stats cost_of(const Mount& mount, const std::function<void()>& work);
// Calls other than those that the client makes in its own time: closes and lease renewals.
uint64_t round_trips(const Stats& cost);

}  // namespace mounted
