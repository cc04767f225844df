// Sending extents to the server, committing them, and sending them again if it has lost them.

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "nfs/io/write_queue.h"
#include "nfs/io/writer.h"

namespace nfs {

namespace {

constexpr size_t kCommitEvery = 16 << 20;

// Whether an earlier extent that has to reach the server first has yet to.
bool must_wait(const WriteQueue& queue, const Extent& extent) {
    if (queue.rewriting) return true;
    if (queue.unwritten == 1) return false;
    for (size_t index = extent.serial - queue.extents.front()->serial; index-- > 0;) {
        const Extent& earlier = *queue.extents[index];
        const bool overlaps = earlier.offset < extent.end() && extent.offset < earlier.end();
        if (!earlier.written() && (overlaps || extent.appended)) return true;
    }
    return false;
}

// The epoch of the oldest write that a restart of the server would lose, if any is before this extent.
std::optional<uint64_t> epoch_at_risk(const WriteQueue& queue, const Extent& extent) {
    for (const ExtentPtr& earlier : queue.extents) {
        if (earlier.get() == &extent) break;
        if (earlier->stage == Extent::Stage::unstable) return earlier->epoch;
    }
    return std::nullopt;
}

void set_stage(WriteQueue& queue, Extent& extent, Extent::Stage stage) {
    const auto count = [&](size_t sign) {
        if (!extent.written()) {
            queue.unwritten += sign;
            queue.unwritten_bytes += sign * extent.size;
        }
        if (extent.stage == Extent::Stage::unstable) queue.unstable_bytes += sign * extent.size;
    };
    count(SIZE_MAX);  // minus one
    extent.stage = stage;
    count(1);
}

}  // namespace

base::Task<> Writer::send(QueuePtr queue, ExtentPtr extent) {
    while (true) {
        while (!extent->written() && must_wait(*queue, *extent)) co_await queue->progress.wait();
        if (extent->written()) co_return;  // it has failed with an earlier one
        ++queue->on_wire;
        const base::Result<> outcome = co_await write_out(*queue, *extent);
        --queue->on_wire;
        if (!outcome && outcome.error().code == kOtherEpoch) {
            // A COMMIT shows whether the server has lost what came before, and has that sent again first.
            queue->progress.notify_all();
            while (queue->committing) co_await queue->progress.wait();
            if (epoch_at_risk(*queue, *extent)) co_await commit(queue);
            continue;
        }
        if (!outcome) {
            note_failure(*queue, *extent, outcome.error());
        } else if (extent->outcome) {
            const bool stable = extent->stability != Stability::unstable;
            set_stage(*queue, *extent, stable ? Extent::Stage::done : Extent::Stage::unstable);
        }
        co_return advance(*queue);
    }
}

// Leaves in the extent the stability that the server gave it.
Outcome<> Writer::write_out(WriteQueue& queue, Extent& extent) {
    Node& node = *queue.node;
    const xprt::Buffer data = extent.buffer.slice(0, extent.size);
    std::optional<uint64_t> at_risk = extent.appended ? epoch_at_risk(queue, extent) : std::nullopt;
    // A stable WRITE makes only its own bytes stable, so a crash would leave a hole before it.
    Stability wanted = at_risk ? Stability::unstable : extent.stability;
    for (size_t done = 0; done < data.size();) {
        // The first WRITE of a burst checks for another client's change, and would take one that overtook it
        // for such a change. Those that wait for it belong to its burst.
        const bool follows = queue.checking && !extent.awaited;
        while (follows && queue.checking) co_await queue.progress.wait();
        const bool checks = !follows && !node.being_changed();
        OwnChange change(use_.nodes, node, extent.writer,
                         OwnChange::Writing{.greatest_size = extent.end(), .is_write = true});
        Compound compound("WRITE");
        compound.putfh(node.handle());
        if (at_risk) compound.only_in_epoch(*at_risk);
        const auto before = checks ? compound.getattr({Attr::change}) : Asked<Attributes>();
        const auto asked =
            compound.write(extent.state, extent.offset + done, wanted, data.slice(done, data.size() - done));
        const auto after = compound.getattr(kVolatileAttrs);
        if (checks) queue.checking = true;
        const Answer response = co_await use_.calls.call(node, compound, extent.writer);
        if (checks) queue.checking = false;
        if (!response) co_return base::fail(response);
        if (checks) change.began_at(response[before]->stat.change);
        change.confirm(response[after], response->sent);

        const WriteResult& written = *response[asked];
        if (written.count == 0) co_return base::fail(EIO, "the server's WRITE made no progress");
        if (written.stability == Stability::unstable && wanted != Stability::unstable) {
            co_return base::fail(EIO, "the server answered a stable WRITE as unstable");
        }
        use_.monitor.counters.server_bytes_written += written.count;
        if (done == 0) {
            extent.stability = written.stability == Stability::file_sync ? Stability::file_sync : wanted;
            extent.verifier = written.verifier;
            extent.epoch = response->epoch;
            if (extent.appended && !at_risk && extent.stability == Stability::unstable)
                at_risk = extent.epoch;
        }
        done += written.count;
        wanted = extent.stability;  // the first verifier is enough, since none ever comes back
    }
    co_return base::Result<>{};
}

// Appends that were to follow the extent fail with it, since they would leave a hole.
void Writer::note_failure(WriteQueue& queue, Extent& extent, const base::Error& error) {
    bool unheard = false;
    for (const ExtentPtr& each : queue.extents) {
        const bool follows = each->serial > extent.serial && each->appended && !each->written();
        if (each.get() != &extent && !follows) continue;
        set_stage(queue, *each, Extent::Stage::done);
        each->outcome = tl::unexpected(error);
        unheard |= !each->awaited;
    }
    if (unheard) {
        ++failures_;
        ++queue.failures;
        queue.failure = error;
        const Name* name = queue.node->name();
        base::log::warning("a delayed write to {} failed: {}",
                           name != nullptr ? base::printable(name->text()) : "a file", base::describe(error));
    }
    use_.nodes.invalidate(*queue.node);  // caches show bytes that the file does not have
}

// Frees what is stable, and commits when that is due.
void Writer::advance(WriteQueue& queue) {
    auto& extents = queue.extents;
    while (!extents.empty() && extents.front()->stage == Extent::Stage::done && !queue.rewriting) {
        recharge(*extents.front(), 0);
        extents.front()->buffer = {};
        extents.pop_front();
    }
    queue.progress.notify_all();
    freed_.notify_one();
    if (queue.committing || queue.unstable_bytes == 0) return;

    bool due = queue.unstable_bytes >= std::min(kCommitEvery, budget() / 4);
    if (!due && extents.front()->serial <= queue.commit_wanted) {
        const auto wanted_end =
            extents.begin() + static_cast<ptrdiff_t>(queue.commit_wanted - extents.front()->serial + 1);
        due = std::all_of(extents.begin(), wanted_end, std::mem_fn(&Extent::written));
    }
    if (due) use_.chores.spawn(commit(queue.shared_from_this()));
}

base::Task<> Writer::commit(QueuePtr queue) {
    queue->committing = true;
    std::vector<ExtentPtr> covered;
    std::copy_if(queue->extents.begin(), queue->extents.end(), std::back_inserter(covered),
                 [](const ExtentPtr& extent) { return extent->stage == Extent::Stage::unstable; });
    Compound compound("COMMIT");
    const auto verifier = compound.putfh(queue->node->handle()).commit();
    const Answer response = co_await use_.calls.call(*queue->node, compound, covered.back()->writer);

    uint64_t first_lost = 0;
    for (const ExtentPtr& extent : covered) {
        // Where COMMIT is refused, as after a chmod, a WRITE under the open still tells the truth.
        if (response && extent->verifier == *response[verifier]) {
            set_stage(*queue, *extent, Extent::Stage::done);
        } else if (!response && response.error().code != EACCES) {
            note_failure(*queue, *extent, response.error());
        } else if (first_lost == 0) {
            first_lost = extent->serial;
        }
    }
    if (first_lost != 0) co_await rewrite(*queue, first_lost);
    queue->committing = false;
    advance(*queue);
}

// Later extents go again too, stable or not, since they may overlap the lost ones.
base::Task<> Writer::rewrite(WriteQueue& queue, uint64_t first_serial) {
    queue.rewriting = true;
    while (queue.on_wire > 0) co_await queue.progress.wait();
    for (const ExtentPtr& extent : queue.extents) {
        if (extent->serial < first_serial || !extent->written() || !extent->outcome) continue;
        set_stage(queue, *extent, Extent::Stage::queued);
        extent->stability = Stability::file_sync;
        use_.monitor.counters.bytes_resent += extent->size;
        use_.chores.spawn(send(queue.shared_from_this(), extent));
    }
    queue.rewriting = false;
}

}  // namespace nfs
