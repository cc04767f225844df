#pragma once

#include "tests/sim/workload/process.h"

namespace sim {

// The model of one file's contents: every change that a caller has asked for, and when.
//
// One change precedes another if it was stable, or had returned on the same machine, before the other began.
// A reader must see the changes that were stable before its open began, and its own machine's that have
// returned. So it may find a change's bytes unless that change precedes one that it must see.
class History {
public:
    static constexpr base::Time kNever = base::Time::max();

    // One open of the file.
    struct Use {
        unsigned machine = 0;
        bool writes = false;
        base::Time opened = base::now();  // when the open began
        base::Time closed = kNever;
    };

    History(World& world, Inode& file);

    [[nodiscard]] Use& begin_use(const Process& process, bool writes);
    // These do the operation, and record or check it. They are false if it failed.
    base::Task<bool> write(Process& process, File& file, const Use& use, uint64_t first, size_t count,
                           nfs::WriteMode mode);
    base::Task<bool> truncate(Process& process, File& file, const Use& use, uint64_t size);
    Outcome<File> open_truncated(Process& process, std::string_view path, const Use& use);
    base::Task<bool> punch(Process& process, File& file, const Use& use, uint64_t first, size_t count);
    base::Task<bool> sync(Process& process, File& file, const Use& use);
    base::Task<> close(Process& process, File& file, Use& use);
    Outcome<Cells> read(Process& process, File& file, const Use& use, uint64_t first, size_t count);
    Outcome<uint64_t> size(Process& process, File& file, const Use& use);

    // What the server would hold after a crash has all that was ever said to be stable.
    void check_durability() const;
    // No write has overwritten another.
    void check_all_writes_remain() const;

private:
    struct Change {
        enum class Kind { write, truncation, hole };
        Kind kind = Kind::write;
        const Use* use = nullptr;
        uint64_t first = 0, end = 0;  // a truncation covers all from the new size on
        bool placed = true;           // an append is not, until it returns
        base::Time began = base::now(), returned = kNever, stable = kNever;

        [[nodiscard]] bool covers(uint64_t cell) const { return placed && first <= cell && cell < end; }
        [[nodiscard]] bool precedes(const Change& other) const;
    };
    struct View {
        std::string_view reader;
        const Use& use;
        base::Time began = base::now();

        [[nodiscard]] bool must_see(const Change& change) const;
    };

    void settle(const Use& use);
    [[nodiscard]] bool overlap(const Use& ours, const Use& theirs) const;
    [[nodiscard]] bool is_quiet(const View& view) const;
    [[nodiscard]] bool may_be_empty(const View& view, uint64_t cell) const;
    [[nodiscard]] bool may_reach(const View& view, uint64_t size) const;
    void check_cell(const View& view, uint64_t at, Cell cell, const Cells* exact) const;
    void check_cells(const View& view, uint64_t first, const Cells& cells, bool at_end) const;
    void check_size(const View& view, uint64_t size) const;

    World& world_;
    Inode& file_;
    std::deque<Use> uses_;
    std::deque<Change> changes_;  // Cell::write is an index into these
};

}  // namespace sim
