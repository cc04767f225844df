#include <gtest/gtest.h>

#include "nfs/proto/callback.h"
#include "nfs/proto/response.h"

namespace nfs {
namespace {

Answer decode(const Compound& compound, const xprt::Encoder& results, size_t size = SIZE_MAX) {
    xprt::Reply reply;
    reply.results = xprt::Buffer::on_heap(std::min(size, results.size()));
    std::copy_n(results.bytes().data(), reply.results.size(), reply.results.data());
    return decode_response(compound, reply);
}

// The start of a successful reply to a COMPOUND of one operation.
xprt::Encoder reply_to(Op op) {
    xprt::Encoder results;
    results(Status::ok, "", 1U, op, Status::ok);
    return results;
}

xprt::Encoder listing_of(std::string_view name, uint64_t cookie) {
    xprt::Encoder results = reply_to(Op::readdir);
    results(Verifier{}, true, cookie, name, 0U, 0U, false, true);
    return results;
}

Compound alone() {
    return Compound("TEST", Compound::Kind::alone);
}

TEST(Response, EveryTruncationIsRefused) {
    Compound compound = alone();
    const auto listing = compound.readdir(0, {}, 4096, {});
    const xprt::Encoder results = listing_of("name", 7);
    const Answer whole = decode(compound, results);
    ASSERT_TRUE(whole);
    ASSERT_EQ(whole[listing]->entries.size(), 1U);
    EXPECT_EQ(whole[listing]->entries[0].name, "name");
    EXPECT_EQ(whole[listing]->entries[0].cookie, 7U);
    for (size_t size = 0; size < results.size(); ++size)
        EXPECT_FALSE(decode(compound, results, size)) << size;
}

TEST(Response, NamesThatWouldEscapeTheDirectoryAreRefused) {
    Compound compound = alone();
    const auto listing = compound.readdir(0, {}, 4096, {});
    EXPECT_FALSE(decode(compound, listing_of("a/b", 7)));
    EXPECT_FALSE(decode(compound, listing_of(std::string_view("a\0b", 3), 7)));
    EXPECT_FALSE(decode(compound, listing_of("", 7)));
    EXPECT_FALSE(decode(compound, listing_of("reserved cookie", 2)));
    EXPECT_TRUE(decode(compound, listing_of("..", 7))[listing]->entries.empty());
}

TEST(Response, CountsBeyondWhatWasAskedAreRefused) {
    Compound write = alone();
    write.write({}, 0, Stability::unstable, xprt::Buffer::on_heap(10));
    Compound read = alone();
    read.read({}, 0, 10);
    for (const uint32_t count : {10U, 11U}) {
        xprt::Encoder written = reply_to(Op::write);
        written(count, Stability::unstable, Verifier{});
        EXPECT_EQ(static_cast<bool>(decode(write, written)), count == 10);
        xprt::Encoder data = reply_to(Op::read);
        data(false, std::string(count, 'x'));
        EXPECT_EQ(static_cast<bool>(decode(read, data)), count == 10);
    }
}

TEST(Response, SuccessMustCoverEveryOperation) {
    Compound compound = alone();
    compound.putrootfh().getfh();
    EXPECT_FALSE(decode(compound, reply_to(Op::putrootfh)));

    xprt::Encoder failed;
    failed(Status::stale, "", 2U, Op::putrootfh, Status::ok, Op::getfh, Status::stale);
    const Answer response = decode(compound, failed);
    ASSERT_TRUE(response);
    EXPECT_EQ(response->completed, 1U);
    EXPECT_EQ(fail(response->status).value().code, ESTALE);
}

TEST(Response, OwnersAreNumbersOrNames) {
    Compound compound = alone();
    const auto owners = compound.getattr({Attr::owner, Attr::owner_group});
    xprt::Encoder results = reply_to(Op::getattr);
    Bitmap{Attr::owner, Attr::owner_group}.encode(results);
    results(24U, "1000", "lab@example");
    const Answer response = decode(compound, results);
    ASSERT_TRUE(response);
    EXPECT_EQ(response[owners]->stat.uid, 1000U);
    EXPECT_EQ(response[owners]->stat.gid, kNobody);
    EXPECT_EQ(response[owners]->group_name, "lab@example");
}

TEST(Response, EachResultBelongsToTheOperationThatAskedForIt) {
    Compound compound = alone();
    const auto first = compound.getfh();
    const auto second = compound.putrootfh().getfh();
    const auto failed = compound.getfh();
    xprt::Encoder results;
    results(Status::stale, "", 4U, Op::getfh, Status::ok, "one", Op::putrootfh, Status::ok);
    results(Op::getfh, Status::ok, "two", Op::getfh, Status::stale);
    const Answer response = decode(compound, results);
    ASSERT_TRUE(response);
    EXPECT_EQ(*response[first], "one");
    EXPECT_EQ(*response[second], "two");
    EXPECT_EQ(response[failed], nullptr);
    EXPECT_EQ(response[Asked<FileHandle>()], nullptr);
}

TEST(Compound, WhatCannotBeCachedIsSafeToRepeat) {
    Compound remove("REMOVE");
    remove.putfh("h").remove("name");
    remove.getattr(kVolatileAttrs);
    EXPECT_TRUE(remove.cache_this());
    EXPECT_FALSE(remove.repeatable());

    Compound small_file("OPEN");
    small_file.putfh("h").open({});
    small_file.read({}, 0, 8192);
    EXPECT_FALSE(small_file.cache_this());
    EXPECT_TRUE(small_file.repeatable());
}

TEST(Compound, AnAclIsBoundedByTheReplyCacheOrGetsRoom) {
    const xprt::AuthSys auth;
    Compound compound("GETATTR");
    compound.putfh("h").getattr(kStatAttrs | Bitmap{Attr::acl});
    EXPECT_TRUE(compound.cache_this());
    EXPECT_EQ(compound.as_call(auth, 1280).max_results, 1280U);
    compound.allow_large_reply();
    EXPECT_FALSE(compound.cache_this());
    EXPECT_GT(compound.as_call(auth, 1280).max_results, 65536U);
}

struct RecordingTarget final : CallbackTarget {
    Status check_session(const SessionId& session) override {
        return session[0] == 1 ? Status::ok : Status::badsession;
    }
    void recall(const Stateid& delegation, const FileHandle& file) override {
        heard += "recall " + file + " " + std::to_string(delegation.seqid) + ";";
    }
    void recall_any(uint32_t keep) override { heard += "keep " + std::to_string(keep) + ";"; }
    void notify_lock(const FileHandle& file, uint64_t owner) override {
        heard += "lock " + file + " " + std::to_string(owner) + ";";
    }
    std::optional<Version> delegated_version(const FileHandle& /*file*/) override { return Version{77, 88}; }

