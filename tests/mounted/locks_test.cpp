// POSIX, OFD and flock locks, between machines and on one.

#include <sys/file.h>
#include <sys/syscall.h>

#include <csignal>

#include "tests/mounted/fixture.h"

namespace mounted {
namespace {

enum class LockKind { posix, ofd, flock };

int set_range(const File& file, int command, short type, off_t start = 0, off_t length = 0) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return fcntl(file.fd(), command, &range);
}

class Locks : public Mounted, public testing::WithParamInterface<LockKind> {
protected:
    void SetUp() override {
        Mounted::SetUp();
        write_file(disk / "f", "");
    }

    // Of the whole file.
    static int lock(const File& file, short type, bool wait = false) {
        switch (GetParam()) {
            case LockKind::posix: return set_range(file, wait ? F_SETLKW : F_SETLK, type);
            case LockKind::ofd: return set_range(file, wait ? F_OFD_SETLKW : F_OFD_SETLK, type);
            case LockKind::flock: break;
        }
        const int operation = type == F_UNLCK ? LOCK_UN : type == F_RDLCK ? LOCK_SH : LOCK_EX;
        return flock(file.fd(), operation | (wait ? 0 : LOCK_NB));
    }

    static bool comes_to_wait(const Process& process) {
        const std::string call = std::to_string(GetParam() == LockKind::flock ? SYS_flock : SYS_fcntl) + " ";
        const Path state = "/proc/" + std::to_string(process.pid()) + "/syscall";
        return eventually([&] { return read_file(state).starts_with(call); });
    }

