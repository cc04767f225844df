// Servers that take slots away, or have little room in their reply caches.

#include <deque>
#include <map>

#include "tests/faults/proxied.h"

namespace faults {
namespace {

// RFC 8881, sections 15.1 and 16.2.1.
constexpr uint32_t kOpCreate = 6, kOpCreateSession = 43, kOpSequence = 53;
constexpr uint32_t kBadSlot = 10053, kMisordered = 10063, kTooBigToCache = 10067, kBadHighSlot = 10077;
// From the start of the operation: in a call, and the first two in a reply.
constexpr size_t kSequenceIdAt = 20, kSlotAt = 24, kHighestSlotAt = 28, kCacheThisAt = 32, kInReply = 4;

class TcpSlots : public ProxiedTest {
protected:
    void TearDown() override {
        ProxiedTest::TearDown();
        proxy_.set_hook(nullptr);
    }

    void on_sequence(const std::function<void(Message&, size_t at)>& hook) {
        proxy_.set_hook([hook](Message& message) {
            const size_t at = message.first_operation();
            if (message.word(at) == kOpSequence) hook(message, at);
        });
    }

    void refuse(Message& call, uint32_t status) {
        call.answer = xdr_words({call.word(0), 1, 0, 0, 0, 0, status, 0, 1, kOpSequence, status});
        ++refusals_;
    }

    // Several processes make and remove names, which fails if a step is done twice or not at all.
    void work_in_parallel() {
        std::deque<Process> workers;
        for (int i = 0; i < 6; ++i) {
            const Path name = std::to_string(++folders_);
            workers.emplace_back([&] {
                make_directory(at(name));
                for (int round = 0; round < 5; ++round) {
                    make_directory(at(name / "new"));
                    File(at(name / "new/file"), O_WRONLY | O_CREAT | O_EXCL).write("data");
                    std::filesystem::rename(at(name / "new"), at(name / std::to_string(round)));
                }
                return 0;
            });
        }
        for (Process& worker : workers) EXPECT_EQ(worker.wait(), 0) << worker.output();
        EXPECT_EQ(shell("cat " + folder_.string() + "/*/[0-4]/file").size(), folders_ * 5 * 4);
    }

    void expect_refusals_within_one_session() {
        EXPECT_TRUE(eventually([&] {
            work_in_parallel();
            return refusals_ > 0 || HasFailure();
        }));
        EXPECT_EQ(mount_->stats().calls.at("CREATE_SESSION"), 1U);
    }

    std::atomic<size_t> refusals_ = 0;
    size_t folders_ = 0;
};

TEST_F(TcpSlots, ARetiredSlotCostsNeitherTheCallNorTheSession) {
    mount();
    on_sequence([this](Message& message, size_t at) {
        if (!message.is_reply && message.word(at + kSlotAt) > 1) refuse(message, kBadSlot);
    });
    expect_refusals_within_one_session();
}

TEST_F(TcpSlots, NorDoesAHighestSlotThatIsRefused) {
    mount();
    on_sequence([this](Message& message, size_t at) {
        if (!message.is_reply && message.word(at + kHighestSlotAt) > 1) refuse(message, kBadHighSlot);
    });
    expect_refusals_within_one_session();
}

TEST_F(TcpSlots, SlotsThatComeBackMayStartAfresh) {
    mount();
    work_in_parallel();
    on_sequence([](Message& message, size_t at) {
        if (message.is_reply) message.set_word(at + kInReply + kHighestSlotAt, 0);
    });
    work_in_parallel();
    // The real server goes on counting, so the ids are translated.
    on_sequence([this, skipped = std::map<uint32_t, uint32_t>()](Message& message, size_t at) mutable {
        if (message.is_reply) at += kInReply;
        const uint32_t slot = message.word(at + kSlotAt);
        const uint32_t id = message.word(at + kSequenceIdAt);
        if (slot == 0) return;
        if (skipped.emplace(slot, id - 1).second && id != 1) return refuse(message, kMisordered);
        message.set_word(at + kSequenceIdAt, message.is_reply ? id - skipped[slot] : id + skipped[slot]);
    });
    expect_refusals_within_one_session();
}

TEST_F(TcpSlots, AServerThatCachesNothing) {
    mount();
    on_sequence([this](Message& message, size_t at) {
        if (!message.is_reply && message.word(at + kCacheThisAt) != 0) refuse(message, kTooBigToCache);
    });
    expect_refusals_within_one_session();
}

TEST_F(TcpSlots, AChangeThatOverflowsTheCacheOnceItIsMadeIsNotMadeAgain) {
    mount();
    on_sequence([this, cached = uint32_t{0}](Message& message, size_t at) mutable {
        if (!message.is_reply && message.word(at + kCacheThisAt) != 0) cached = message.word(0);
        const size_t create = at + 44 + 8 + 8;  // after SEQUENCE, PUTFH and SAVEFH
        if (!message.is_reply || message.word(0) != cached || message.word(create) != kOpCreate) return;
        message.bytes.resize(create + 8);
        message.set_word(create + 4, kTooBigToCache);
        message.set_word(at - 12, kTooBigToCache);
        message.set_word(at - 4, 4);
        ++refusals_;
    });
    make_directory(at("first"));
    make_directory(at("second"));
    EXPECT_EQ(refusals_, 1U);
    EXPECT_EQ(mount_->stats().calls.at("CREATE"), 2U);
    EXPECT_EQ(list(folder_), (std::vector<std::string>{"first", "second"}));
}

// The server itself then finds each operation in turn to be the one that does not fit.
TEST_F(TcpSlots, RepliesThatOutgrowTheCacheAtEachOperation) {
    constexpr size_t kMaxCachedAt = 32;
    for (uint32_t room = 80; room <= 400 && !HasFailure(); room += 40) {
        SCOPED_TRACE(room);
        proxy_.set_hook([=, this](Message& message) {
            const size_t at = message.first_operation();
            if (message.is_reply) {
                refusals_ += message.word(at - 12) == kTooBigToCache;
            } else if (message.word(at) == kOpCreateSession) {
                message.set_word(at + kMaxCachedAt, room);
            }
        });
        if (mount_) mount_->unmount();
        mount();
        work_in_parallel();
    }
    EXPECT_GT(refusals_, 0U);
}

}  // namespace
}  // namespace faults
