#include "xprt/connection.h"

#include "xprt/rdma/connection.h"
#include "xprt/tcp/connection.h"

namespace xprt {

Buffer Reply::take_data(Decoder& decoder, size_t max_size) const {
    const size_t size = decoder.get<uint32_t>();
    // Some servers count the round-up that they wrote into the chunk.
    const bool agrees = !placed || placed->size() == size || placed->size() == xdr_round_up(size);
    if (size > max_size || !agrees) decoder.fail();
    if (!decoder.ok() || size == 0) return {};
    if (placed) return placed->slice(0, size);

    const Bytes data = decoder.fixed(size);
    if (!decoder.ok()) return {};
    if (!in_receive_buffer) return results.slice(data.data() - results.data(), size);
    Buffer copy = Buffer::on_heap(size);
    std::memcpy(copy.data(), data.data(), size);
    return copy;
}

base::Task<base::Result<std::shared_ptr<Connection>>> connect(const ConnectOptions& options, Pool& pool) {
    return options.protocol == Protocol::rdma ? rdma::connect(options, pool) : tcp::connect(options, pool);
}

}  // namespace xprt
