// Sending extents to the server, committing them, and sending them again if it has lost them.

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "nfs/fs/file_system.h"

namespace nfs {

namespace {

constexpr size_t kCommitEvery = 16 << 20;

// Whether an earlier extent that overlaps this one has yet to reach the server.
bool must_wait(const WriteQueue& queue, const Extent& extent) {
    if (queue.rewriting) return true;
    if (queue.unwritten == 1) return false;
    for (size_t index = extent.serial - queue.extents.front()->serial; index-- > 0;) {
        const Extent& earlier = *queue.extents[index];
        if (!earlier.written() && earlier.offset < extent.end() && extent.offset < earlier.end()) return true;
    }
    return false;
}

}  // namespace

void Writer::set_stage(WriteQueue& queue, Extent& extent, Extent::Stage stage) {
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

base::Task<> Writer::send(NodePtr node, ExtentPtr extent) {
    WriteQueue& queue = *node->writes();
    while (must_wait(queue, *extent)) co_await queue.progress.wait();
    ++queue.on_wire;
    const base::Result<> outcome = co_await write_out(*node, *extent);
    --queue.on_wire;
    if (!outcome) {
        note_failure(*node, *extent, outcome.error());
    } else {
        set_stage(queue, *extent,
                  extent->stability == Stability::unstable ? Extent::Stage::unstable : Extent::Stage::done);
    }
    advance(*node);
}

// Leaves in the extent the stability that the server gave it.
base::Task<base::Result<>> Writer::write_out(Node& node, Extent& extent) {
    WriteQueue& queue = *node.writes();
    Stability wanted = extent.stability;
    for (size_t done = 0; done < extent.size;) {
        // The first WRITE of a burst checks for another client's change, and would take one that overtook it
        // for such a change. Those that wait for it belong to its burst.
        const bool follows = queue.checking && !extent.awaited;
        while (follows && queue.checking) co_await queue.progress.wait();
        OwnChange change(fs_.nodes, node);
        const bool checks = !follows && !change.overlaps();
        if (follows) change.began_at(node.stat.change);
        if (checks) queue.checking = true;
        Compound compound("WRITE");
        compound.putfh(node.handle).require(extent.lock);
        if (checks) compound.getattr({Attr::change});
        compound.write(extent.open, extent.offset + done, wanted,
                       extent.buffer.slice(done, extent.size - done));
        compound.getattr(kVolatileAttrs);
        const Answer response = co_await fs_.call(node, compound, extent.credentials);
        if (checks) queue.checking = false;
        if (!response) co_return base::fail(response);
        if (checks) change.began_at(response->attributes.front().stat.change);
        if (response->status == Status::ok) {
            fs_.nodes.apply(node, response->attributes.back(), response->sent);
        } else {
            Nodes::expire(node);
        }
        if (response->count == 0) co_return base::fail(EIO, "the server's WRITE made no progress");
        if (response->stability == Stability::unstable && wanted != Stability::unstable) {
            co_return base::fail(EIO, "the server answered a stable WRITE as unstable");
        }
        fs_.stats.counters.server_bytes_written += response->count;
        if (done == 0) {
            extent.stability = response->stability == Stability::file_sync ? Stability::file_sync : wanted;
            extent.verifier = response->verifier;
        }
        done += response->count;
        wanted = Stability::file_sync;  // so that one verifier is enough for the extent
    }
    co_return base::Result<>{};
}

void Writer::note_failure(Node& node, Extent& extent, const base::Error& error) {
    WriteQueue& queue = *node.writes();
    set_stage(queue, extent, Extent::Stage::done);
    extent.outcome = tl::unexpected(error);
    if (!extent.awaited) {
        ++failures_;
        ++queue.failures;
        queue.failure = error;
        base::log::warning("a delayed write to {} failed: {}",
                           node.name != nullptr ? base::printable(node.name->text) : "a file",
                           base::describe(error));
    }
    queue.end = 0;
    for (const ExtentPtr& other : queue.extents) {
        if (other->outcome) queue.end = std::max(queue.end, other->end());
    }
    fs_.nodes.invalidate(node);  // the kernel's pages show bytes that the file does not have
}

// Frees what is stable, and commits when that is due.
void Writer::advance(Node& node) {
    WriteQueue& queue = *node.writes();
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
    if (due) fs_.tasks.spawn(commit(node.shared_from_this()));
}

base::Task<> Writer::commit(NodePtr node) {
    WriteQueue& queue = *node->writes();
    queue.committing = true;
    std::vector<ExtentPtr> covered;
    std::copy_if(queue.extents.begin(), queue.extents.end(), std::back_inserter(covered),
                 [](const ExtentPtr& extent) { return extent->stage == Extent::Stage::unstable; });
    Compound compound("COMMIT");
    compound.putfh(node->handle).commit();
    const Answer response = co_await fs_.call(*node, compound, covered.back()->credentials);

    uint64_t first_lost = 0;
    for (const ExtentPtr& extent : covered) {
        // Where COMMIT is refused, as after a chmod, a WRITE under the open still tells the truth.
        if (response && extent->verifier == response->commit_verifier) {
            set_stage(queue, *extent, Extent::Stage::done);
        } else if (!response && response.error().code != EACCES) {
            note_failure(*node, *extent, response.error());
        } else if (first_lost == 0) {
            first_lost = extent->serial;
        }
    }
    if (first_lost != 0) co_await rewrite(node, first_lost);
    queue.committing = false;
    advance(*node);
}

// Later extents go again too, stable or not, since they may overlap the lost ones.
base::Task<> Writer::rewrite(NodePtr node, uint64_t first_serial) {
    WriteQueue& queue = *node->writes();
    queue.rewriting = true;
    while (queue.on_wire > 0) co_await queue.progress.wait();
    for (const ExtentPtr& extent : queue.extents) {
        if (extent->serial < first_serial || !extent->written() || !extent->outcome) continue;
        set_stage(queue, *extent, Extent::Stage::queued);
        extent->stability = Stability::file_sync;
        fs_.stats.counters.bytes_resent += extent->size;
        fs_.tasks.spawn(send(node, extent));
    }
    queue.rewriting = false;
}

}  // namespace nfs
