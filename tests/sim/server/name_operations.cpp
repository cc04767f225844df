// File handles and directories.

#include "tests/sim/server/execution.h"

namespace sim {

namespace {

constexpr uint32_t kMayChangeNames = kMayWrite | kMaySearch;

using Listing = std::map<uint64_t, std::pair<std::string_view, Ino>>;  // by cookie

// In generation 0 an entry keeps its cookie. Each other one has an order of its own, and counts from 3.
Listing listing_of(const Inode& directory, uint64_t generation) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    Listing entries, renumbered;
    for (const auto& [text, name] : directory.names) {
        const uint64_t place = generation == 0 ? name.cookie : (name.cookie ^ generation) * kGoldenRatio;
        if (name.target.get() != 0) entries[place] = {text, name.target.get()};
    }
    if (generation == 0) return entries;
    for (const auto& [place, entry] : entries) renumbered.emplace(renumbered.size() + 3, entry);
    return renumbered;
}

}  // namespace

Status Execution::putrootfh() {
    set_current(disk_.root());
    return Status::ok;
}

Status Execution::putfh() {
    xprt::Decoder handle(as_bytes(in_.opaque()));
    const auto number = handle.get<Ino>();
    if (number == 0 || number > disk_.all().size()) return Status::badhandle;
    if (server_.is_stale(disk_.at(number))) return Status::stale;
    set_current(disk_.at(number));
    return Status::ok;
}

Status Execution::getfh() {
    if (current_ == nullptr) return error::kNoFileHandle;
    out_(handle_of(current_->number));
    return Status::ok;
}

Status Execution::savefh() {
    saved_ = current_;
    return saved_ != nullptr ? Status::ok : error::kNoFileHandle;
}

Status Execution::restorefh() {
    if (saved_ == nullptr) return error::kNoFileHandle;
    set_current(*saved_);
    return Status::ok;
}

Status Execution::lookup() {
    const Ino found = current_->find(in_.opaque());
    if (!may(*current_, kMaySearch)) return Status::access;
    if (found == 0) return Status::noent;
    set_current(disk_.at(found));
    return Status::ok;
}

Status Execution::readdir() {
    constexpr size_t kLargestEntry = 400;
    const auto cookie = in_.get<uint64_t>();
    const auto verifier = in_.get<uint64_t>();
    in_.fixed(4);  // dircount
    const size_t limit = out_.size() + in_.get<uint32_t>();
    const Bitmap wanted = take_bitmap();
    if (!may(*current_, kMayRead)) return Status::access;
    const uint64_t generation = traits_.old_cookies != Status::ok ? current_->change : 0;
    if (cookie != 0 && verifier != generation) return traits_.old_cookies;

    Listing left = listing_of(*current_, generation);
    left.erase(left.begin(), left.upper_bound(cookie));
    for (const auto& [unused, entry] : left) {
        if (traits_.fails_whole_listing && refuses_acl(disk_.at(entry.second), wanted)) return Status::access;
    }
    const bool searchable = may(*current_, kMaySearch);
    out_(generation);
    while (!left.empty() && out_.size() + kLargestEntry <= limit) {
        const auto entry = left.extract(left.begin());
        out_(true, entry.key(), entry.mapped().first);
        if (searchable && !refuses_acl(disk_.at(entry.mapped().second), wanted)) {
            put_attributes(disk_.at(entry.mapped().second), wanted);
        } else {
            out_(1U, 1U << 11, 4U, Status::access);  // rdattr_error alone
        }
        if (server_.random.one_in(traits_.short_io_odds)) break;
    }
    out_(false, left.empty());
    return Status::ok;
}

Status Execution::readlink() {
    if (current_->type != FileType::symlink) return Status::inval;
    out_(current_->data);
    return Status::ok;
}

Status Execution::create() {
    const auto type = in_.get<FileType>();
    const std::string_view target = type == FileType::symlink ? in_.opaque() : "";
    if (type == FileType::block || type == FileType::character) in_.fixed(8);
    const std::string_view name = in_.opaque();
    const Settable attributes = take_settable();
    if (!may(*current_, kMayChangeNames)) return Status::access;
    if (current_->find(name) != 0) return Status::exist;

    const uint64_t before = current_->change;
    Inode& made = disk_.make(*current_, name, type, attributes.mode.value_or(0), who_);
    made.data = target;
    put_change_info(*current_, before);
    out_(0U);
    set_current(made);
    return Status::ok;
}

Status Execution::link() {
    const std::string_view name = in_.opaque();
    if (saved_ == nullptr) return error::kNoFileHandle;
    if (has_vanished(*saved_)) return Status::stale;
    if (saved_->is_directory()) return Status::isdir;
    if (!may(*current_, kMayChangeNames)) return Status::access;
    if (current_->find(name) != 0) return Status::exist;
    if (saved_->links == 0) return Status::noent;
    if (const Status status = prepare_change(saved_->number); status != Status::ok) return status;

    const uint64_t before = current_->change;
    disk_.bind(*current_, name, saved_->number, who_);
    put_change_info(*current_, before);
    return Status::ok;
}

Status Execution::remove() {
    const std::string_view name = in_.opaque();
    if (!may(*current_, kMayChangeNames)) return Status::access;
    const Ino victim = current_->find(name);
    if (victim == 0) return Status::noent;
    if (disk_.at(victim).has_entries()) return error::kNotEmpty;
    if (const Status status = prepare_change(victim); status != Status::ok) return status;
    if (const Status status = server_.check_closed(*current_, victim); status != Status::ok) return status;

    const uint64_t before = current_->change;
    disk_.bind(*current_, name, 0, who_);
    server_.note_unlinked(victim);
    put_change_info(*current_, before);
    return Status::ok;
}

Status Execution::rename() {
    const std::string_view old_name = in_.opaque();
    const std::string_view new_name = in_.opaque();
    if (saved_ == nullptr) return error::kNoFileHandle;
    if (has_vanished(*saved_)) return Status::stale;
    if (!may(*saved_, kMayChangeNames) || !may(*current_, kMayChangeNames)) return Status::access;
    const Ino moved = saved_->find(old_name);
    const Ino victim = current_->find(new_name);
    if (moved == 0) return Status::noent;

    const uint64_t source_before = saved_->change;
    const uint64_t target_before = current_->change;
    if (moved != victim) {
        if (victim != 0) {
            const bool is_directory = disk_.at(victim).is_directory();
            if (is_directory != disk_.at(moved).is_directory())
                return is_directory ? Status::isdir : Status::notdir;
            if (disk_.at(victim).has_entries()) return error::kNotEmpty;
        }
        for (const Status status :
             {prepare_change(moved), prepare_change(victim), server_.check_closed(*saved_, moved),
              server_.check_closed(*current_, victim)}) {
            if (status != Status::ok) return status;
        }
        disk_.bind(*current_, new_name, moved, who_);
        disk_.bind(*saved_, old_name, 0, who_);
        server_.note_unlinked(victim);
    }
    put_change_info(*saved_, source_before);
    put_change_info(*current_, target_before);
    return Status::ok;
}

}  // namespace sim
