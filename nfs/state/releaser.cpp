#include "nfs/state/releaser.h"

#include <algorithm>
#include <span>

namespace nfs {

using namespace std::chrono_literals;

namespace {

constexpr base::Duration kGatherTime = 50ms;

}  // namespace

void Releaser::add(Item item) {
    if (session_.aborted()) return;
    waiting_.push_back(std::move(item));
    if (waiting_.size() >= batch_size()) {
        flush();
    } else if (!timer_.pending()) {
        timer_.start(kGatherTime, [this] { flush(); });
    }
}

void Releaser::flush() {
    std::vector<Item> items = std::exchange(waiting_, {});
    while (!items.empty()) {
        // An export may admit only the opener to the file handle.
        const uint32_t uid = items.front().caller.identity.uid();
        const auto others = std::stable_partition(items.begin(), items.end(), [uid](const Item& item) {
            return item.caller.identity.uid() == uid;
        });
        std::vector<Item> batch(std::make_move_iterator(items.begin()), std::make_move_iterator(others));
        items.erase(items.begin(), others);
        batches_.spawn(send(std::move(batch)));
    }
}

base::Task<> Releaser::drain() {
    flush();
    co_await batches_.join();
}

base::Task<> Releaser::send(std::vector<Item> batch) {
    std::span<Item> left(batch);
    while (!left.empty() && !session_.aborted()) {
        Compound compound("CLOSE");
        std::vector<Asked<NoResult>> asked;
        for (const Item& item : left) {
            if (item.epoch != session_.epoch()) break;
            asked.push_back(item.op == Op::free_stateid ? compound.free_stateid(item.id)
                            : item.op == Op::close      ? compound.putfh(item.file).close(item.id)
                                                        : compound.putfh(item.file).delegreturn(item.id));
        }
        if (asked.empty()) {
            left = left.subspan(1);
            continue;
        }
        const Answer response = co_await session_.call(compound, left.front().caller);
        const auto is_done = [&response](Asked<NoResult> each) { return response && response->done(each); };
        const size_t done = std::count_if(asked.begin(), asked.end(), is_done);
        for (Item& item : left.first(asked.size())) item.unanswered |= !response;
        left = left.subspan(done);
        if (done == asked.size()) continue;

        // The first item left is the one that failed.
        const Status status = response ? response->status : Status::ok;
        if (status == Status::delay || status == Status::grace) {
            co_await base::sleep(100ms);
        } else if (status == Status::rep_too_big_to_cache && done > 0) {
            continue;  // the rest may fit a reply of their own
        } else if (left.front().op != Op::free_stateid &&
                   (status == Status::admin_revoked || status == Status::deleg_revoked ||
                    status == Status::expired)) {
            on_released_(left.front());
            left.front().op = Op::free_stateid;
        } else {
            left = left.subspan(1);
        }
    }
    for (const Item& item : batch) on_released_(item);
}

}  // namespace nfs
