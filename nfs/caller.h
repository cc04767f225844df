#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "xprt/connection.h"

namespace nfs {

class Observer;

// Who the server is told is calling. It is cheap to copy, and only the wire looks inside.
class Identity {
public:
    Identity() = default;  // a place to assign one to
    explicit Identity(xprt::AuthSys auth) : auth_(std::make_shared<xprt::AuthSys>(std::move(auth))) {}

    [[nodiscard]] uint32_t uid() const { return auth_->uid; }
    [[nodiscard]] bool is_in(uint32_t group) const {
        return auth_->gid == group || std::ranges::count(auth_->groups, group) > 0;
    }
    bool operator==(const Identity& other) const {
        return auth_ == other.auth_ || (auth_ && other.auth_ && *auth_ == *other.auth_);
    }

    // AUTH_SYS carries 16 groups. For a user with more, those that matter have to come first.
    [[nodiscard]] bool has_too_many_groups() const {
        return auth_->groups.size() > xprt::AuthSys::kMaxGroups;
    }
    void prefer_groups(std::span<const uint32_t> wanted) {
        if (!has_too_many_groups()) return;
        auto reordered = std::make_shared<xprt::AuthSys>(*auth_);
        std::stable_partition(reordered->groups.begin(), reordered->groups.end(), [wanted](uint32_t group) {
            return std::find(wanted.begin(), wanted.end(), group) != wanted.end();
        });
        auth_ = std::move(reordered);
    }
    [[nodiscard]] const xprt::AuthSys& auth() const { return *auth_; }

private:
    std::shared_ptr<const xprt::AuthSys> auth_;
};

// On whose behalf an operation runs. It goes with the operation down to the wire.
struct Caller {
    Identity identity;
    uint64_t tag = 0;    // the front end's name for its request, for logs and reports
    uint32_t party = 0;  // its name for the program; a party's locks cover all its opens of a file
    const Observer* through = nullptr;  // whose cache takes this operation's effect by itself; only compared
};

}  // namespace nfs
