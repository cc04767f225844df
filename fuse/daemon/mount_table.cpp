#include "fuse/daemon/mount_table.h"

#include <libmount.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>

#include "base/text.h"
#include "fuse/options/failure.h"
#include "fuse/options/values.h"

namespace fuse {

namespace {

namespace fs = std::filesystem;

using Table = std::unique_ptr<libmnt_table, decltype(&mnt_unref_table)>;

std::vector<libmnt_fs*> rows(const Table& table) {
    const std::unique_ptr<libmnt_iter, decltype(&mnt_free_iter)> cursor(mnt_new_iter(MNT_ITER_FORWARD),
                                                                        mnt_free_iter);
    std::vector<libmnt_fs*> all;
    for (libmnt_fs* row = nullptr; mnt_table_next_fs(table.get(), cursor.get(), &row) == 0;)
        all.push_back(row);
    return all;
}

std::string text(const char* field) {
    return field ? field : "";
}

bool is_ours(libmnt_fs* row) {
    return mnt_fs_match_fstype(row, "rdma-fuse,fuse.rdma-fuse") == 1;
}

Table mount_table() {
    Table table(mnt_new_table_from_file("/proc/self/mountinfo"), mnt_unref_table);
    if (!table) throw Failure(Exit::system, "cannot read /proc/self/mountinfo: {}", error_text(errno));
    return table;
}

// A mount's flags start with rw even if its file system is read-only.
std::string flags_of(libmnt_fs* row) {
    const std::string flags = text(mnt_fs_get_vfs_options(row));
    return text(mnt_fs_get_fs_options(row)).starts_with("ro,") ? "ro" + flags.substr(2) : flags;
}

// By mount point. A later row covers an earlier one.
std::map<std::string, MountEntry> our_mounts() {
    const Table table = mount_table();
    std::map<std::string, MountEntry> mounts;
    for (libmnt_fs* row : rows(table)) {
        const std::string mountpoint = text(mnt_fs_get_target(row));
        char* owner = nullptr;
        size_t size = 0;
        if (is_ours(row) && mnt_fs_get_option(row, "user_id", &owner, &size) == 0) {
            mounts[mountpoint] = {
                text(mnt_fs_get_source(row)), mountpoint,
                text(mnt_fs_get_root(row)),   flags_of(row),
                mnt_fs_get_devno(row),        static_cast<uid_t>(parse_number({owner, size}, 0, UINT32_MAX))};
        } else {
            mounts.erase(mountpoint);
        }
    }
    return mounts;
}

// Adds a row, or removes the one for a mount point. libmount replaces a row's own root by "/", and 2.41
// leaks it.
void update_utab(libmnt_fs* row, const char* root, const char* mountpoint) {
    const std::unique_ptr<libmnt_update, decltype(&mnt_free_update)> update(mnt_new_update(),
                                                                            mnt_free_update);
    if (mnt_update_set_fs(update.get(), 0, mountpoint, row) != 0) return;
    if (row != nullptr) mnt_fs_set_root(mnt_update_get_fs(update.get()), root);
    mnt_update_table(update.get(), nullptr);
}

}  // namespace

std::string resolve_path(const std::string& path) {
    if (path.empty()) throw Failure(Exit::usage, "the mount point is an empty string");
    const auto mounts = our_mounts();
    const auto inside_a_mount = [&](fs::path directory) {
        while (!mounts.contains(directory) && directory.has_relative_path())
            directory = directory.parent_path();
        return mounts.contains(directory);
    };
    const fs::path absolute = fs::absolute(path);
    std::deque<fs::path> pending(absolute.begin(), absolute.end());
    fs::path resolved;
    for (int links_left = 40; !pending.empty();) {
        const fs::path name = pending.front();
        pending.pop_front();
        if (name.empty() || name == ".") continue;
        const fs::path next = name == ".." ? resolved.parent_path() : resolved / name;
        std::error_code not_a_link;
        const fs::path target = inside_a_mount(next) ? fs::path() : fs::read_symlink(next, not_a_link);
        if (target.empty() || links_left-- <= 0) {
            resolved = next;
        } else {
            pending.insert(pending.begin(), target.begin(), target.end());
        }
    }
    return resolved;
}

std::optional<MountEntry> find_mount(const std::string& mountpoint) {
    auto found = our_mounts().extract(mountpoint);
    return found ? std::optional(std::move(found.mapped())) : std::nullopt;
}

MountEntry require_mount(const std::string& path) {
    if (auto mount = find_mount(resolve_path(path))) return *mount;
    throw Failure(Exit::usage, "{} is not an rdma-fuse mount point; findmnt -t fuse.rdma-fuse lists them",
                  base::printable(path));
}

std::vector<std::string> exports_at(const std::string& mountpoint) {
    const Table table = mount_table();
    std::vector<std::string> sources;
    for (libmnt_fs* row : rows(table)) {
        if (text(mnt_fs_get_target(row)) == mountpoint &&
            (is_ours(row) || mnt_fs_match_fstype(row, "nfs,nfs4") == 1))
            sources.push_back(text(mnt_fs_get_source(row)));
    }
    return sources;
}

void add_to_utab(const MountEntry& mount) {
    remove_from_utab(mount.mountpoint);  // a dead mount's
    const std::unique_ptr<libmnt_fs, decltype(&mnt_unref_fs)> row(mnt_new_fs(), mnt_unref_fs);
    mnt_fs_set_source(row.get(), mount.source.c_str());
    mnt_fs_set_target(row.get(), mount.mountpoint.c_str());
    mnt_fs_set_options(row.get(), "_netdev");
    update_utab(row.get(), mount.root.c_str(), nullptr);
}

void remove_from_utab(const std::string& mountpoint) {
    update_utab(nullptr, nullptr, mountpoint.c_str());
}

Fstab read_fstab(const std::string& source) {
    Fstab fstab;
    const Table table(mnt_new_table(), mnt_unref_table);
    mnt_table_set_userdata(table.get(), &fstab);
    mnt_table_set_parser_errcb(table.get(), [](libmnt_table* self, const char*, int line) {
        static_cast<Fstab*>(mnt_table_get_userdata(self))->bad_lines.push_back(line);
        return 1;
    });
    mnt_table_parse_fstab(table.get(), nullptr);  // a machine without one has no lines to check
    for (libmnt_fs* row : rows(table)) {
        if (!is_ours(row)) continue;
        fstab.entries.push_back({text(mnt_fs_get_source(row)), text(mnt_fs_get_target(row)),
                                 text(mnt_fs_get_options(row)),
                                 mnt_fs_get_option(row, "_netdev", nullptr, nullptr) == 0,
                                 mnt_fs_streq_srcpath(row, source.c_str()) == 1});
    }
    return fstab;
}

}  // namespace fuse
