#include "xprt/rdma/sends.h"

#include <algorithm>

#include "xprt/rdma/reps.h"

namespace xprt::rdma {

base::Result<> Sends::start() {
    auto padding = device_.allocate(sizeof(uint32_t), Access::local);
    if (!padding) return base::fail(padding);
    padding_ = std::move(*padding);
    while (free_.size() <= kSignalInterval) {
        if (auto grown = grow(); !grown) return grown;
    }
    return {};
}

base::Result<> Sends::grow() {
    auto memory = device_.allocate(limits_.inline_send, Access::local);
    if (!memory) return base::fail(memory);
    free_.push_back(std::make_unique<Context>(Context{std::move(*memory)}));
    free_.back()->pieces.reserve(limits_.max_sge);
    return {};
}

base::Result<> Sends::reserve(size_t headroom) {
    if (busy_.size() + headroom >= depth_) return base::fail(EAGAIN);
    return free_.empty() ? grow() : base::Result<>();
}

Sends::Context& Sends::chain(ibv_wr_opcode opcode, bool signalled) {
    Context& context = *free_.back();
    if (unposted_++ > 0) busy_.back()->request.next = &context.request;
    busy_.push_back(std::move(free_.back()));
    free_.pop_back();
    context.pieces.clear();
    context.request = {.wr_id = ++next_id_, .sg_list = context.pieces.data(), .opcode = opcode};
    if (signalled || ++unsignalled_ == kSignalInterval) {
        context.request.send_flags = IBV_SEND_SIGNALED;
        unsignalled_ = 0;
        ++awaited_;
    }
    return context;
}

void Sends::send(std::initializer_list<Bytes> before, Bytes after, Bytes payload, Keys keys) {
    // Only a completion lets go of the payload's registration.
    Context& context = chain(IBV_WR_SEND, !payload.empty());
    const auto gather = [&](Bytes bytes, const Keys& with) {
        if (!bytes.empty()) context.pieces.push_back(to_sge(bytes, with));
    };
    uint8_t* const start = context.memory.regbuf->bytes().data();
    uint8_t* middle = start;
    for (const Bytes part : before) middle = std::copy(part.begin(), part.end(), middle);
    uint8_t* const end = std::copy(after.begin(), after.end(), middle);
    if (payload.empty()) {
        gather({start, end}, context.memory.keys);
    } else {
        gather({start, middle}, context.memory.keys);
        gather(payload, keys);
        gather(padding_.regbuf->bytes().first(xdr_round_up(payload.size()) - payload.size()), padding_.keys);
        gather({middle, end}, context.memory.keys);
        context.payload = std::move(keys);
    }
    context.request.num_sge = static_cast<int>(context.pieces.size());
}

void Sends::probe() {
    chain(IBV_WR_RDMA_WRITE, true);
}

base::Result<> Sends::flush() {
    if (unposted_ == 0) return {};
    ibv_send_wr* refused = nullptr;
    errno = ibv_post_send(&qp_, &busy_[busy_.size() - std::exchange(unposted_, 0)]->request, &refused);
    if (errno != 0) return system_failure("post a Send");
    return {};
}

base::Result<> Sends::reap() {
    for (ibv_wc completion; awaited_ > 0; --awaited_) {
        const int found = ibv_poll_cq(qp_.send_cq, 1, &completion);
        if (found < 0) return base::fail(EIO, "the RDMA device failed");
        if (found == 0) break;
        if (completion.status != IBV_WC_SUCCESS) return completion_failure(completion);
        while (!busy_.empty() && busy_.front()->request.wr_id <= completion.wr_id) {
            busy_.front()->payload.reset();
            free_.push_back(std::move(busy_.front()));
            busy_.pop_front();
        }
    }
    return {};
}

}  // namespace xprt::rdma
