#include "xprt/rdma/chunks.h"

#include <rapidcheck.h>

#include "tests/unit/xprt/fixture.h"
#include "xprt/rpc.h"

namespace xprt::test {
namespace {

using rdma::Form;
using rdma::Header;

constexpr rdma::Limits kLimits{4096, 4096, 4, 1 << 30, kMiB + 4096};

std::string encoded(const Header& header) {
    Encoder encoder;
    header.encode(encoder);
    return text(encoder.bytes());
}

rdma::Plan plan_for(const Exchange& shape, const rdma::Limits& limits = kLimits) {
    return rdma::plan(limits, 40,
                      {1, nullptr, bytes(shape.head), Buffer::on_heap(shape.payload.size()),
                       bytes(shape.tail), shape.max_results, shape.max_data});
}

TEST(Chunks, HeaderMatchesTheWireFormat) {
    const Header header{7, 32, rdma::Proc::msg, 100, {{1, 2, 3}}, {{4, 5, 6}, {7, 8, 9}}, {{10, 11, 12}}};
    const std::string wire = xdr(7, 1, 32, 0) + xdr(1, 100, 1, 2, 0, 3, 0) +
                             xdr(1, 2, 4, 5, 0, 6, 7, 8, 0, 9, 0) + xdr(1, 1, 10, 11, 0, 12);
    EXPECT_EQ(encoded(header), wire);
    for (size_t size = 0; size <= wire.size(); ++size) {
        Decoder decoder(bytes(wire).first(size));
        EXPECT_EQ(Header::decode(decoder) == header, size == wire.size());
        EXPECT_EQ(decoder.ok(), size == wire.size());
    }
}

TEST(Chunks, RefusesHeadersThatNoReplyMayHave) {
    for (const std::string& wire :
         {xdr(7, 2, 1, 0, 0, 0, 0), xdr(7, 1, 1, 2, 0, 0, 0, 0, 0), xdr(7, 1, 1, 3, 0, 0, 0),
          xdr(7, 1, 1, 0, 2, 0, 0), xdr(7, 1, 1, 0, 0, 1, 0x7fffffff, 0, 0),
          xdr(7, 1, 1, 0, 0, 1, 0, 1, 0, 0, 0)}) {
        Decoder decoder(bytes(wire));
        EXPECT_EQ(Header::decode(decoder).xid, 7);
        EXPECT_FALSE(decoder.ok());
    }
}

TEST(Chunks, ThresholdsAreTheSmallerOfBothOffers) {
    EXPECT_EQ(text(rdma::encode_private_data(4096)), xdr(0xf6ab0e18, 0x01000303));
    const auto thresholds = [](const std::string& peer) {
        rdma::Limits limits;
        rdma::negotiate_inline(4096, bytes(peer), limits);
        return std::pair<int, int>(limits.inline_send, limits.inline_receive);
    };
    EXPECT_EQ(thresholds(xdr(0xf6ab0e18, 0x010001ff, 0, 0)), std::pair(4096, 2048));
    EXPECT_EQ(thresholds(xdr(0xf6ab0e18, 0x02000303)), std::pair(1024, 1024));
    EXPECT_EQ(thresholds(xdr(0x12345678, 0x01000303)), std::pair(1024, 1024));
    EXPECT_EQ(thresholds(""), std::pair(1024, 1024));
}

TEST(Chunks, ACallLeavesTheSendOnlyWhenItMust) {
    constexpr size_t kRoom = 4096 - 28 - 40;
    EXPECT_EQ(plan_for({.payload = pattern(kRoom)}).form, Form::gathered);
    EXPECT_EQ(plan_for({.payload = pattern(kRoom + 1)}).form, Form::read_chunk);
    EXPECT_EQ(plan_for({.head = pattern(kRoom)}).form, Form::gathered);
    EXPECT_EQ(plan_for({.head = pattern(kRoom + 4)}).form, Form::position_zero);
    EXPECT_EQ(plan_for({.head = pattern(kRoom), .max_data = kMiB}).form, Form::position_zero);
    EXPECT_EQ(plan_for({.head = pattern(kRoom - 24), .payload = pattern(99)}).form, Form::read_chunk);
    EXPECT_EQ(plan_for({.head = pattern(kRoom - 20), .payload = pattern(99)}).form, Form::position_zero);
    rdma::Limits narrow = kLimits;
    narrow.max_sge = 2;
    EXPECT_EQ(plan_for({.payload = "four"}, narrow).form, Form::gathered);
    EXPECT_EQ(plan_for({.payload = "odd"}, narrow).form, Form::read_chunk);
}

TEST(Chunks, EveryReplyHasRoomAndNoChunkIsNeedless) {
    EXPECT_TRUE(rc::check([] {
        const size_t results = *rc::gen::resize(100, rc::gen::inRange(0, 1500)) * 4;
        const size_t data = *rc::gen::resize(100, rc::gen::inRange(0, 6000));
        const rdma::Plan plan = plan_for({.max_results = results, .max_data = data});
        const size_t bare = 28 + rpc::kMaxReplyHeader + results;
        RC_ASSERT(plan.write_chunk == (bare + xdr_round_up(data) > 4096 ? xdr_round_up(data) : 0));
        const bool fits = bare + (plan.write_chunk > 0 ? 24 : 0) <= 4096;
        RC_ASSERT(plan.reply_chunk == (fits ? 0 : rpc::kMaxReplyHeader + results));
    }));
}

// A Write chunk of three segments, for a device that moves 16 KiB at a time.
class Placement : public testing::Test {
protected:
    static constexpr uint32_t kSegment = 16384;

