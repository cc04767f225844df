#pragma once

#include <span>
#include <unordered_set>
#include <vector>

#include "nfs/types.h"

namespace nfs {

// The entries that a reader of a directory has been given, in order. When the server withdraws its cookies,
// only the names say where the reader was.
class Trail {
public:
    static constexpr size_t kMaxEntries = size_t{1} << 21;  // of 16 bytes each

    // Builds the rest of a listing out of one from the start.
    class Rest {
    public:
        explicit Rest(const Trail& trail) {
            for (const Mark& mark : trail.marks_) {
                names_.insert(mark.name);
                cookies_.insert(mark.cookie);
            }
        }
        // Takes an entry that the reader has not had, under a cookie that it has not had either.
        void offer(const Listed& entry) {
            if (!names_.insert(hash(entry.name)).second) return;
            do {
                ++last_cookie_;
            } while (cookies_.contains(last_cookie_));
            entries.emplace_back(entry).cookie = last_cookie_;
        }

        std::vector<Listed> entries;

    private:
        std::unordered_set<uint64_t> names_, cookies_;
        uint64_t last_cookie_ = 2;
    };

    void extend(std::span<const Listed> entries) {
        if (marks_.size() + entries.size() > kMaxEntries) lose();
        if (!known_) return;
        for (const Listed& entry : entries) marks_.push_back({entry.cookie, hash(entry.name)});
    }
    // The reader goes on after a cookie, so it has yet to be given whatever followed that.
    void go_to(uint64_t cookie) {
        while (!marks_.empty() && marks_.back().cookie != cookie) marks_.pop_back();
        known_ = cookie == 0 || !marks_.empty();
    }
    // False if the reader has come by a cookie from elsewhere, or has come too far.
    [[nodiscard]] bool known() const { return known_; }

private:
    struct Mark {
        uint64_t cookie = 0;
        uint64_t name = 0;  // its hash
    };

    static uint64_t hash(std::string_view name) { return std::hash<std::string_view>{}(name); }
    void lose() {
        marks_ = std::vector<Mark>();
        known_ = false;
    }

    std::vector<Mark> marks_;
    bool known_ = true;
};

}  // namespace nfs
