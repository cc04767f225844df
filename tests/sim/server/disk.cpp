#include "tests/sim/server/disk.h"

#include <algorithm>

#include "tests/sim/trace.h"

namespace sim {

Ino Inode::find(std::string_view name) const {
    const auto found = names.find(name);
    return found == names.end() ? 0 : found->second.target.get();
}

bool Inode::has_entries() const {
    return std::any_of(names.begin(), names.end(), [](auto& name) { return name.second.target.get() != 0; });
}

uint32_t Inode::rights(uint32_t user, uint32_t under_mode, bool in_staff) const {
    if (user == 0) return kMayRead | kMayWrite | kMaySearch;
    const bool member = gid == user || (gid == kStaff && in_staff);
    return (under_mode >> (user == uid ? 6 : member ? 3 : 0)) & 7;
}

Disk::Disk() {
    inodes_.push_back({.number = 1, .type = FileType::directory, .mode = Timeline(0777U), .links = 1});
    touch(root(), true);
}

bool Disk::allows(const Inode& inode, uint32_t uid, uint32_t wanted) {
    return (wanted & ~inode.rights(uid, inode.mode.get(), in_staff(uid).get())) == 0;
}

Inode& Disk::make(Inode& directory, std::string_view name, FileType type, uint32_t mode, Who who) {
    inodes_.push_back({inodes_.size() + 1, type, Timeline(mode), who.uid, who.uid});
    Inode& inode = inodes_.back();
    touch(inode, true);
    bind(directory, name, inode.number, who);
    return inode;
}

void Disk::bind(Inode& directory, std::string_view name, Ino target, Who who) {
    Inode::Name& entry = directory.names[std::string(name)];
    if (const Ino before = entry.target.get()) {
        --at(before).links;
        touch(at(before), false);
    } else {
        entry.cookie = ++counter_;
    }
    if (target != 0) {
        ++at(target).links;
        touch(at(target), false);
    }
    entry.target.set(target);
    touch(directory, true);
    journal_.push_back({base::now(), who, directory.number, std::string(name), target});
    note("        disk: #{}/{} -> #{}", directory.number, name, target);
}

void Disk::touch(Inode& inode, bool contents, bool stable) {
    if (stable) ++stable_changes_;
    const int64_t nanoseconds = base::now().time_since_epoch() / 1ns;
    inode.change = ++counter_;
    inode.ctime = {nanoseconds / 1'000'000'000, static_cast<uint32_t>(nanoseconds % 1'000'000'000)};
    if (!contents) return;
    inode.mtime = inode.ctime;
    if (inode.on_data) inode.on_data();
}

void Disk::resize(Inode& file, uint64_t size) {
    file.data.resize(size);
    file.stable.resize(size);
    note("        disk: #{} resized to {}", file.number, size);
    touch(file, true);
}

void Disk::write(Inode& file, uint64_t offset, std::string_view bytes, bool stable) {
    const auto put = [&](std::string& image) {
        image.resize(std::max(image.size(), offset + bytes.size()));
        image.replace(offset, bytes.size(), bytes);
    };
    put(file.data);
    if (stable) put(file.stable);
    note("        disk: #{} [{}, {}) written{}", file.number, offset, offset + bytes.size(),
         stable ? ", stable" : "");
    touch(file, true, stable);
}

void Disk::crash(Random& random) {
    for (Inode& inode : inodes_) {
        if (inode.type != FileType::regular || inode.data == inode.stable) continue;
        if (random.one_in(4)) {
            inode.stable = inode.data;
        } else {
            note("        disk: #{} loses its unstable writes", inode.number);
            inode.data = inode.stable;
            touch(inode, true);
        }
    }
}

}  // namespace sim