    void expect_waiter_gets_it(const Path& holder_view, const Path& waiter_view) {
        const File holder(holder_view / "f", O_RDWR);
        ASSERT_OK(lock(holder, F_WRLCK, true));
        Process waiter(checking([&] {
            const File file(waiter_view / "f", O_RDWR);
            ASSERT_OK(lock(file, F_WRLCK, true));
            EXPECT_EQ(file.read_all(), holder_view.string());
            EXPECT_OK(lock(file, F_UNLCK));
        }));
        ASSERT_TRUE(comes_to_wait(waiter)) << waiter.output();
        EXPECT_OK(ftruncate(holder.fd(), 0));
        holder.write(holder_view.string(), 0);
        EXPECT_OK(lock(holder, F_UNLCK));
        EXPECT_EQ(waiter.wait(), 0) << waiter.output();
    }
};

std::string kind_name(const testing::TestParamInfo<LockKind>& test) {
    return Names{"posix", "ofd", "flock"}[test.index];
}

INSTANTIATE_TEST_SUITE_P(, Locks, testing::Values(LockKind::posix, LockKind::ofd, LockKind::flock),
                         kind_name);

TEST_P(Locks, ExcludeAnotherMachine) {
    const File mine(ours / "f", O_RDWR);
    const File theirs(other / "f", O_RDWR);
    for (const auto& [first, second] : {std::pair{&mine, &theirs}, std::pair{&theirs, &mine}}) {
        EXPECT_OK(lock(*first, F_WRLCK));
        EXPECT_ERRNO(lock(*second, F_RDLCK), EAGAIN);
        EXPECT_OK(lock(*first, F_RDLCK));
        EXPECT_ERRNO(lock(*second, F_WRLCK), EAGAIN);
        EXPECT_OK(lock(*second, F_RDLCK));
        EXPECT_OK(lock(*first, F_UNLCK));
        EXPECT_OK(lock(*second, F_UNLCK));
    }
}

TEST_P(Locks, TakenBeforeAnotherMachineOpensStillExcludeIt) {
    const File mine(ours / "f", O_RDWR);
    ASSERT_OK(lock(mine, F_WRLCK));
    EXPECT_ERRNO(lock(File(other / "f", O_RDWR), F_WRLCK), EAGAIN);
}

TEST_P(Locks, ExcludeAnotherProcess) {
    const File mine(ours / "f", O_RDWR);
    ASSERT_OK(lock(mine, F_WRLCK));
    as_user({0}, [&] { EXPECT_ERRNO(lock(File(ours / "f", O_RDWR), F_RDLCK), EAGAIN); });
    EXPECT_ERRNO(lock(File(other / "f", O_RDWR), F_RDLCK), EAGAIN) << "the child's exit released our lock";
}

TEST_P(Locks, AWaiterGetsTheLockAndTheData) {
    expect_waiter_gets_it(other, ours);
    expect_waiter_gets_it(ours, ours);
    // Not the kernel client, which waits for minutes on a knfsd that calls no waiters.
    expect_waiter_gets_it(ours, twin());
}

TEST_P(Locks, ASignalEndsTheWaitAndLeavesNoLock) {
    const File theirs(other / "f", O_RDWR);
    ASSERT_OK(lock(theirs, F_WRLCK));
    for (const int signal : {SIGUSR1, SIGKILL}) {
        Process waiter(checking([&] {
            struct sigaction without_restart{};
            without_restart.sa_handler = [](int) {};
            sigaction(SIGUSR1, &without_restart, nullptr);
            EXPECT_ERRNO(lock(File(ours / "f", O_RDWR), F_WRLCK, true), EINTR);
        }));
        ASSERT_TRUE(comes_to_wait(waiter));
        waiter.signal(signal);
        EXPECT_EQ(waiter.wait(), signal == SIGKILL ? 128 + SIGKILL : 0) << waiter.output();
    }
    EXPECT_OK(lock(theirs, F_UNLCK));
    EXPECT_OK(lock(File(ours / "f", O_RDWR), F_WRLCK));
}

TEST_P(Locks, EndAtClose) {
    for (int round = 0; round < 20; ++round) ASSERT_OK(lock(File(ours / "f", O_RDWR), F_WRLCK)) << round;
    const File theirs(other / "f", O_RDWR);
    EXPECT_TRUE(eventually([&] { return lock(theirs, F_WRLCK) == 0; }));
}

// A refusal may be due to a lock whose holder has closed the file, unless the program uses POSIX locks.
TEST_P(Locks, ARefusalIsCheckedAgainWhereCloseDoesNotWaitForTheRelease) {
    const Mount& fresh = mount();
    const File mine(fresh / "f", O_RDWR);
    const File theirs(other / "f", O_RDWR);
    ASSERT_OK(lock(theirs, F_WRLCK));
    const auto attempts = [&] {
        return cost_of(fresh, [&] { EXPECT_ERRNO(lock(mine, F_WRLCK), EAGAIN); }).calls["LOCK"];
    };
    if (GetParam() == LockKind::posix) {
        EXPECT_TRUE(eventually([&] { return attempts() == 1; }));
    } else {
        EXPECT_GT(attempts(), 1U);
    }
}

TEST_P(Locks, EndAtDeath) {
    Process holder(checking([&] {
        const File file(ours / "f", O_RDWR);
        ASSERT_OK(lock(file, F_WRLCK));
        write_file(disk / "locked", "");
        pause();
    }));
    ASSERT_TRUE(eventually([&] { return exists(disk / "locked"); })) << holder.output();
    const File theirs(other / "f", O_RDWR);
    EXPECT_ERRNO(lock(theirs, F_WRLCK), EAGAIN);
    holder.signal(SIGKILL);
    EXPECT_TRUE(eventually([&] { return lock(theirs, F_WRLCK) == 0; }));
}

TEST_P(Locks, MakeCachesCoherent) {
    const File files[] = {File(ours / "f", O_RDWR), File(other / "f", O_RDWR)};
    std::string expected;
    for (int round = 0; round < 10; ++round) {
        const File& file = files[round % 2];
        ASSERT_OK(lock(file, F_WRLCK));
        EXPECT_BYTES(file.read_all(), expected) << "round " << round;
        expected = pattern(5000 + round / 4 * 5000, round);
        await_clock_tick(disk / "f");
        file.write(expected, 0);
        ASSERT_OK(lock(file, F_UNLCK));
    }
}

TEST_P(Locks, KeepAppendsOnOpenDescriptorsApart) {
    const File files[] = {File(ours / "f", O_WRONLY | O_APPEND), File(other / "f", O_WRONLY | O_APPEND)};
    std::string expected;
    for (int round = 0; round < 30; ++round) {
        const File& file = files[round % 3 % 2];
        const std::string record = pattern(1 + round * 311, round);
        ASSERT_OK(lock(file, F_WRLCK));
        file.write(record);
        ASSERT_OK(lock(file, F_UNLCK));
        expected += record;
    }
    EXPECT_BYTES(read_file(disk / "f"), expected);
    EXPECT_BYTES(read_file(ours / "f"), expected);
}

// Its stateid is good only for what the descriptor that took the lock was opened for.
TEST_P(Locks, TheHolderReadsAndWritesThroughItsOtherDescriptors) {
    for (const auto& [name, flags, type] : {std::tuple{"r", O_RDONLY, F_RDLCK}, {"w", O_WRONLY, F_WRLCK}}) {
        write_file(disk / name, "old");
        const Mount& fresh = mount();
        const File both(fresh / name, O_RDWR | O_DIRECT);
        const File locked(fresh / name, flags);
        ASSERT_OK(lock(locked, static_cast<short>(type)));
        Stats cost = cost_of(fresh, [&] {
            both.write("new", 0);
            EXPECT_EQ(both.read(3, 0), "new");
        });
        EXPECT_EQ(cost.calls["OPEN"], 1U) << "the lock's open gains the access that it lacks";
        EXPECT_EQ(read_file(disk / name), "new");
        EXPECT_ERRNO(lock(File(other / name, O_RDWR), F_WRLCK), EAGAIN);
    }
}

TEST_P(Locks, TheHolderIsKnownOnADescriptorThatItInherited) {
    const Mount& fresh = mount();
    const File inherited(fresh / "f", O_WRONLY | O_SYNC);
    as_user({0}, [&] {
        const File locked(fresh / "f", O_RDONLY);
        ASSERT_OK(lock(locked, F_RDLCK));
        EXPECT_EQ(cost_of(fresh, [&] { inherited.write("new"); }).calls["OPEN"], 1U)
            << "to widen the lock's open";
    });
    EXPECT_EQ(read_file(disk / "f"), "new");
}

TEST_P(Locks, TheHolderKeepsWritingToAFileThatItCouldNotOpenAgain) {
    write_file(disk / "mine", "old");
    ASSERT_OK(chown((disk / "mine").c_str(), 1000, 1000));
    as_user({1000}, [&] {
        const File writer(ours / "mine", O_WRONLY);
        const File locked(ours / "mine", O_RDONLY);
        ASSERT_OK(fchmod(writer.fd(), 0444));
        ASSERT_OK(lock(locked, F_RDLCK));
        writer.write("new", 0);
        EXPECT_OK(fsync(writer.fd()));
    });
    EXPECT_EQ(read_file(disk / "mine"), "new");
}

using KnfsdLocks = Mounted;

TEST_F(KnfsdLocks, AWaiterIsQueuedAtMostOnceAndOnlyWhileItWaits) {
    write_file(disk / "f", "");
    const Mount& fresh = mount();
    const File holder(disk / "f", O_RDWR);
    ASSERT_OK(set_range(holder, F_OFD_SETLK, F_WRLCK));
    const std::string count =
        "grep -c -e '->.*:" + std::to_string(holder.status().st_ino) + " ' /proc/locks || :";
    Process waiter(checking([&] { flock(File(fresh / "f", O_RDWR).fd(), LOCK_EX); }));
    ASSERT_TRUE(eventually([&] { return fresh.stats().calls["LOCK"] >= 5; }));
    EXPECT_LE(std::stoi(shell(count)), 1);  // some versions of knfsd queue nobody
    waiter.signal(SIGKILL);
    waiter.wait();
    EXPECT_TRUE(eventually([&] { return shell(count) == "0\n"; }, std::chrono::seconds(5))) << shell(count);
}

using LockRanges = Mounted;

TEST_F(LockRanges, SplitAndAreReported) {
    write_file(disk / "f", "");
    const File mine(ours / "f", O_RDWR);
    const File theirs(other / "f", O_RDWR);
    ASSERT_OK(set_range(mine, F_SETLK, F_WRLCK, 0, 100));
    ASSERT_OK(set_range(mine, F_SETLK, F_UNLCK, 40, 20));
    EXPECT_ERRNO(set_range(theirs, F_SETLK, F_RDLCK, 39, 1), EAGAIN);
    EXPECT_ERRNO(set_range(theirs, F_SETLK, F_RDLCK, 60, 1), EAGAIN);
    EXPECT_OK(set_range(theirs, F_SETLK, F_RDLCK, 40, 20));

    struct flock query = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    ASSERT_OK(fcntl(mine.fd(), F_GETLK, &query));
    EXPECT_EQ(std::tuple(query.l_type, query.l_start, query.l_len), std::tuple(F_RDLCK, 40, 20));
    query = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 60};
    ASSERT_OK(fcntl(mine.fd(), F_GETLK, &query));
    EXPECT_EQ(query.l_type, F_UNLCK);
}

