// Opening, reading, writing and closing files.

#include <linux/falloc.h>
#include <linux/fuse.h>
#include <unistd.h>

#include "fuse/kernel/server.h"

namespace fuse {

namespace {

constexpr int kOpenedForExec = 0x20;                // the kernel's __FMODE_EXEC
constexpr uint32_t kParallelDirectWrites = 1 << 6;  // FOPEN_PARALLEL_DIRECT_WRITES, Linux 6.2
constexpr size_t kLargeReply = 256 << 10;

nfs::OpenMode mode_of(int flags) {
    nfs::OpenMode mode{0, (flags & kOpenedForExec) != 0, (flags & O_DIRECT) != 0};
    if ((flags & O_ACCMODE) != O_WRONLY) mode.share_access |= nfs::share::kRead;
    if ((flags & O_ACCMODE) != O_RDONLY) mode.share_access |= nfs::share::kWrite;
    return mode;
}

// Puts a small file that came with its OPEN into the page cache, which saves the READ. It locks pages, so
// it is safe only while no other open can have a request out.
void push_pages(Server& server, nfs::Node& node) {
    nfs::File& file = node.file();
    if (&file.handles.front() != &file.handles.back() || node.changing > 0 ||
        node.kernel.size != node.stat.size || node.stat.size > nfs::Opener::kSmallFile) {
        return;
    }
    const xprt::Buffer data = nfs::Reader::take_whole(file);
    if (data.empty()) return;
    fuse_bufvec pages{};
    pages.count = 1;
    pages.buf[0].size = data.size();
    pages.buf[0].mem = data.data();
    if (fuse_lowlevel_notify_store(server.session, node.kernel.id, 0, &pages, FUSE_BUF_NO_SPLICE) == 0) {
        node.kernel.pages_version = node.version;
    }
}

void adopt(Server& server, std::unique_ptr<nfs::Handle> handle, fuse_file_info& info) {
    // The page cache would put an append at the size that the kernel remembers. Writers to one file run in
    // parallel only past the page cache, but then a large request is not split in parallel, so that is for
    // O_DIRECT updates in place.
    const bool appends = handle->writable && (info.flags & O_APPEND) != 0;
    const bool in_place =
        (info.flags & (O_DIRECT | O_ACCMODE)) == (O_DIRECT | O_RDWR) && handle->node->stat.size > 0;
    auto open = std::make_unique<OpenFile>();
    open->file = std::move(handle);
    open->cached = !appends && !in_place;

    info.direct_io = open->cached ? 0 : 1;
    server.adopt(std::move(open), info);
}

base::Task<> open_file(fuse_req_t raw, fuse_ino_t id, fuse_file_info* given) {
    fuse_file_info info = *given;
    Request request(raw, id);
    const nfs::Caller caller = request.caller();
    const nfs::OpenMode mode = mode_of(info.flags);
    auto handle = co_await request.fs.opener.open(request.node, caller, mode);
    if (!handle) co_return request.fail(handle.error());
    if (request.abandoned()) co_return co_await request.fs.opener.release(std::move(*handle));

    if (!(*handle)->writable && !mode.direct) push_pages(request.server, *request.node);
    adopt(request.server, std::move(*handle), info);
    // By hand, because libfuse 3.14 cannot ask for parallel writes.
    fuse_open_out reply{info.fh, info.keep_cache != 0 ? FOPEN_KEEP_CACHE : 0U};
    if (info.direct_io != 0) reply.open_flags |= FOPEN_DIRECT_IO | kParallelDirectWrites;
    if (fuse_reply_buf(request.take(), reinterpret_cast<const char*>(&reply), sizeof reply) != 0) {
        co_await request.server.release(info.fh);
    }
}

base::Task<> create(fuse_req_t raw, fuse_ino_t parent, std::string text, mode_t mode, fuse_file_info* given) {
    fuse_file_info info = *given;
    Request request(raw, parent);
    const bool presumed = request.server.creators.take_presumption(request.thread);
    const nfs::Tree::Creation creation{{mode, fuse_req_ctx(raw)->umask},
                                       mode_of(info.flags),
                                       (info.flags & O_EXCL) != 0 || presumed,
                                       (info.flags & O_TRUNC) != 0};
    const nfs::Caller caller = request.caller();
    base::Result<nfs::Tree::Created> created =
        co_await request.fs.tree.create(*request.node, text, caller, creation);
    // The name may be taken after all. ESTALE has the kernel look it up, and go on as it would have.
    if (!created && presumed && created.error().status != 0) co_return request.fail(ESTALE);
    if (!created) co_return request.fail(created.error());
    request.server.creators.note_created(*request.node, caller);
    if (request.abandoned()) co_return co_await request.fs.opener.release(std::move(created->handle));

    nfs::Node& node = *created->handle->node;
    if (node.kernel.lookups > 0) ++node.version;  // it was there already, and may have been truncated
    const fuse_entry_param entry = request.server.lend(*created->name, base::now());
    adopt(request.server, std::move(created->handle), info);
    if (fuse_reply_create(request.take(), &entry, &info) != 0) {
        request.server.forget(entry.ino, 1);
        co_await request.server.release(info.fh);
    }
}

base::Task<> reply_on_copier(Server& server, fuse_req_t request, nfs::Reader::Data data,
                             std::vector<iovec> pieces) {
    const std::function<void()> work = [&] {
        fuse_reply_iov(request, pieces.data(), static_cast<int>(pieces.size()));
    };
    co_await server.copiers->run(work);
    data.clear();
}

base::Task<> read_file(fuse_req_t raw, fuse_ino_t id, size_t size, off_t offset, fuse_file_info* info) {
    const bool direct = (info->flags & O_DIRECT) != 0;
    Request request(raw, id, info);
    base::Result<nfs::Reader::Data> data =
        co_await request.fs.reader.read(*request.open->file, offset, size, direct);
    if (!data) co_return request.fail(data.error());
    if (request.abandoned()) co_return;

    std::vector<iovec> pieces;
    size_t length = 0;
    for (const xprt::Buffer& piece : *data) {
        pieces.push_back({piece.data(), piece.size()});
        length += piece.size();
    }
    uint64_t& kernel_size = request.node->kernel.size;
    if (length < size && request.open->cached && !direct)
        kernel_size = std::min<uint64_t>(kernel_size, offset + length);
    Server& server = request.server;
    if (length >= kLargeReply && server.copiers) {
        server.handlers.spawn(reply_on_copier(server, request.take(), std::move(*data), std::move(pieces)));
    } else {
        fuse_reply_iov(request.take(), pieces.data(), static_cast<int>(pieces.size()));
    }
}

base::Task<> write_file(fuse_req_t raw, fuse_ino_t id, const char* bytes, size_t size, off_t given_offset,
                        fuse_file_info* info) {
    const bool mapped = info->writepage != 0;
    const int flags = mapped ? 0 : info->flags;
    Request request(raw, id, info);
    xprt::Buffer data = request.server.channel->keep(bytes, size);
    nfs::FileSystem& fs = request.fs;
    nfs::Node& node = *request.node;
    nfs::Handle& handle = *request.open->file;

    uint64_t offset = given_offset;
    if ((flags & O_APPEND) != 0) {
        const bool appending = node.writes() != nullptr && node.writes()->unwritten > 0;
        if (!appending && !fs.nodes.fresh(node, request.arrived)) {
            const base::Result<> known = co_await fs.nodes.refresh(node, handle.opener.credentials);
            if (!known) co_return request.fail(known.error());
        }
        offset = nfs::FileSystem::size_of(node);
    }
    const nfs::Writer::Mode mode{(flags & (O_DSYNC | O_DIRECT)) != 0, (flags & O_DIRECT) != 0};
    const uint32_t mode_bits = node.stat.mode;
    const base::Result<> written = co_await fs.writer.write(handle, offset, std::move(data), mode);
    if (!written) co_return request.fail(written.error());

    node.kernel.note_write(given_offset + size);
    const bool moved = offset != static_cast<uint64_t>(given_offset);
    if (moved || (!request.open->cached && !mapped)) ++node.version;  // cached pages lack this write
    if (moved || (mode_bits & (S_ISUID | S_ISGID)) != 0) request.server.invalidator.drop_attributes(node);
    if (!request.open->cached && !mapped && node.kernel.caching_opens > 0) {
        const uint64_t from = std::min<uint64_t>(offset, given_offset);
        co_await request.server.invalidator.drop_pages(node.kernel.id, from, moved ? 0 : size);
    } else if (moved && request.open->cached) {
        request.server.invalidator.invalidate_data(node);  // this request holds its pages locked
    }
    if (!request.abandoned()) fuse_reply_write(request.take(), size);
}

base::Task<> flush(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    const nfs::LockOwner owner{info->lock_owner, false};
    Request request(raw, id, info);
    nfs::Handle& handle = *request.open->file;
    base::Result<> outcome;
    if (handle.writable) outcome = co_await request.fs.writer.sync(handle, true);
    // Closing any descriptor ends the process's POSIX locks on the file.
    const nfs::LockRange everything;
    const base::Result<> unlocked = co_await request.fs.locker.unlock(request.node, owner, everything);
    request.reply(outcome ? unlocked : outcome);
}

base::Task<> sync_file(fuse_req_t raw, fuse_ino_t id, int /*data_only*/, fuse_file_info* info) {
    Request request(raw, id, info);
    const base::Result<> outcome = co_await request.fs.writer.sync(*request.open->file, false);
    request.reply(outcome);
}

// Nobody waits for a release, or hears how it went.
void release(fuse_req_t request, fuse_ino_t /*id*/, fuse_file_info* info) {
    auto& server = *static_cast<Server*>(fuse_req_userdata(request));
    server.handlers.spawn(server.release(info->fh));
    fuse_reply_err(request, 0);
}

base::Task<> allocate(fuse_req_t raw, fuse_ino_t id, int mode, off_t offset, off_t length,
                      fuse_file_info* info) {
    Request request(raw, id, info);
    const bool punch = mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
    if (mode != 0 && !punch) co_return request.fail(EOPNOTSUPP);
    const base::Result<> outcome =
        co_await request.fs.metadata.allocate(*request.open->file, offset, length, punch);
    if (outcome && !punch) request.node->kernel.note_write(offset + length);
    request.reply(outcome);
}

base::Task<> seek(fuse_req_t raw, fuse_ino_t id, off_t offset, int whence, fuse_file_info* info) {
    Request request(raw, id, info);
    const base::Result<uint64_t> found =
        co_await request.fs.metadata.seek(*request.open->file, offset, whence == SEEK_HOLE);
    if (!found) co_return request.fail(found.error());
    if (!request.abandoned()) fuse_reply_lseek(request.take(), static_cast<off_t>(*found));
}

base::Task<> copy(fuse_req_t raw, fuse_ino_t from_id, off_t from_offset, fuse_file_info* from_info,
                  fuse_ino_t to_id, off_t to_offset, fuse_file_info* to_info, size_t length, int /*flags*/) {
    Request request(raw, to_id, to_info);
    Request source(raw, from_id, from_info);  // only to keep the source open
    static_cast<void>(source.take());
    const base::Result<uint64_t> copied = co_await request.fs.metadata.copy(
        *source.open->file, from_offset, *request.open->file, to_offset, length);
    if (!copied) co_return request.fail(copied.error());
    if (*copied > 0) request.node->kernel.note_write(to_offset + *copied);
    if (!request.abandoned()) fuse_reply_write(request.take(), *copied);
}

}  // namespace

void add_file_handlers(fuse_lowlevel_ops& operations) {
    operations.open = start<open_file>;
    operations.create = start<create>;
    operations.read = start<read_file>;
    operations.write = start<write_file>;
    operations.flush = start<flush>;
    operations.fsync = start<sync_file>;
    operations.release = release;
    operations.releasedir = release;
    operations.fallocate = start<allocate>;
    operations.lseek = start<seek>;
    operations.copy_file_range = start<copy>;
}

}  // namespace fuse