    std::string heard;
};

xprt::Encoder callback_of(uint8_t session, uint32_t operations) {
    xprt::Encoder call;
    call("", 1U, 0U, operations + 1, 11U, SequenceArguments{{session}, 1}, 0U);
    return call;
}

TEST(Callback, EachOperationReachesTheClient) {
    xprt::Encoder call = callback_of(1, 4);
    call(4U, Stateid{5}, false, "a");              // CB_RECALL
    call(8U, 3U, 1U, 1U);                          // CB_RECALL_ANY
    call(13U, "b", uint64_t{0}, 8U, uint64_t{7});  // CB_NOTIFY_LOCK
    call(3U, "c");                                 // CB_GETATTR
    Bitmap{Attr::change, Attr::size}.encode(call);
    RecordingTarget target;
    xprt::Decoder arguments(call.bytes());
    xprt::Encoder results;
    ASSERT_TRUE(serve_callback(arguments, results, target));
    EXPECT_EQ(target.heard, "recall a 5;keep 3;lock b 7;");
    EXPECT_EQ(xprt::Decoder(results.bytes()).get<Status>(), Status::ok);

    xprt::Decoder attributes(results.bytes().last(32));
    FsInfo info;
    std::string_view acl;
    Attributes decoded;
    decode_attributes(attributes, decoded, info, acl);
    const Stat& stat = decoded.stat;
    EXPECT_TRUE(attributes.ok());
    EXPECT_EQ(stat.change, 77U);
    EXPECT_EQ(stat.size, 88U);
}

TEST(Callback, AnotherSessionsIsNotExecuted) {
    xprt::Encoder call = callback_of(2, 1);
    call(4U, Stateid{5}, false, "a");
    RecordingTarget target;
    xprt::Decoder arguments(call.bytes());
    xprt::Encoder results;
    ASSERT_TRUE(serve_callback(arguments, results, target));
    EXPECT_EQ(xprt::Decoder(results.bytes()).get<Status>(), Status::badsession);
    EXPECT_EQ(target.heard, "");
}

}  // namespace
}  // namespace nfs
