// Replies that come after what they say has stopped being true.

#include <sys/file.h>

#include <grp.h>
#include <unistd.h>

#include <thread>

#include "tests/faults/proxied.h"

namespace faults {
namespace {

class TcpLate : public ProxiedTest {
protected:
    static constexpr uid_t kUser = 1001;

    // For a Process, which exits with the errno of access(2).
    static std::function<int()> asking_to_read(const Path& path) {
        return [path] {
            checked(setgroups(0, nullptr) | setgid(kUser) | setuid(kUser), "setuid");
            return access(path.c_str(), R_OK) == 0 ? 0 : errno;
        };
    }

    void TearDown() override {
        proxy_.set_hook({});
        proxy_.heal();
        asker_.reset();
        ProxiedTest::TearDown();
    }

    std::optional<Process> asker_;
    std::atomic<bool> held_ = false;
};

TEST_F(TcpLate, AGrantThatAChmodOvertookIsNotKept) {
    constexpr uint32_t kAccess = 3;
    for (const char* name : {"file", "other"}) write_file(own_.path() / name, "secret");
    mount("permissions=server,actimeo=600");
    // The user may now search the folder, so the next ACCESS is for the file.
    ASSERT_EQ(Process(asking_to_read(at("other"))).wait(), 0);
    std::ignore = status_of(at("file"));

    proxy_.set_hook([this](Message& message) {
        // A reply that ends with ACCESS: its number, its status, and two masks.
        const size_t size = message.bytes.size();
        message.held = message.is_reply && message.word(size - 16) == kAccess &&
                       message.word(size - 12) == 0 && !held_.exchange(true);
    });
    asker_.emplace(asking_to_read(at("file")));
    ASSERT_TRUE(eventually([&] { return held_.load(); }));
    checked(chmod(at("file").c_str(), 0600), "chmod");
    proxy_.heal();
    const int overlapping = asker_->wait();
    EXPECT_TRUE(overlapping == 0 || overlapping == EACCES) << overlapping;
    EXPECT_EQ(Process(asking_to_read(at("file"))).wait(), EACCES);
}

// The second write sends the first on its way, which fails at once since its lock has gone.
TEST_F(TcpLate, AWriteBehindOneThatLostItsLockCanBeRead) {
    constexpr size_t kOffset = 512 * KiB;
    write_file(own_.path() / "file", "");
    mount("actimeo=600");
    const File locked(at("file"), O_RDWR);
    const File unlocked(at("file"), O_RDWR);
    locked.write(pattern(8 * KiB), 0);
    // The loss of a lock is also reported to all that the same process has opened.
    ASSERT_EQ(Process([&] { return flock(locked.fd(), LOCK_EX); }).wait(), 0);

    proxy_.set_hook([](Message& call) {
        // A READ's offset and count, which follow its stateid.
        const size_t at = call.is_reply ? std::string::npos : call.bytes.find(xdr_words({0, 4096, 4096}));
        if (at != std::string::npos) call.set_word(at - 4, ~call.word(at - 4));
    });
    locked.write("doomed", 0);
    checked(fcntl(locked.fd(), F_SETFL, O_DIRECT), "F_SETFL");
    ASSERT_EQ(error_of([&] { std::ignore = locked.read(4096, 4096); }), EIO);

    const std::string data = pattern(256 * KiB, 1);
    const auto write = [&] { unlocked.write(data, kOffset); };
    if (error_of(write) == EIO) write();  // the first write's failure may be reported here
    checked(fcntl(unlocked.fd(), F_SETFL, O_DIRECT), "F_SETFL");
    EXPECT_EQ(difference(unlocked.read(data.size(), kOffset), data), "");
    expect_usable();
}

}  // namespace
}  // namespace faults
