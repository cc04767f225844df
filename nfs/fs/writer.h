#pragma once

#include "nfs/fs/node.h"

namespace nfs {

class FileSystem;

// Written bytes that are not yet known to be on the server's stable storage.
struct Extent {
    enum class Stage { filling, queued, unstable, done };

    uint64_t serial = 0;
    uint64_t offset = 0;
    size_t size = 0;
    xprt::Buffer buffer;  // `size` bytes, then room for more while it is filling
    size_t charge = 0;    // the pool memory that it keeps
    Stage stage = Stage::filling;
    Stability stability = Stability::unstable;
    bool awaited = false;  // its writer hears of a failure directly
    base::Result<> outcome;
    Verifier verifier{};
    base::Time created;
    std::shared_ptr<Open> open;
    std::shared_ptr<Lock> lock;
    Credentials credentials;

    [[nodiscard]] uint64_t end() const { return offset + size; }
    [[nodiscard]] bool written() const { return stage >= Stage::unstable; }
};

// Write-behind. A file's extents reach the server in parallel, except that overlapping ones keep their
// order, and each is kept until it and all before it are stable, so that they can be sent again.
class Writer {
public:
    struct Piece {
        uint64_t offset = 0;
        xprt::Buffer data;
    };
    struct Mode {
        bool stable = false;  // on return
        bool direct = false;
    };

    explicit Writer(FileSystem& fs) : fs_(fs) {}

    // Takes the data before it first waits. `data` is pool memory, and is kept if it is large or no other
    // can be had. It waits while too much is pending.
    base::Task<base::Result<>> write(Handle& handle, uint64_t offset, xprt::Buffer data, Mode mode);
    // Returns when earlier writes have reached the server, so that its attributes show them.
    base::Task<> drain(NodePtr node);
    // Returns when earlier writes are stable, or have failed.
    base::Task<> flush(NodePtr node);
    // Also reports a failure. fsync(2) does so once; close(2) does so unless fsync has.
    base::Task<base::Result<>> sync(Handle& handle, bool closing);
    base::Task<> flush_all();

    // What is pending within a range, in the order written.
    [[nodiscard]] static std::vector<Piece> pending(const Node& node, uint64_t offset, uint64_t end);
    // Starts everything on its way to stable storage.
    void hurry();
    [[nodiscard]] size_t dirty_bytes() const { return dirty_bytes_; }
    [[nodiscard]] uint64_t failures() const { return failures_; }

private:
    using ExtentPtr = std::shared_ptr<Extent>;

    [[nodiscard]] bool merge(Handle& handle, uint64_t offset, const xprt::Buffer& data);
    ExtentPtr append(Handle& handle, uint64_t offset, const xprt::Buffer& data, Mode mode);
    void recharge(Extent& extent, size_t charge);
    base::Task<> throttle(NodePtr node);
    void seal(Node& node);
    void push(Node& node);
    void watch(File& file);
    void on_timer();
    [[nodiscard]] size_t budget() const;

    // write_back.cpp
    base::Task<> send(NodePtr node, ExtentPtr extent);
    base::Task<base::Result<>> write_out(Node& node, Extent& extent);
    base::Task<> commit(NodePtr node);
    base::Task<> rewrite(NodePtr node, uint64_t first_serial);
    void set_stage(WriteQueue& queue, Extent& extent, Extent::Stage stage);
    void note_failure(Node& node, Extent& extent, const base::Error& error);
    void advance(Node& node);

    FileSystem& fs_;
    List<File, Dirty> idle_;  // files with extents that nothing is moving along yet
    size_t dirty_bytes_ = 0;
    uint64_t failures_ = 0;
    base::Condition freed_;
    base::Timer timer_;
};

}  // namespace nfs
