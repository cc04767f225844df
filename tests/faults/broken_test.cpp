// A broken server costs an error or a reconnection, in bounded time and memory, and nothing else.

#include <dirent.h>

#include "tests/faults/proxied.h"

namespace faults {
namespace {

class TcpBroken : public ProxiedTest {
protected:
    void TearDown() override {
        proxy_.set_hook(nullptr);
        if (mount_ && !HasFailure()) {
            EXPECT_NO_THROW(expect_usable());
            // Room for a sanitizer's quarantine.
            if (daemon().running()) {
                EXPECT_LT(daemon().status_field("VmHWM") * KiB, 768 * MiB);
            }
        }
        ProxiedTest::TearDown();
    }

    // Changes replies that contain `mark`, at most `limit` of them.
    void spoil(const std::string& mark, const std::function<void(Message&, size_t at)>& change,
               size_t limit = SIZE_MAX) {
        spoiled_ = 0;
        proxy_.set_hook([=, this](Message& message) {
            if (!message.is_reply || !message.contains(mark) || spoiled_ == limit) return;
            ++spoiled_;
            change(message, message.bytes.find(mark));
        });
    }

    // Reads a new file whose READ reply is spoiled once. Wrong data is the only wrong answer.
    void read_spoiled(const std::function<void(Message&, size_t data)>& change) {
        const std::string name = "file" + std::to_string(++files_);
        const std::string data = pattern(1000, files_);
        write_file(folder_ / name, data);
        spoil(data, change, 1);
        const int error = error_of(
            [&] { EXPECT_EQ(difference(File(at(name), O_RDONLY | O_DIRECT).read(4096, 0), data), ""); });
        EXPECT_TRUE(error == 0 || error == EIO) << error;
        EXPECT_EQ(spoiled_, 1U);
    }

    // Spoils each word of each reply to a small workload in turn, whatever that makes the workload see.
    void sweep(const std::function<void(Message&, size_t offset)>& change) {
        mount("soft,timeo=5,retrans=1", 500s);
        size_t target = 0;
        do {
            const std::string name = "sweep" + std::to_string(target);
            make_directory(folder_ / name);
            write_file(folder_ / name / "old", "contents");
            proxy_.set_hook([=, this, left = target, done = false](Message& reply) mutable {
                if (!reply.is_reply || done) return;
                const size_t words = reply.bytes.size() / 4 - 2;  // after the XID and the direction
                done = left < words;
                if (done) change(reply, 8 + 4 * left);
                spoiled_ += done;
                left -= words;
            });
            std::ignore = error_of([&] { std::ignore = File(at(name) / "old", O_RDONLY).read(100, 0); });
            std::ignore = error_of([&] { std::ignore = list(at(name)); });
            std::ignore = error_of([&] { write_file(at(name) / "new", "more"); });
            ASSERT_TRUE(daemon().running()) << "at word " << target;
        } while (spoiled_ > target++);
        std::cout << "spoiled each of " << spoiled_ << " words\n";
        EXPECT_GT(spoiled_, 200U);
    }

    // Lists through a server whose cookies, which precede the names, are `cookie(index in the reply)`,
    // and which answers every READDIR from the start of the directory.
    void expect_loop_to_end(const std::function<uint32_t(uint32_t)>& cookie) {
        constexpr uint32_t kMark = 0x5a5a5a5a;
        constexpr size_t kFiles = 4000;  // more than the largest reply holds
        const std::string prefix(240, 'n');
        make_directory(own_.path() / "dir");
        write_file(own_.path() / "target", "");
        for (size_t i = 0; i < kFiles; ++i) {
            std::filesystem::create_hard_link(own_.path() / "target",
                                              own_.path() / "dir" / (prefix + std::to_string(i)));
        }
        mount();
        proxy_.set_hook([=, this](Message& message) {
            if (!message.is_reply) {
                const size_t at = message.bytes.find(xdr_words({kMark}));
                if (at == std::string::npos) return;
                message.bytes.replace(at, 16, 16, '\0');  // with the verifier
                ++spoiled_;
                return;
            }
            uint32_t index = 0;
            for (size_t at = 0; (at = message.bytes.find(prefix, at)) != std::string::npos;
                 at += prefix.size()) {
                message.bytes.replace(at - 12, 8, xdr_words({kMark, cookie(index++)}));
            }
        });
        DIR* listing = opendir(at("dir").c_str());
        ASSERT_NE(listing, nullptr);
        size_t entries = 0;
        errno = 0;
        while (entries < 20 * kFiles && readdir(listing) != nullptr) ++entries;
        EXPECT_TRUE(errno == ELOOP || errno == EIO)
            << "errno " << errno << " after " << entries << " entries";
        closedir(listing);
    }

