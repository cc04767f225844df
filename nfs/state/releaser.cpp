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
        const uint32_t uid = items.front().credentials->uid;
        const auto others = std::stable_partition(
            items.begin(), items.end(), [uid](const Item& item) { return item.credentials->uid == uid; });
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
        std::vector<size_t> ends;  // for each item, the number of operations up to and including its own
        for (const Item& item : left) {
            if (item.epoch == session_.epoch()) {
                if (item.op != Op::free_stateid) compound.putfh(item.file);
                if (item.op == Op::close) compound.close(item.id);
                if (item.op == Op::delegreturn) compound.delegreturn(item.id);
                if (item.op == Op::free_stateid) compound.free_stateid(item.id);
            }
            ends.push_back(compound.operations().size());
        }
        if (ends.back() == 1) break;
        const Answer response = co_await session_.call(compound, *left.front().credentials);
        const size_t completed = response ? response->completed : 0;
        left = left.subspan(std::upper_bound(ends.begin(), ends.end(), completed) - ends.begin());
        if (left.empty()) break;

        // The first item left is the one that failed.
        const Status status = response ? response->status : Status::ok;
        if (status == Status::delay || status == Status::grace) {
            co_await base::sleep(100ms);
        } else if (left.front().op != Op::free_stateid &&
                   (status == Status::admin_revoked || status == Status::deleg_revoked ||
                    status == Status::expired)) {
            if (left.front().op == Op::delegreturn) on_returned_(left.front().id);
            left.front().op = Op::free_stateid;
        } else {
            left = left.subspan(1);
        }
    }
    for (const Item& item : batch) {
        if (item.op == Op::delegreturn) on_returned_(item.id);
    }
}

}  // namespace nfs
