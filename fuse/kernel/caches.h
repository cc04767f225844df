#pragma once

#include <deque>
#include <unordered_set>

#include "base/list.h"
#include "fuse/kernel/notifier.h"
#include "nfs/volume.h"

namespace fuse {

[[nodiscard]] mode_t type_bits(nfs::FileType type);

// Knows what the kernel holds of inodes, names, attributes and pages, and keeps that in step with the Volume.
// Whatever notes what the kernel is told must be followed by the reply, without a wait.
//
// The kernel ignores attributes that have crossed anything else about the inode: other attributes, a write or
// a notification. So what it has been told is never taken for what it has.
class Caches final : public nfs::Observer {
public:
    // An open file's or directory's use of the page cache.
    struct PageUse {
        bool reads = false, writes = false;
        bool cached = false;  // pages are read through it
        bool emptying =
            false;  // the kernel was told to drop them on opening it, and has yet to show that it has
    };
    struct KnownName {
        nfs::NodeRef directory;  // null if there is no such name
        std::string text;
    };

    // Unless `lend_names`, every step of every path comes to the daemon.
    Caches(nfs::Volume& volume, Notifier& notifier, bool lend_names);

    // Inodes and attributes.
    void lend_root(fuse_ino_t id);
    [[nodiscard]] const nfs::NodeRef& node(fuse_ino_t id) const { return inodes_.at(id).node; }
    [[nodiscard]] bool holds(const nfs::Node& node) const { return find(node) != nullptr; }
    void forget(fuse_ino_t id, uint64_t lookups);
    void forget_all();
    // Is told of each node that the kernel forgets.
    void on_forget(std::function<void(const nfs::Node&)> listener) { on_forget_ = std::move(listener); }
    // What the kernel may be told of a node. It must not learn of a larger size while it has the old last
    // page, whose tail is zeros.
    base::Task<nfs::Description> describe(const nfs::Node& node);
    [[nodiscard]] struct stat lend_attributes(const nfs::Node& node, const nfs::Description& description);
    // Makes sure that the kernel goes by no attributes older than the Volume's.
    void drop_old_attributes(const nfs::Node& node);
    // Whether the mode has changed so lately that the kernel may have ignored the news.
    [[nodiscard]] bool has_new_mode(const nfs::Node& node);
    // Makes it drop the attributes and the ACL that it has, and those that it is waiting for.
    void void_attributes(const nfs::Node& node);
    // The kernel may have missed the outcome of a request about the node.
    void distrust(const nfs::Node& node);

    // cached_names.cpp. The kernel may keep only one name for each inode without asking, so that an open,
    // which names an inode, can be checked against the name that led to it.
    [[nodiscard]] fuse_entry_param lend(const nfs::Node& directory, std::string_view text,
                                        const nfs::Entry& entry, const nfs::Description& description);
    [[nodiscard]] KnownName name_of(const nfs::Node& node) const;
    // Whether this name is the node's, or would become so by being lent.
    [[nodiscard]] bool may_name(const nfs::Node& node, const nfs::Node& directory,
                                std::string_view text) const;
    // The kernel is moving its entry, with the time that that has left.
    void note_renamed(const nfs::Node& node, const nfs::Node& directory, std::string_view text);
    void expire_name(const nfs::Node& directory, std::string_view text);
    // For a kernel that cannot expire a name. It can drop one, but that cuts off working directories and
    // detaches mounts, even if the name is still right. So no name is taken back: a directory's is lent for a
    // moment, which spares most steps of a path, and others are not lent at all.
    void let_names_lapse() { names_lapse_ = true; }
    // Returns when such a kernel no longer goes by the directory's names that are in doubt.
    base::Task<> names_lapsed(const nfs::Node& directory);
    void withdraw_name(const nfs::Node& node);
    // Between these, the kernel has to look the node up for each path that leads to it.
    void withhold_name(const nfs::Node& node);
    void stop_withholding(const nfs::Node& node);

    // cached_pages.cpp
    // Notes an open, and tells whether the kernel may keep the pages that it has.
    [[nodiscard]] bool note_open(const nfs::Node& node, PageUse& use);
    // A request has come through an open. If `through_pages`, it is on behalf of the page cache.
    void note_use(const nfs::Node& node, PageUse& use, bool through_pages = false);
    void note_release(const nfs::Node& node, const PageUse& use);
    // Before an open is noted: puts a small file that came with it into the page cache, which saves the READ.
    void offer_contents(const nfs::Node& node, nfs::OpenFile& file);
    // Makes sure that the kernel knows how far the file has grown. `file` is open for reading.
    base::Task<> teach_size(const nfs::Node& node, nfs::OpenFile& file, const nfs::Caller& caller);
    // Whether the kernel's size is wrong in a way that only a LOOKUP can mend, for an open like this.
    [[nodiscard]] bool needs_lookup(const nfs::Node& node, nfs::OpenMode mode) const;
    [[nodiscard]] bool has_current_pages(const nfs::Node& node) const;
    [[nodiscard]] bool is_dropping_pages(const nfs::Node& node) const;
    base::Task<> data_dropped(const nfs::Node& node) override;
    // Returns when what is dirty in shared mappings has been written.
    base::Task<> write_out_mappings(const nfs::Node& node);
    // The kernel moves its idea of the size by itself after a write beyond it.
    void note_extended(const nfs::Node& node, uint64_t size);
    // It has taken a size that may be smaller, from a truncation or from a LOOKUP that nothing of ours
    // crossed.
    void note_shortened(const nfs::Node& node, uint64_t size);