TEST_F(LockRanges, ClosingAnyDescriptorEndsPosixLocksOnly) {
    write_file(disk / "f", "");
    const File mine(ours / "f", O_RDWR);
    const File theirs(other / "f", O_RDWR);
    ASSERT_OK(set_range(mine, F_SETLK, F_WRLCK, 0, 1));
    ASSERT_OK(set_range(mine, F_OFD_SETLK, F_WRLCK, 1, 1));
    File(ours / "f", O_RDONLY).close();
    EXPECT_OK(set_range(theirs, F_SETLK, F_WRLCK, 0, 1));
    EXPECT_ERRNO(set_range(theirs, F_SETLK, F_WRLCK, 1, 1), EAGAIN);
}

TEST_F(LockRanges, LocalLockKeepsThemFromTheServer) {
    write_file(disk / "f", "");
    const Mount& local = mount("local_lock=all");
    const File mine(local / "f", O_RDWR);
    ASSERT_OK(set_range(mine, F_OFD_SETLK, F_WRLCK));
    EXPECT_ERRNO(set_range(File(local / "f", O_RDWR), F_OFD_SETLK, F_WRLCK), EAGAIN);
    EXPECT_OK(set_range(File(other / "f", O_RDWR), F_SETLK, F_WRLCK));
}

TEST_F(LockRanges, SqliteIsWrittenFromTwoMachines) {
    run({"sqlite3", ours / "db", "create table t(who, n)"});
    const auto inserts = [](const Path& folder) {
        Command command{"sqlite3", "-cmd", ".timeout 100000", folder / "db"};
        for (int n = 0; n < 10; ++n) command.push_back("insert into t values('" + folder.string() + "', 1)");
        return command;
    };
    Process theirs(inserts(other));
    run(inserts(ours), 4 * kPatience);
    EXPECT_EQ(theirs.wait(4 * kPatience), 0) << theirs.output();
    EXPECT_EQ(run({"sqlite3", disk / "db", "pragma integrity_check", "select sum(n) from t"}), "ok\n20\n");
}

}  // namespace
}  // namespace mounted
