#include "xprt/rpc.h"

#include "tests/unit/xprt/fixture.h"

namespace xprt::test {
namespace {

TEST(Rpc, EncodesACallWithoutCredentials) {
    EXPECT_EQ(text(rpc::CallHeader(9, kProgram, 1, 2, nullptr).bytes()), call_header(9, kProgram, 2));
}

TEST(Rpc, SendsTheFirstSixteenGroups) {
    AuthSys auth{1000, 100};
    std::string groups = xdr(16);
    for (uint32_t group = 0; group < 20; ++group) {
        auth.groups.push_back(group);
        if (group < 16) groups += xdr(group);
    }
    const rpc::CallHeader header(9, kProgram, 4, 1, &auth);
    Decoder decoder(header.bytes());
    EXPECT_EQ(text(decoder.fixed(28)), xdr(9, 0, 2, kProgram, 4, 1, 1));
    EXPECT_TRUE(decoder.opaque().ends_with(xdr(1000, 100) + groups));
    EXPECT_EQ(text(decoder.rest()), xdr(0, 0));
}

TEST(Rpc, FindsTheResultsBehindAVerifier) {
    EXPECT_EQ(rpc::decode_reply(bytes(xdr(9, 1, 0, 2, "short", 0, 77)), 9).value(), 32);
}

TEST(Rpc, NamesEachRefusal) {
    const std::vector<std::tuple<std::string, int, std::string>> cases{
        {reply_header(9, 1), EPROTONOSUPPORT, "another service"},
        {reply_header(9, 2) + xdr(2, 3), EPROTONOSUPPORT, "versions 2 to 3"},
        {reply_header(9, 3), EOPNOTSUPP, "procedure"},
        {reply_header(9, 4), EIO, "decode"},
        {reply_header(9, 5), EIO, "failed"},
        {xdr(9, 1, 1, 0, 3, 3), EPROTONOSUPPORT, "RPC version"},
        {xdr(9, 1, 1, 1, 5), EACCES, "credentials"},
        {reply_header(9, 1234), EPROTO, "malformed"},
        {xdr(9, 1, 7), EPROTO, "malformed"},
        {xdr(9, 1, 0, 0, std::string(404, 'x'), 0), EPROTO, "malformed"},
        {reply_header(8), EPROTO, "malformed"}};
    for (const auto& [message, code, words] : cases) {
        const auto start = rpc::decode_reply(bytes(message), 9);
        ASSERT_FALSE(start) << words;
        EXPECT_EQ(start.error().code, code);
        EXPECT_NE(start.error().message.find(words), std::string::npos) << start.error().message;
    }
}

TEST(Rpc, AnswersCallbacks) {
    const auto answer = [](const std::string& call) {
        const auto echo = [](uint32_t, Decoder& arguments, Encoder& results) {
            results(arguments.opaque());
            return arguments.ok();
        };
        const auto reply = rpc::answer(bytes(call), kCallbackProgram, echo, 100);
        return reply ? text(reply->bytes()) : "none";
    };
    const std::string header = call_header(9, kCallbackProgram, 1);
    EXPECT_EQ(answer(header + xdr("abc")), reply_header(9) + xdr("abc"));
    EXPECT_EQ(answer(call_header(9, kCallbackProgram, 0)), reply_header(9));
    EXPECT_EQ(answer(call_header(9, kProgram, 1)), reply_header(9, 1));
    EXPECT_EQ(answer(header), reply_header(9, 4));
    EXPECT_EQ(answer(header + xdr(pattern(100))), reply_header(9, 5));
    EXPECT_EQ(answer(header.substr(0, 36)), "none");
}

}  // namespace
}  // namespace xprt::test
