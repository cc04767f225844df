// Every operation is applied once, wherever the connection, the session or the client id is lost.

#include <unistd.h>

#include <set>

#include "tests/faults/proxied.h"

namespace faults {
namespace {

namespace fs = std::filesystem;

// RFC 8881, section 16.2.1.
constexpr uint32_t kBindConnToSession = 41;
constexpr uint32_t kExchangeId = 42;
constexpr uint32_t kCreateSession = 43;
constexpr uint32_t kSequence = 53;

// A step that is applied twice, or not at all, fails or changes the final tree.
void mixed_workload(const Path& dir, bool with_lock) {
    make_directory(dir / "a");
    File file(dir / "a/first", O_RDWR | O_CREAT | O_EXCL, 0640);
    if (with_lock) set_lock(file, F_WRLCK);
    file.write(pattern(MiB + 5000, 1));
    checked(fsync(file.fd()), "fsync");
    checked(ftruncate(file.fd(), 70'000), "ftruncate");
    file.write(pattern(3000, 2), 80'000);
    if (with_lock) set_lock(file, F_UNLCK);
    file.close();

    write_file(dir / "second", "second");
    append_file(dir / "second", " and more");
    fs::create_hard_link(dir / "second", dir / "a/link");
    fs::create_symlink("second", dir / "symlink");
    checked(mkfifo((dir / "fifo").c_str(), 0600), "mkfifo");
    checked(chmod((dir / "second").c_str(), 0600), "chmod");

    fs::rename(dir / "a/first", dir / "third");
    fs::rename(dir / "a", dir / "b");
    fs::rename(dir / "third", dir / "second");
    checked(unlink((dir / "fifo").c_str()), "unlink");
    make_directory(dir / "gone");
    checked(rmdir((dir / "gone").c_str()), "rmdir");

    std::string seen = File(dir / "second", O_RDONLY | O_DIRECT).read_all();
    for (const std::string& name : list(dir)) seen += name;
    write_file(dir / "seen", seen + fs::read_symlink(dir / "symlink").string());
}

enum class Loss { connection, session, client };

// Makes the server seem to have forgotten things, by spoiling their names in later calls. A client that
// presents a new verifier has its earlier state destroyed, just as by a restart without a grace period.
class Amnesia {
public:
    void forget(Loss loss) {
        if (loss != Loss::connection) forgotten_.insert(session_);
        if (loss == Loss::client) {
            client_forgotten_ = true;
            ++boots_;
        }
    }

    void apply(Message& call) {
        const size_t at = call.first_operation() + 4;
        const uint32_t operation = call.word(at - 4);
        if (operation == kSequence || operation == kBindConnToSession) {
            const std::string session = call.bytes.substr(at, 16);
            if (forgotten_.contains(session)) {
                call.set_word(at + 12, ~call.word(at + 12));
            } else {
                session_ = session;
            }
        } else if (operation == kCreateSession && client_forgotten_) {
            call.set_word(at, ~call.word(at));
        } else if (operation == kExchangeId) {
            call.set_word(at, call.word(at) + boots_);
            client_forgotten_ = false;
        }
    }

private:
    std::string session_;
    std::set<std::string> forgotten_;
    bool client_forgotten_ = false;
    uint32_t boots_ = 0;
};

class TcpCut : public ProxiedTest {
protected:
    void TearDown() override {
        ProxiedTest::TearDown();
        proxy_.set_hook(nullptr);
    }

    // Runs the workload once for each of its calls, losing that call, or else its reply.
    void cut_at_every_step(Loss loss, bool after) {
        const bool with_lock = loss != Loss::client;
        const TempDir expected;
        mixed_workload(expected.path(), with_lock);
        mount("hard", 500s);
        size_t step = 1;
        for (; !HasFailure(); ++step) {
            const std::string name = "step" + std::to_string(step);
            SCOPED_TRACE(name);
            make_directory(at(name));
            arm(loss, after, step);
            EXPECT_NO_THROW(mixed_workload(at(name), with_lock));
            arm(loss, after, 0);
            EXPECT_EQ(tree_difference(folder_ / name, expected.path()), "");
            if (cuts_ < step) break;
        }
        std::cout << "cut at each of " << cuts_ << " steps\n";
        EXPECT_GE(cuts_, 20U);
        EXPECT_GE(counter("reconnects"), cuts_);
        EXPECT_EQ(counter("state_recoveries") > 0, loss == Loss::client);
    }

private:
    void arm(Loss loss, bool after, size_t step) {
        proxy_.set_hook([=, this, seen = size_t{0}](Message& message) mutable {
            if (!message.is_reply) amnesia_.apply(message);
            if (message.is_reply != after || message.word(message.first_operation()) != kSequence) return;
            if (++seen != step) return;
            message.cut = true;
            amnesia_.forget(loss);
            ++cuts_;
        });
    }

    Amnesia amnesia_;
    std::atomic<size_t> cuts_ = 0;
};

TEST_F(TcpCut, ConnectionBeforeTheServerActs) {
    cut_at_every_step(Loss::connection, false);
}

TEST_F(TcpCut, ConnectionAfterTheServerActs) {
    cut_at_every_step(Loss::connection, true);
}

TEST_F(TcpCut, SessionAfterTheServerActs) {
    cut_at_every_step(Loss::session, true);
}

TEST_F(TcpCut, ClientIdBeforeTheServerActs) {
    cut_at_every_step(Loss::client, false);
}

TEST_F(TcpCut, ClientIdAfterTheServerActs) {
    cut_at_every_step(Loss::client, true);
}

TEST_F(TcpCut, EverySeventhReplyUnderLoad) {
    mount();
    start_load();
    proxy_.set_hook([seen = 0](Message& message) mutable {
        message.cut =
            message.is_reply && message.word(message.first_operation()) == kSequence && ++seen % 7 == 0;
    });
    for (int i = 0; i < 5; ++i) load_->await_round();
    proxy_.set_hook(nullptr);
    finish_load();
    EXPECT_GE(counter("reconnects"), 5U);
}

TEST_F(TcpCut, DelayIsRetried) {
    constexpr uint32_t kDelay = 10008;
    mount();
    start_load();
    proxy_.set_hook([seen = 0](Message& call) mutable {
        if (call.is_reply || call.word(call.first_operation()) != kSequence || ++seen % 2 == 0) return;
        call.answer = xdr_words({call.word(0), 1, 0, 0, 0, 0, kDelay, 0, 1, kSequence, kDelay});
    });
    for (int i = 0; i < 3; ++i) load_->await_round();
    finish_load();
}

// Nothing has really been revoked, so a client that checks loses nothing.
TEST_F(TcpCut, EverySequenceFlagIsSurvived) {
    constexpr uint32_t kRestartReclaimNeeded = 0x100;  // says that the lock is gone, unless reclaimed
    mount();
    start_load();
    for (uint32_t flag = 1; flag <= 0x1000; flag <<= 1) {
        if (flag == kRestartReclaimNeeded) continue;
        proxy_.set_hook([flag](Message& reply) {
            const size_t at = reply.first_operation();
            if (reply.is_reply && reply.word(at) == kSequence && reply.word(at + 4) == 0)
                reply.set_word(at + 40, flag);
        });
        load_->await_round();
    }
    proxy_.set_hook(nullptr);
    finish_load();
}

TEST_F(TcpCut, RestartWithoutGraceKeepsOpenFilesAndLosesLocks) {
    mount();
    File plain(at("plain"), O_RDWR | O_CREAT);
    const File locked(at("locked"), O_RDWR | O_CREAT | O_SYNC);
    set_lock(locked, F_WRLCK);
    plain.write("before ");
    checked(fsync(plain.fd()), "fsync");  // or the new server's process would wait to close its copy
    ganesha().restart();
    plain.write("after");
    plain.close();
    EXPECT_EQ(read_file(folder_ / "plain"), "before after");
    EXPECT_EQ(error_of([&] { locked.write("unprotected"); }), EIO);
    EXPECT_EQ(read_file(folder_ / "locked"), "");
}

}  // namespace
}  // namespace faults
