#include "nfs/state/id_map.h"

#include <sys/types.h>

extern "C" {
#include <nfsidmap.h>
}

namespace nfs {

namespace {

constexpr size_t kMaxRemembered = 16384;
constexpr std::chrono::minutes kRememberFor{10};

}  // namespace

base::Task<> IdMap::run(const std::function<void()>& work) {
    if (!worker_) {
        worker_.emplace(1);
        const std::function<void()> initialise = [] { nfs4_init_name_mapping(nullptr); };
        co_await worker_->run(initialise);
    }
    co_await worker_->run(work);
}

base::Task<std::optional<uint32_t>> IdMap::id_of(const std::string& name, Kind kind) {
    const base::Time now = base::now();
    if (ids_.size() >= kMaxRemembered || now - ids_since_ > kRememberFor) {
        ids_.clear();
        ids_since_ = now;
    }
    std::pair key(kind, name);
    if (const auto found = ids_.find(key); found != ids_.end()) co_return found->second;
    std::optional<uint32_t> id;
    const std::function<void()> work = [&] {
        uint32_t mapped = 0;
        char* text = key.second.data();
        if ((kind == Kind::user ? nfs4_name_to_uid(text, &mapped) : nfs4_name_to_gid(text, &mapped)) == 0)
            id = mapped;
    };
    co_await run(work);
    ids_[key] = id;
    co_return id;
}

base::Task<> IdMap::resolve(Attributes& attributes) {
    if (!attributes.owner_name.empty()) {
        const std::optional<uint32_t> id = co_await id_of(attributes.owner_name, Kind::user);
        attributes.stat.uid = id.value_or(kNobody);
        if (attributes.stat.uid == kNobody)
            attributes.stat.unmapped_owner =
                static_cast<uint32_t>(std::hash<std::string>()(attributes.owner_name)) | 1;
    }
    if (!attributes.group_name.empty()) {
        const std::optional<uint32_t> id = co_await id_of(attributes.group_name, Kind::group);
        attributes.stat.gid = id.value_or(kNobody);
    }
    for (Ace& ace : attributes.acl) {
        const Kind kind = ace.who == Ace::Who::user ? Kind::user : Kind::group;
        if (!ace.name.empty()) ace.id = co_await id_of(ace.name, kind);
    }
}

base::Task<std::string> IdMap::name_of(uint32_t id, Kind kind, bool by_name) {
    std::string name = std::to_string(id);
    const std::function<void()> work = [&] {
        std::array<char, kMaxOpaque> text{};
        const auto map = kind == Kind::user ? nfs4_uid_to_name : nfs4_gid_to_name;
        if (map(id, nullptr, text.data(), text.size() - 1) == 0) name = text.data();
    };
    if (by_name) co_await run(work);
    co_return name;
}

}  // namespace nfs
