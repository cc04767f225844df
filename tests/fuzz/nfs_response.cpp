// The input's first word chooses the operation that was sent, and how the rest is presented: as that
// operation's result, as attribute values behind their bitmap, or as the results of a whole COMPOUND.

#include "nfs/proto/response.h"
#include "tests/fuzz/message.h"

namespace {

using namespace nfs;

constexpr uint32_t kTransfer = 64;

// One for each shape of result.
void add_operation(Compound& call, uint8_t choice) {
    static const std::array<Stateid, 2> ids{};
    switch (choice % 22) {
        case 0: call.getfh(); break;
        case 1: call.access(); break;
        case 2: call.getattr(kStatAttrs); break;
        case 3: call.setattr(nullptr, {}); break;
        case 4: call.readlink(); break;
        case 5: call.readdir(0, {}, 4096, kStatAttrs); break;
        case 6: call.create("a", {}, {}); break;
        case 7: call.remove("a"); break;
        case 8: call.rename("a", "b"); break;
        case 9: call.open({}); break;
        case 10: call.read(nullptr, 0, kTransfer); break;
        case 11: call.write(nullptr, 0, Stability::unstable, xprt::Buffer::on_heap(kTransfer)); break;
        case 12: call.commit(); break;
        case 13: call.seek(nullptr, 0, true); break;
        case 14: call.copy(nullptr, nullptr, 0, 0, kTransfer); break;
        case 15: call.lockt({LockType::read}, 1); break;
        case 16: call.getxattr("a"); break;
        case 17: call.listxattrs(0); break;
        case 18: call.exchange_id({}, "a"); break;
        case 19: call.create_session(1, 1, {}, {}); break;
        case 20: call.bind_conn_to_session({}); break;
        default: call.test_stateid(ids);
    }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    xprt::Decoder input({data, size});
    const auto [operation, framing, outcome, placed] = input.get<std::array<uint8_t, 4>>();
    const bool whole = framing % 4 == 3;
    Compound call("fuzz", whole ? Compound::Kind::in_session : Compound::Kind::alone);
    const bool attributes = framing % 4 == 2;
    add_operation(call, attributes ? 2 : operation);
    xprt::Encoder results;
    const Status status = outcome % 8 == 7 ? Status::denied : Status::ok;
    if (!whole) results(status, "", 1U, call.operations().back(), status);
    if (attributes) {
        const auto mask = input.get<std::array<uint8_t, 12>>();
        results(3U, mask, static_cast<uint32_t>(xprt::xdr_round_up(input.rest().size())));
    }
    results.fixed(input.rest().data(), input.rest().size());
    xprt::Reply reply{fuzz::copy_of(results.bytes())};
    if (placed % 2 == 1) reply.placed = xprt::Buffer::on_heap(placed / 2);

    const auto response = decode_response(call, reply);
    if (!response) return 0;
    fuzz::require(response->completed <= call.operations().size());
    fuzz::require(fuzz::copy_of(response->data.bytes()).size() <= kTransfer);
    fuzz::require(!response->done(Op::write) || response->count <= kTransfer);
    fuzz::require(response->handle.size() <= kMaxFileHandle);
    fuzz::require(response->conflict.first <= response->conflict.last);
    for (const DirEntry& entry : response->entries) {
        fuzz::require(!entry.name.empty() && entry.name != ".." && entry.name.find('/') == std::string::npos);
    }
    return 0;
}