    Placement() {
        rdma::Limits limits = kLimits;
        limits.max_segment = kSegment;
        offer.write = Buffer::on_heap(40000);
        offer.stamp = 0x0123456789abcdef;
        std::ranges::fill(offer.write.bytes(), 'x');
        rdma::stamp(offer.write.bytes(), offer.stamp);
        rdma::add_segments(offer.header.write, offer.write.bytes(), 5, limits);
    }

    // How much is accepted when the server writes `written` bytes and returns `lengths`; -1 for none.
    int accepted(size_t written, const std::vector<uint32_t>& lengths) {
        std::fill_n(offer.write.data(), written, 'y');
        Header header;
        for (const uint32_t length : lengths) header.write.push_back({5, length});
        const auto reply = rdma::accept(offer, header, {});
        return reply ? static_cast<int>(reply->placed->size()) : -1;
    }

    rdma::Offer offer;
};

TEST_F(Placement, SegmentsFollowTheDevicesLimit) {
    const auto start = reinterpret_cast<uintptr_t>(offer.write.data());
    EXPECT_EQ(offer.header.write,
              (rdma::Chunk{{5, kSegment, start}, {5, kSegment, start + 16384}, {5, 7232, start + 32768}}));
}

TEST_F(Placement, LengthsMustLieWithinTheOfferWithNoGap) {
    EXPECT_EQ(accepted(0, {0, 0, 0}), 0);
    EXPECT_EQ(accepted(40000, {kSegment, 10, 0}), kSegment + 10);
    EXPECT_EQ(accepted(40000, {kSegment, kSegment, 7232}), 40000);
    EXPECT_EQ(accepted(40000, {kSegment, kSegment, 7233}), -1);
    EXPECT_EQ(accepted(40000, {10, 10, 0}), -1);
    EXPECT_EQ(accepted(40000, {0, 0, 0, 0}), -1);
}

TEST_F(Placement, AClaimToHaveFilledMoreThanWasWrittenIsCaught) {
    EXPECT_EQ(std::count(offer.write.data(), offer.write.data() + kSegment, 'x'), 0);
    EXPECT_EQ(accepted(0, {8}), -1);
    EXPECT_EQ(accepted(20000, {kSegment, kSegment}), -1);
    EXPECT_EQ(accepted(39000, {kSegment, kSegment, 7232}), -1);
}

}  // namespace
}  // namespace xprt::test
