// Opening, reading, writing and closing files.

#include <linux/falloc.h>
#include <unistd.h>

#include "fuse/kernel/request.h"

namespace fuse {

namespace {

constexpr size_t kLargeReply = 256 << 10;

void adopt(const Request& request, const nfs::NodeRef& node, nfs::FileRef file, fuse_file_info& info) {
    Server& server = request.server;
    // Past the page cache, writers to one file run in parallel, and the pieces of a large request go in
    // order. That suits O_DIRECT updates in place and O_DIRECT appends. Other appends must go through it: a
    // reader may hold the last page, with its tail of zeros, while the size grows.
    const nfs::OpenMode mode = mode_of(info.flags);
    const bool appends = mode.write && (info.flags & O_APPEND) != 0;
    const bool in_place =
        server.maps_direct_io && mode.read && mode.write && server.volume.describe(*node).stat.size > 0;
    auto opened = std::make_unique<Opened>();
    opened->node = node;
    opened->file = std::move(file);
    opened->opener = request.uid;
    opened->pages.reads = mode.read;
    opened->pages.writes = mode.write;
    opened->direct_io = mode.direct && (appends || in_place);
    server.adopt(std::move(opened), info);
}

base::Task<> open_file(fuse_req_t raw, fuse_ino_t id, fuse_file_info* given) {
    fuse_file_info info = *given;
    Request request(raw, id);
    const Walker walker = request.walker();
    const nfs::OpenMode mode = mode_of(info.flags);
    base::Result<nfs::FileRef> file = co_await request.server.walks.open(request.node, walker, mode);
    if (!file) co_return request.fail(file.error());
    if (request.abandoned()) co_return;

    if (!mode.write && !mode.direct) request.server.caches.offer_contents(*request.node, **file);
    if (mode.read) co_await request.server.caches.teach_size(*request.node, **file, request.caller);
    if (request.abandoned()) co_return;
    adopt(request, request.node, std::move(*file), info);
    if (libfuse::reply_open(request.take(), info) != 0) co_await request.server.release(info.fh);
}

base::Task<> create(fuse_req_t raw, fuse_ino_t parent, std::string text, mode_t mode, fuse_file_info* given) {
    fuse_file_info info = *given;
    const nfs::Creation creation{{mode, fuse_req_ctx(raw)->umask},
                                 mode_of(info.flags),
                                 (info.flags & O_EXCL) != 0,
                                 (info.flags & O_TRUNC) != 0};
    Request request(raw, parent);
    const nfs::Caller& caller = request.identify();
    request.changes(request.node, text);
    const bool reached = co_await request.may_reach(request.node);
    if (!reached) co_return;
    base::Result<nfs::Entry> entry = co_await request.volume.create(request.node, text, caller, creation);
    if (!entry) co_return request.fail(entry.error());
    // Something else has the name. The kernel walks the path again, and knows what to do with it.
    if (!entry->file) co_return request.fail(ESTALE);
    if (creation.mode.read) co_await request.server.caches.teach_size(*entry->node, *entry->file, caller);
    const fuse_entry_param lent = co_await request.lend(*request.node, text, *entry);
    if (request.abandoned()) co_return;

    adopt(request, entry->node, std::move(entry->file), info);
    if (fuse_reply_create(request.take(), &lent, &info) != 0) {
        co_await request.server.release(info.fh);
        request.server.caches.forget(lent.ino, 1);
    }
}

base::Task<> reply_on_copier(Server& server, fuse_req_t request, std::vector<xprt::Buffer> data,
                             std::vector<iovec> pieces) {
    const std::function<void()> work = [&] {
        fuse_reply_iov(request, pieces.data(), static_cast<int>(pieces.size()));
    };
    co_await server.copiers->run(work);
    data.clear();
}

base::Task<> read_file(fuse_req_t raw, fuse_ino_t id, size_t size, off_t offset, fuse_file_info* info) {
    const bool direct = (info->flags & O_DIRECT) != 0;
    const bool into_pages = info->lock_owner == 0;  // only a read that passes them by names its process
    Request request(raw, id, info);
    Server& server = request.server;
    server.caches.note_use(*request.node, request.open->pages, into_pages);
    nfs::OpenFile& file = *request.open->file;
    auto reading = into_pages
                       ? server.caches.read_pages(*request.node, file, request.caller, offset, size, direct)
                       : request.volume.read(file, request.caller, offset, size, direct);
    auto data = co_await reading;
    if (!data) co_return request.fail(data.error());
    if (request.abandoned()) co_return;

    std::vector<iovec> pieces;
    size_t length = 0;
    for (const xprt::Buffer& piece : *data) {
        pieces.push_back({piece.data(), piece.size()});
        length += piece.size();
    }
    if (length >= kLargeReply && server.copiers) {
        server.handlers.spawn(reply_on_copier(server, request.take(), std::move(*data), std::move(pieces)));
    } else {
        fuse_reply_iov(request.take(), pieces.data(), static_cast<int>(pieces.size()));
    }
}

base::Task<> write_file(fuse_req_t raw, fuse_ino_t id, const char* bytes, size_t size, off_t offset,
                        fuse_file_info* info) {
    const bool mapped = info->writepage != 0;
    const int flags = mapped ? 0 : info->flags;
    const nfs::WriteMode mode{(flags & O_APPEND) != 0, (flags & (O_DSYNC | O_DIRECT)) != 0,
                              (flags & O_DIRECT) != 0};
    Request request(raw, id, info);
    Server& server = request.server;
    if (request.open->direct_io && !mapped)
        request.caller.through = nullptr;  // the page cache misses this write
    request.on_interrupt = [&request] { request.volume.pool().cancel(&request); };
    xprt::Buffer kept = server.channel->keep(bytes, size);
    xprt::Buffer data = co_await server.channel->in_pool(std::move(kept), &request);
    if (data.size() != size) co_return request.fail(EIO);

    nfs::OpenFile& file = *request.open->file;
    base::Result<uint64_t> written;
    if (mapped || request.open->direct_io || (mode.direct && !mode.append)) {
        written = co_await request.volume.write(file, request.caller, offset, std::move(data), mode);
    } else {
        written = co_await server.caches.write_pages(*request.node, file, request.caller, request.thread,
                                                     offset, std::move(data), mode);
    }
    if (!written) co_return request.fail(written.error());
    if (request.abandoned()) co_return;
    server.caches.note_extended(*request.node, offset + size);
    fuse_reply_write(request.take(), size);
}

base::Task<> flush(fuse_req_t raw, fuse_ino_t id, fuse_file_info* info) {
    const nfs::LockOwner owner{info->lock_owner, false};
    Request request(raw, id, info);
    const base::Result<> outcome = co_await request.volume.flush(*request.open->file, request.caller, owner);
    request.reply(outcome);
}

base::Task<> sync_file(fuse_req_t raw, fuse_ino_t id, int /*data_only*/, fuse_file_info* info) {
    Request request(raw, id, info);
    const base::Result<> outcome = co_await request.volume.sync(*request.open->file, request.caller);
    request.reply(outcome);
}

// Nobody waits for a release, or hears how it went.
void release(fuse_req_t request, fuse_ino_t /*id*/, fuse_file_info* info) {
    Server& server = server_of(request);
    server.handlers.spawn(server.release(info->fh));
    fuse_reply_err(request, 0);
}

base::Task<> allocate(fuse_req_t raw, fuse_ino_t id, int mode, off_t offset, off_t length,
                      fuse_file_info* info) {
    Request request(raw, id, info);
    const bool punch = mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE);
    if (mode != 0 && !punch) co_return request.fail(EOPNOTSUPP);
    const base::Result<> outcome =
        co_await request.volume.allocate(*request.open->file, request.caller, offset, length, punch);
    if (outcome && !punch) request.server.caches.note_extended(*request.node, offset + length);
    request.reply(outcome);
}

base::Task<> seek(fuse_req_t raw, fuse_ino_t id, off_t offset, int whence, fuse_file_info* info) {
    Request request(raw, id, info);
    const base::Result<uint64_t> found =
        co_await request.volume.seek(*request.open->file, request.caller, offset, whence == SEEK_HOLE);
    if (!found) co_return request.fail(found.error());
    if (!request.abandoned()) fuse_reply_lseek(request.take(), static_cast<off_t>(*found));
}

base::Task<> copy(fuse_req_t raw, fuse_ino_t from_id, off_t from_offset, fuse_file_info* from_info,
                  fuse_ino_t to_id, off_t to_offset, fuse_file_info* to_info, size_t length, int /*flags*/) {
    Request request(raw, to_id, to_info);
    Request source(raw, from_id, from_info);  // only to keep the source open
    static_cast<void>(source.take());
    const base::Result<uint64_t> copied = co_await request.volume.copy(
        *source.open->file, from_offset, *request.open->file, to_offset, length, request.caller);
    if (!copied) co_return request.fail(copied.error());
    if (*copied > 0) request.server.caches.note_extended(*request.node, to_offset + *copied);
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
