// The input's first word chooses the operation that was sent, and how the rest is presented: as that
// operation's result, as attribute values behind their bitmap, or as the results of a whole COMPOUND.

#include "nfs/proto/response.h"
#include "tests/fuzz/message.h"

namespace {

using namespace nfs;

constexpr uint32_t kTransfer = 64;

// The results whose bounds the client relies on.
struct Bounded {
    Asked<FileHandle> handle;
    Asked<ReaddirResult> listing;
    Asked<ReadResult> read;
    Asked<WriteResult> write;
    Asked<LockRange> conflict;
};

// One for each shape of result.
Bounded add_operation(Compound& call, uint8_t choice) {
    Bounded asked;
    static const std::array<Stateid, 2> ids{};
    switch (choice % 22) {
        case 0: asked.handle = call.getfh(); break;
        case 1: call.access(); break;
        case 2: call.getattr(kStatAttrs); break;
        case 3: call.setattr({}, {}); break;
        case 4: call.readlink(); break;
        case 5: asked.listing = call.readdir(0, {}, 4096, kStatAttrs); break;
        case 6: call.create("a", {}, {}); break;
        case 7: call.remove("a"); break;
        case 8: call.rename("a", "b"); break;
        case 9: call.open({}); break;
        case 10: asked.read = call.read({}, 0, kTransfer); break;
        case 11:
            asked.write = call.write({}, 0, Stability::unstable, xprt::Buffer::on_heap(kTransfer));
            break;
        case 12: call.commit(); break;
        case 13: call.seek({}, 0, true); break;
        case 14: call.copy({}, {}, 0, 0, kTransfer); break;
        case 15: asked.conflict = call.lockt({LockType::read}, 1); break;
        case 16: call.getxattr("a"); break;
        case 17: call.listxattrs(0); break;
        case 18: call.exchange_id({}, "a"); break;
        case 19: call.create_session(1, 1, {}, {}); break;
        case 20: call.bind_conn_to_session({}); break;
        default: call.test_stateid(ids);
    }
    return asked;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    xprt::Decoder input({data, size});
    const auto [operation, framing, outcome, placed] = input.get<std::array<uint8_t, 4>>();
    const bool whole = framing % 4 == 3;
    Compound call("fuzz", whole ? Compound::Kind::in_session : Compound::Kind::alone);
    const bool attributes = framing % 4 == 2;
    const Bounded asked = add_operation(call, attributes ? 2 : operation);
    xprt::Encoder results;
    const Status status = outcome % 8 == 7 ? Status::denied : Status::ok;
    if (!whole) results(status, "", 1U, call.operations().back().op, status);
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
    if (const auto* read = response[asked.read])
        fuzz::require(fuzz::copy_of(read->data.bytes()).size() <= kTransfer);
    if (const auto* write = response[asked.write]) fuzz::require(write->count <= kTransfer);
    if (const auto* handle = response[asked.handle]) fuzz::require(handle->size() <= kMaxFileHandle);
    if (const auto* conflict = response[asked.conflict]) fuzz::require(conflict->first <= conflict->last);
    if (const auto* listing = response[asked.listing]) {
        for (const DirEntry& entry : listing->entries)
            fuzz::require(!entry.name.empty() && entry.name != ".." &&
                          entry.name.find('/') == std::string::npos);
    }
    return 0;
}