    // cached_writes.cpp: a READ that fills pages, and a write(2) that has been copied into them.
    nfs::Outcome<std::vector<xprt::Buffer>> read_pages(const nfs::Node& node, nfs::OpenFile& file,
                                                       const nfs::Caller& caller, uint64_t offset,
                                                       size_t size, bool direct);
    nfs::Outcome<uint64_t> write_pages(const nfs::Node& node, nfs::OpenFile& file, const nfs::Caller& caller,
                                       pid_t thread, uint64_t offset, xprt::Buffer data, nfs::WriteMode mode);
    // A stat(2) that is being answered. The kernel counts a write only some time after its answer, and until
    // then a mapping of the new bytes faults. So the size leaves out writes that come meanwhile.
    struct SizeQuery : base::AutoUnlink {
        uint64_t at_most = UINT64_MAX;
    };
    void begin(const nfs::Node& node, SizeQuery& query);
    // Whether the file is open, and the kernel may not know how far it has grown by the time that this thread
    // goes on. If so, teach_size() has work to do.
    [[nodiscard]] bool may_lag(const nfs::Node& node, pid_t thread);

private:
    struct Inode;
    // A READ that is being answered.
    struct Filling : base::AutoUnlink {
        ByteRange range;
        bool crossed = false;
    };
    // Of a file that is open for writing through the page cache. The kernel makes one write at a time.
    struct Writing {
        unsigned opens = 0;
        unsigned mappable = 0;  // those of them that also read, and so can make pages dirty
        ByteRange arrived;      // a write that the Volume has yet to take
        base::Condition taken;
        base::AutoList<Filling> fillings;
        base::AutoList<SizeQuery> queries;
        // The latest write, which the kernel has surely counted only when its thread has gone on.
        pid_t thread = 0;
        uint64_t size_before = 0;
        base::Time answered;
        // Since the previous write: whether pages may have been dropped, and what was read after that.
        bool dropped = false;
        ByteRange refilled;
    };
    // A name that the kernel has been given. It is listed in its directory until it is withdrawn.
    struct Dentry : base::AutoUnlink {
        [[nodiscard]] bool is(const Inode& in, std::string_view name) const;

        fuse_ino_t parent = 0;
        std::string text;
        base::Time until;
    };
    struct Inode {
        enum class Pages : uint8_t { none, current, outdated };  // outdated: the next open drops them

        nfs::NodeRef node;
        fuse_ino_t id = 0;
        uint64_t lookups = 0;
        Dentry name;  // it stays when its time is up, since a path walk may just have used it
        base::AutoList<Dentry> children;
        base::Time doubted;  // when some of those were last left to lapse

        uint64_t least_size = 0, greatest_size = 0;  // that the kernel may believe
        // Any attributes that it holds valid are no older than these.
        uint64_t change = 0, size = 0;
        base::Time attributes_until;
        base::Time mode_changed;
        uint32_t mode = 0;

        Notifier::Ticket dropping = 0;
        unsigned opens = 0;
        unsigned cached_opens = 0;
        std::shared_ptr<Writing> writing;  // null unless it is open for that
        Pages pages = Pages::none;
        uint64_t read_end = 0;  // of what it has read since all of its pages were last told to go
        bool is_directory = false;
    };

    [[nodiscard]] Inode* find(const nfs::Node& node) const;
    Inode& add(const nfs::NodeRef& node, fuse_ino_t id);
    void drop_attributes(Inode& inode);
    static void note_mode(Inode& inode, uint32_t mode);
    Notifier::Ticket drop_pages(Inode& inode, ByteRange range);
    static void count(Inode& inode, const PageUse& use, int sign);
    [[nodiscard]] static bool may_name(const Inode& inode, const Inode& parent, std::string_view text);
    [[nodiscard]] base::Duration time_to_lend(const Inode& parent, const nfs::Entry& entry,
                                              const nfs::Description& description) const;
    // Unless `in_use`, the kernel will ask before it uses the name, so there is nothing to withdraw.
    static void place(Dentry& dentry, Inode& parent, std::string_view text, base::Time until, bool in_use);
    void withdraw(Dentry& dentry);
    [[nodiscard]] bool is_kernels(nfs::Origin origin) const { return origin.own && origin.through == this; }

    void data_changed(const nfs::Node& node, uint64_t first, uint64_t end, nfs::Origin origin) override;
    void attributes_changed(const nfs::Node& node, nfs::Origin origin) override;
    void name_changed(const nfs::Node& directory, std::string_view text, const nfs::Node* before,
                      nfs::Origin origin) override;
    void names_changed(const nfs::Node& directory) override;
    void ownership_changed(const nfs::Node& witness) override;

    nfs::Volume& volume_;
    Notifier& notifier_;
    std::function<void(const nfs::Node&)> on_forget_;
    bool lend_names_;
    bool names_lapse_ = false;
    std::unordered_map<fuse_ino_t, Inode> inodes_;
    std::unordered_map<const nfs::Node*, Inode*> by_node_;
    fuse_ino_t last_id_ = FUSE_ROOT_ID;
    std::deque<Dentry> absent_;  // oldest first
    std::unordered_multiset<const nfs::Node*> withheld_;
};

[[nodiscard]] inline double seconds(base::Duration duration) {
    return std::chrono::duration<double>(duration).count();
}

}  // namespace fuse
