// Reading directories. An offset is the server's cookie; NFS reserves 1 and 2, which the dots take.

#include "fuse/kernel/request.h"

namespace fuse {

namespace {

base::Task<> open_directory(fuse_req_t raw, fuse_ino_t id, fuse_file_info* given) {
    fuse_file_info info = *given;
    Request request(raw, id);
    const Walker walker = request.walker();
    base::Result<nfs::DirectoryRef> directory =
        co_await request.server.walks.open_directory(request.node, walker);
    if (!directory) co_return request.fail(directory.error());
    co_await request.server.caches.names_lapsed(*request.node);
    if (request.abandoned()) co_return;
    auto opened = std::make_unique<Opened>();
    opened->node = request.node;
    opened->directory = std::move(*directory);
    info.cache_readdir = request.volume.config().acdirmax.count() > 0 ? 1 : 0;
    request.server.adopt(std::move(opened), info);
    if (fuse_reply_open(request.take(), &info) != 0) co_await request.server.release(info.fh);
}

// A reply to READDIR or READDIRPLUS.
class Entries {
public:
    Entries(Request& request, size_t size, bool plus) : request_(request), plus_(plus), bytes_(size) {}

    // False if there is no room.
    bool add(const std::string& text, uint64_t inode_number, nfs::FileType type, uint64_t cookie, bool dot) {
        const auto add_to = plus_ ? add_plus : add_plain;
        fuse_entry_param entry{};
        if (add_to({}, text, entry, 0) > bytes_.size() - used_) return false;
        entry.attr.st_ino = inode_number;
        entry.attr.st_mode = type_bits(type);
        if (plus_ && !dot) lend(text, entry);
        used_ += add_to(std::span(bytes_).subspan(used_), text, entry, cookie);
        return true;
    }

    void send() { fuse_reply_buf(request_.take(), bytes_.data(), used_); }

private:
    // Without this the entry has no node id, and the kernel takes only the name.
    void lend(const std::string& text, fuse_entry_param& lent) {
        Caches& caches = request_.server.caches;
        const nfs::Entry entry = request_.volume.peek(*request_.node, text);
        if (!entry.node || entry.valid_for.count() == 0 || caches.is_dropping_pages(*entry.node)) return;
        if (request_.server.read_only.must_check(*entry.node)) return;
        if (!request_.server.admissions.is_plain(*entry.node, request_.uid)) return;
        const nfs::Description description = request_.volume.describe(*entry.node);
        if (description.valid_for.count() > 0) lent = caches.lend(*request_.node, text, entry, description);
    }

    static size_t add_plus(std::span<char> room, const std::string& text, const fuse_entry_param& entry,
                           uint64_t cookie) {
        return fuse_add_direntry_plus(nullptr, room.data(), room.size(), text.c_str(), &entry,
                                      static_cast<off_t>(cookie));
    }
    static size_t add_plain(std::span<char> room, const std::string& text, const fuse_entry_param& entry,
                            uint64_t cookie) {
        return fuse_add_direntry(nullptr, room.data(), room.size(), text.c_str(), &entry.attr,
                                 static_cast<off_t>(cookie));
    }

    Request& request_;
    bool plus_;
    std::vector<char> bytes_;
    size_t used_ = 0;
};

template <bool plus>
base::Task<> read_directory(fuse_req_t raw, fuse_ino_t id, size_t size, off_t offset, fuse_file_info* info) {
    Request request(raw, id, info);
    const auto position = static_cast<uint64_t>(offset);
    const auto listed =
        co_await request.volume.read_directory(*request.open->directory, position <= 2 ? 0 : position);
    if (!listed) co_return request.fail(listed.error());
    if (request.abandoned()) co_return;

    Entries entries(request, size, plus);
    const auto add_dot = [&](const char* text, const nfs::Node* node, uint64_t cookie) {
        const uint64_t number =
            request.volume.describe(*(node != nullptr ? node : request.node.get())).inode_number;
        return entries.add(text, number, nfs::FileType::directory, cookie, true);
    };
    bool room = true;
    if (position < 1) room = add_dot(".", request.node.get(), 1);
    if (position < 2 && room) room = add_dot("..", request.volume.parent(*request.node), 2);
    for (const nfs::Listed& entry : *listed) {
        if (!room) break;
        room = entries.add(entry.name, entry.inode_number, entry.type, entry.cookie, false);
    }
    entries.send();
}

}  // namespace

void add_directory_handlers(fuse_lowlevel_ops& operations) {
    operations.opendir = start<open_directory>;
    operations.readdir = start<read_directory<false>>;
    operations.readdirplus = start<read_directory<true>>;
}

}  // namespace fuse
