#include "xprt/rdma/reps.h"

#include <fmt/core.h>

namespace xprt::rdma {

tl::unexpected<base::Error> completion_failure(const ibv_wc& completion) {
    switch (completion.status) {
        case IBV_WC_WR_FLUSH_ERR: return base::fail(ECONNRESET, "the RDMA connection broke");
        case IBV_WC_RETRY_EXC_ERR: return base::fail(ETIMEDOUT, "the server stopped answering");
        default:
            return base::fail(ECONNRESET, fmt::format("the RDMA connection broke: {}",
                                                      ibv_wc_status_str(completion.status)));
    }
}

struct Reps::Loan {
    Loan(Reps& from, Rep& lent) : owner(from.weak_from_this()), rep(&lent), memory(lent.memory.regbuf) {}
    ~Loan() {
        const auto reps = owner.lock();
        if (!reps) return;
        if (reps->spare_.size() < reps->max_spare_) {
            reps->spare_.push_back(rep);
        } else {
            reps->all_.erase(uint64_t{rep->request.wr_id});
        }
    }

    std::weak_ptr<Reps> owner;
    Rep* rep;
    std::shared_ptr<Regbuf> memory;
};

Reps::~Reps() {
    for (auto& [id, rep] : all_) rep.memory.regbuf->deregister(device_);
}

base::Result<> Reps::grow() {
    auto memory = device_.allocate(size_, Access::local);
    if (!memory) return base::fail(memory);
    Rep& rep = all_[++next_id_];
    rep.memory = std::move(*memory);
    rep.sge = to_sge(rep.memory.regbuf->bytes(), rep.memory.keys);
    rep.request = {.wr_id = next_id_, .sg_list = &rep.sge, .num_sge = 1};
    spare_.push_back(&rep);
    return {};
}

base::Result<> Reps::post(size_t count) {
    for (; posted_ < count; ++posted_) {
        if (spare_.empty()) {
            if (auto grown = grow(); !grown) return grown;
        }
        ibv_recv_wr* refused = nullptr;
        errno = ibv_post_recv(&qp_, &spare_.back()->request, &refused);
        if (errno != 0) return system_failure("post a Receive");
        spare_.pop_back();
    }
    return {};
}

base::Result<Buffer> Reps::completed(const ibv_wc& completion) {
    --posted_;
    if (completion.status != IBV_WC_SUCCESS) {
        all_.erase(completion.wr_id);
        return completion_failure(completion);
    }
    Rep& rep = all_.at(completion.wr_id);
    // An RDMA Write with immediate data also consumes a Receive, but puts nothing in it.
    const size_t size = completion.opcode == IBV_WC_RECV ? completion.byte_len : 0;
    return Buffer(std::make_shared<Loan>(*this, rep), rep.memory.regbuf->bytes().first(size), nullptr);
}

}  // namespace xprt::rdma
