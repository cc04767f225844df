// An export that the server's admin withdraws, and later restores.

#include <unistd.h>

#include <csignal>

#include "tests/faults/knfsd.h"

namespace faults {
namespace {

class RdmaExport : public KnfsdTest {
protected:
    // In another process, so that a call that hangs can be killed.
    static void expect_refused(const std::string& what, const std::function<void()>& action) {
        Process caller([&] { return error_of(action); });
        const int error = caller.wait(10s);
        EXPECT_TRUE(error == EACCES || error == ESTALE)
            << what << (error == 128 + SIGKILL ? " hung" : " ended with " + std::to_string(error));
    }

    void expect_failure_and_resumption(const std::string& withdrawal) {
        write_file(at("file"), "before");
        on_server(withdrawal);
        // More than one, since the first refusal may change the client's state.
        const std::pair<const char*, std::function<void()>> calls[] = {
            {"mkdir", [&] { make_directory(at("refused")); }},
            {"open", [&] { append_file(at("file"), " refused"); }},
            {"opendir", [&] { std::ignore = list(mount_->path()); }},
            {"create", [&] { write_file(at("refused"), ""); }}};
        for (const auto& [name, call] : calls) {
            if (!HasFailure()) expect_refused(name, call);
        }

        on_server("exportfs -ra");
        EXPECT_TRUE(eventually([&] { return error_of([&] { make_directory(at("resumed")); }) == 0; }));
        append_file(at("file"), " and after");
        EXPECT_EQ(read_file(folder_ / "file"), "before and after");
        EXPECT_EQ(list(mount_->path()), (std::vector<std::string>{"file", "resumed"}));
    }

    void TearDown() override {
        on_server("exportfs -ra");
        KnfsdTest::TearDown();
    }
};

// With nothing left for this machine, knfsd rejects the credentials of every RPC, even a lone SEQUENCE.
TEST_F(RdmaExport, TheLastOneIsWithdrawn) {
    mount();
    expect_failure_and_resumption("exportfs -ua");
}

// The session lives on, and the file handles are stale.
TEST_F(RdmaExport, AnotherOneRemains) {
    mount();
    expect_failure_and_resumption(
        "mkdir -p /run/spare; exportfs -o fsid=99,no_subtree_check '*:/run/spare'; exportfs -u "
        "\"*:$EXPORT\"");
}

}  // namespace
}  // namespace faults
