// Reading directories. An offset is the server's cookie; NFS reserves 1 and 2, which the dots take.

#include "fuse/kernel/server.h"

namespace fuse {

namespace {

base::Task<> open_directory(fuse_req_t raw, fuse_ino_t id, fuse_file_info* given) {
    fuse_file_info info = *given;
    Request request(raw, id);
    const nfs::Caller caller = request.caller();
    auto handle = co_await request.fs.listings.open(request.node, caller);
    if (!handle) co_return request.fail(handle.error());
    // Listing again hands the kernel the attributes that have just come, a page at a time.
    if (!(*handle)->unchanged) ++request.node->version;
    auto open = std::make_unique<OpenFile>();
    open->directory = std::move(*handle);
    info.cache_readdir = request.fs.config.acdirmax.count() > 0 ? 1 : 0;
    request.server.adopt(std::move(open), info);
    if (request.abandoned() || fuse_reply_open(request.take(), &info) != 0)
        co_await request.server.release(info.fh);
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
        // With no node id, the kernel takes only the name.
        nfs::Name* name = plus_ && !dot ? nfs::Names::find(*request_.node, text) : nullptr;
        if (name != nullptr && name->node && request_.fs.names.time_left(*name, now_).count() > 0 &&
            request_.fs.nodes.fresh(*name->node, now_)) {
            entry = request_.server.lend(*name, now_);
        }
        used_ += add_to(std::span(bytes_).subspan(used_), text, entry, cookie);
        return true;
    }

    void send() { fuse_reply_buf(request_.take(), bytes_.data(), used_); }

private:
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
    base::Time now_ = base::now();
    std::vector<char> bytes_;
    size_t used_ = 0;
};

template <bool plus>
base::Task<> read_directory(fuse_req_t raw, fuse_ino_t id, size_t size, off_t offset, fuse_file_info* info) {
    Request request(raw, id, info);
    const auto position = static_cast<uint64_t>(offset);
    const auto listed =
        co_await request.fs.listings.read(*request.open->directory, position <= 2 ? 0 : position);
    if (!listed) co_return request.fail(listed.error());
    if (request.abandoned()) co_return;

    Entries entries(request, size, plus);
    const nfs::Node& self = *request.node;
    const nfs::Node& parent = self.parent() != nullptr ? *self.parent() : self;
    bool room = true;
    if (position < 1) room = entries.add(".", request.fs.inode_number(self.stat), self.stat.type, 1, true);
    if (position < 2 && room)
        room = entries.add("..", request.fs.inode_number(parent.stat), self.stat.type, 2, true);
    for (const nfs::Page::Entry& entry : *listed) {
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
