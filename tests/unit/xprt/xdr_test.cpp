#include <rapidcheck.h>

#include "tests/unit/xprt/fixture.h"

namespace xprt::test {
namespace {

struct Sample {
    uint32_t word = 0;
    int64_t hyper = 0;
    bool flag = false;
    std::string name;
    std::array<uint8_t, 5> fixed{};

    static void fields(auto& self, auto& xdr) {
        xdr(self.word, self.hyper, self.flag, self.name, self.fixed);
    }
    bool operator==(const Sample&) const = default;
};

TEST(Xdr, MatchesTheWireFormat) {
    EXPECT_EQ(xdr(Sample{1, -2, true, "abcde", {9, 8, 7, 6, 5}}),
              std::string("\0\0\0\1\377\377\377\377\377\377\377\376\0\0\0\1"
                          "\0\0\0\5abcde\0\0\0\11\10\7\6\5\0\0\0",
                          36));
}

TEST(Xdr, DecodesWhatItEncodedAndNoTruncationOfIt) {
    EXPECT_TRUE(rc::check([](uint32_t word, int64_t hyper, bool flag, const std::string& name) {
        const Sample sample{word, hyper, flag, name, {1, 2, 3, 4, 5}};
        const std::string wire = xdr(sample);
        for (size_t size = 0; size <= wire.size(); ++size) {
            Decoder decoder(bytes(wire).first(size));
            const bool same = decoder.get<Sample>() == sample;
            RC_ASSERT(decoder.ok() == (size == wire.size()));
            RC_ASSERT(same == decoder.ok());
        }
    }));
}

TEST(Xdr, RefusesLengthsAndCountsThatTheInputCannotHold) {
    EXPECT_TRUE(rc::check([](uint32_t claimed) {
        const std::string wire = xdr(claimed, 1, 2, 3, 4);
        Decoder as_opaque(bytes(wire));
        RC_ASSERT(as_opaque.opaque().size() == (claimed <= 16 ? claimed : 0));
        Decoder as_array(bytes(wire));
        RC_ASSERT(as_array.count(8) == (claimed <= 2 ? claimed : 0));
        RC_ASSERT(as_array.ok() == (claimed <= 2));
    }));
}

TEST(TakeData, NeedsTheCountToAgreeWithTheChunk) {
    const auto taken = [](uint32_t count, size_t placed, size_t max_size) {
        const std::string results = xdr(count);
        Decoder decoder(bytes(results));
        const Buffer data = Reply{{}, Buffer::on_heap(placed)}.take_data(decoder, max_size);
        return decoder.ok() ? static_cast<int>(data.size()) : -1;
    };
    EXPECT_EQ(taken(5, 5, 8), 5);
    EXPECT_EQ(taken(5, 8, 8), 5);
    EXPECT_EQ(taken(0, 0, 8), 0);
    EXPECT_EQ(taken(8, 5, 8), -1);
    EXPECT_EQ(taken(4, 8, 8), -1);
    EXPECT_EQ(taken(8, 0, 8), -1);
    EXPECT_EQ(taken(8, 8, 7), -1);
}

TEST(TakeData, CopiesOnlyOutOfAReceiveBuffer) {
    Reply reply{Buffer::on_heap(8)};
    std::ranges::copy(xdr("abc"), reply.results.data());
    for (const bool borrowed : {false, true}) {
        reply.in_receive_buffer = borrowed;
        Decoder decoder(reply.results.bytes());
        const Buffer data = reply.take_data(decoder, 3);
        EXPECT_EQ(text(data.bytes()), "abc");
        EXPECT_EQ(data.data() != reply.results.data() + 4, borrowed);
    }
}

}  // namespace
}  // namespace xprt::test
