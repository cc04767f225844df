// Opens, locks and delegations when knfsd restarts or takes them away.

#include <unistd.h>

#include <csignal>

#include "tests/faults/knfsd.h"

namespace faults {
namespace {

class RdmaState : public KnfsdTest {
protected:
    // `fault` takes away all of the client's state.
    void expect_only_the_lock_lost(const std::function<void()>& fault) {
        mount();
        File plain(at("plain"), O_RDWR | O_CREAT);
        const File locked(at("locked"), O_RDWR | O_CREAT | O_DIRECT);
        set_lock(locked, F_WRLCK);
        locked.write("protected", 0);
        plain.write("before ");
        checked(fsync(plain.fd()), "fsync");
        write_file(folder_ / "delegated", "old");
        EXPECT_EQ(read_file(at("delegated")), "old");

        fault();
        write_file(folder_ / "delegated", "new");
        plain.write("after");
        plain.close();
        EXPECT_EQ(read_file(folder_ / "plain"), "before after");
        EXPECT_EQ(error_of([&] { locked.write("unguarded", 0); }), EIO);
        EXPECT_EQ(error_of([&] { std::ignore = locked.read(9, 0); }), EIO);
        EXPECT_EQ(read_file(folder_ / "locked"), "protected");
        EXPECT_FALSE(locked_on_server("locked")) << "the lock was taken again";
        EXPECT_EQ(counter("locks_lost"), 1U);
        EXPECT_TRUE(eventually([&] { return read_file(at("delegated")) == "new"; }));

        set_lock(locked, F_UNLCK);
        set_lock(locked, F_WRLCK);
        EXPECT_TRUE(locked_on_server("locked"));
        locked.write("once more", 0);
        EXPECT_EQ(read_file(folder_ / "locked"), "once more");
    }
};

TEST_F(RdmaState, RestartUnderLoad) {
    mount();
    start_load();
    for (int i = 0; i < 2; ++i) {
        restart_knfsd();
        await_end_of_grace();
        expect_resumption("knfsd restarted, and its grace period ended");
    }
    finish_load();
    EXPECT_EQ(counter("state_recoveries"), 2U);
}

TEST_F(RdmaState, OpenFilesAndDelegationsAcrossARestart) {
    mount();
    for (const char* name : {"held", "closed", "removed"}) write_file(folder_ / name, "old");
    const File held(at("held"), O_RDONLY);
    EXPECT_EQ(read_file(at("closed")), "old");
    File written(at("written"), O_RDWR | O_CREAT);
    written.write("before ");
    const File removed(at("removed"), O_RDWR | O_DIRECT);
    checked(unlink(at("removed").c_str()), "unlink");
    ASSERT_GE(status().at("delegations"), 2);

    restart_knfsd();
    await_end_of_grace();
    for (const char* name : {"held", "closed"}) write_file(folder_ / name, "newer");
    for (const char* name : {"held", "closed"}) EXPECT_EQ(read_file(at(name)), "newer");
    EXPECT_EQ(held.read_all(), "newer");
    EXPECT_EQ(removed.read_all(), "old");
    written.write("after");
    written.close();
    EXPECT_EQ(read_file(folder_ / "written"), "before after");

    // The new session's backchannel works: delegations come again, and are recalled.
    write_file(folder_ / "later", "old");
    EXPECT_EQ(read_file(at("later")), "old");
    const uint64_t recalled = counter("delegations_recalled");
    write_file(folder_ / "later", "new");
    EXPECT_EQ(read_file(at("later")), "new");
    EXPECT_GT(counter("delegations_recalled"), recalled);
}

TEST_F(RdmaState, ClientExpiredByTheAdmin) {
    expect_only_the_lock_lost(
        [] { on_server("for ctl in /proc/fs/nfsd/clients/*/ctl; do echo expire >$ctl; done"); });
}

TEST_F(RdmaState, StateRevokedByTheAdmin) {
    expect_only_the_lock_lost([] { on_server("echo $EXPORT >/proc/fs/nfsd/unlock_filesystem"); });
}

TEST_F(RdmaState, GracePeriodMissed) {
    expect_only_the_lock_lost([this] {
        // One script, since starting another would close its copies of the open files, and wait for the
        // daemon.
        on_server("kill -STOP " + std::to_string(daemon().pid()) +
                  "; rpc.nfsd 0; nfsd_start; end_grace; kill -CONT " + std::to_string(daemon().pid()));
    });
}

TEST_F(RdmaState, FolderRemovedOnTheServerIsStale) {
    mount();
    make_directory(at("dir"));
    const File dir(at("dir"), O_RDONLY | O_DIRECTORY);
    std::filesystem::remove(folder_ / "dir");
    make_directory(folder_ / "dir");
    EXPECT_EQ(mkdirat(dir.fd(), "child", 0755), -1);
    EXPECT_TRUE(errno == ESTALE || errno == ENOENT) << errno;
    make_directory(at("dir/child"));
    EXPECT_EQ(list(folder_ / "dir"), std::vector<std::string>{"child"});
}

TEST_F(RdmaState, DaemonShieldsItselfFromMemoryPressure) {
    constexpr unsigned long kNoIoInReclaim = 0x80000;  // PF_MEMALLOC_NOIO, from PR_SET_IO_FLUSHER
    mount();
    const std::string process = "/proc/" + std::to_string(daemon().pid());
    EXPECT_EQ(read_file(process + "/oom_score_adj"), "-1000\n");
    EXPECT_NE(std::stoul(shell("cut -d' ' -f9 " + process + "/stat")) & kNoIoInReclaim, 0U);
}

}  // namespace
}  // namespace faults
