// The input is what the server sends on a TCP connection. Its length also sets the size of each read.

#include "tests/fuzz/message.h"
#include "xprt/tcp/record.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    using namespace xprt;
    constexpr size_t kMaxRecord = 300;
    tcp::RecordReader reader(
        kMaxRecord, [](const rpc::Prefix& prefix, size_t) { return Buffer::on_heap(prefix.xid % 256); });
    for (Bytes rest(data, size); !rest.empty();) {
        size_t arrived = 0;
        for (const auto space : reader.spaces()) {
            const size_t taken = std::min({space.size(), rest.size(), 1 + size % 61 - arrived});
            std::copy_n(rest.data(), taken, space.data());
            rest = rest.subspan(taken);
            arrived += taken;
        }
        fuzz::require(arrived > 0);
        reader.filled(arrived);
        for (auto record = reader.next(); !record || *record; record = reader.next()) {
            if (!record) return 0;
            fuzz::require((*record)->size() <= kMaxRecord);
            fuzz::handle_message({fuzz::copy_of((*record)->bytes())});
        }
    }
    return 0;
}