    std::atomic<size_t> spoiled_ = 0;
    size_t files_ = 0;
};

TEST_F(TcpBroken, RepliesTruncatedAtEachWord) {
    sweep([](Message& reply, size_t offset) { reply.bytes.resize(offset); });
}

TEST_F(TcpBroken, AbsurdValueInEachWord) {
    sweep([](Message& reply, size_t offset) { reply.set_word(offset, 0xfffffff0); });
}

TEST_F(TcpBroken, ReadCountsThatDisagreeWithTheData) {
    mount();
    for (const uint32_t count : {1004U, 4096U, 1U << 20, 0x7fffffffU, 0xffffffffU}) {
        read_spoiled([=](Message& reply, size_t data) { reply.set_word(data - 4, count); });
    }
    read_spoiled([](Message& reply, size_t data) { reply.bytes.resize(data + 500); });
    read_spoiled([](Message& reply, size_t data) {  // more than any READ asks for
        reply.set_word(data - 4, 1000 + MiB);
        reply.bytes.insert(data, MiB, 'x');
    });
}

TEST_F(TcpBroken, OversizedRecords) {
    mount();
    read_spoiled([](Message& reply, size_t) { reply.bytes.append(8 * MiB, '\0'); });
    read_spoiled([](Message& reply, size_t) { reply.wire = xdr_words({0xffffffff}) + reply.bytes; });
    read_spoiled([](Message& reply, size_t) {  // fragments without end
        for (int i = 0; i < 128; ++i) reply.wire += xdr_words({64 * KiB}) + std::string(64 * KiB, '\0');
    });
}

TEST_F(TcpBroken, RecordThatNeverEnds) {
    mount("timeo=10");
    read_spoiled([](Message& reply, size_t) { reply.wire = record(reply.bytes).substr(0, 100); });
    EXPECT_GE(counter("reconnects"), 1U);
}

TEST_F(TcpBroken, DuplicatedAndUnsolicitedReplies) {
    mount();
    start_load();
    proxy_.set_hook([seen = 0](Message& reply) mutable {
        if (!reply.is_reply || ++seen % 3 != 0) return;
        Message stray = reply;
        stray.set_word(0, ~reply.word(0));
        reply.wire = record(reply.bytes) + record(seen % 2 == 0 ? reply.bytes : stray.bytes);
    });
    for (int i = 0; i < 5; ++i) load_->await_round();
    finish_load();
}

TEST_F(TcpBroken, ReadThatReturnsNothingShortOfTheEnd) {
    const std::string data = pattern(1000);
    write_file(own_.path() / "file", data);
    mount();
    spoil(data, [&](Message& reply, size_t at) {
        reply.bytes.replace(at - 8, 8 + data.size(), xdr_words({0, 0}));
    });
    EXPECT_EQ(error_of([&] { std::ignore = read_file(at("file")); }), EIO);
}

TEST_F(TcpBroken, ImpossibleNamesNeverReachApplications) {
    using namespace std::string_literals;
    mount();
    for (const std::string& name :
         {"../x"s, "a/b"s, "/"s, "a\0b"s, ""s, "."s, ".."s, std::string(5000, 'x')}) {
        const std::string dir = "dir" + std::to_string(++files_);
        make_directory(folder_ / dir);
        write_file(folder_ / dir / "spoil-me", "");
        spoil("spoil-me", [=](Message& reply, size_t at) {
            const std::string padded = name + std::string(-name.size() % 4, '\0');
            reply.bytes.replace(at - 4, 12, xdr_words({static_cast<uint32_t>(name.size())}) + padded);
        });
        const int error = error_of([&] { EXPECT_EQ(list(at(dir)), std::vector<std::string>{}); });
        EXPECT_TRUE(error == 0 || error == EIO) << error;
        EXPECT_GE(spoiled_, 1U);
    }
}

TEST_F(TcpBroken, CookiesThatLoop) {
    expect_loop_to_end([](uint32_t index) { return index; });
    EXPECT_GE(spoiled_, 1U);
}

TEST_F(TcpBroken, CookiesThatAreAllTheSame) {
    expect_loop_to_end([](uint32_t) { return 7; });
}

}  // namespace
}  // namespace faults
