#pragma once

#include <map>

#include "base/loop.h"
#include "nfs/proto/attributes.h"

namespace nfs {

// Maps name@domain to ids and back through libnfsidmap, which may block and so runs on a thread of its own.
class IdMap {
public:
    enum class Kind { user, group };

    // Fills in the ids of owners and ACL entries that came as names. An unknown owner is nobody.
    base::Task<> resolve(Attributes& attributes);
    // The id as an owner string: a number unless `by_name`, or if it has no name.
    base::Task<std::string> name_of(uint32_t id, Kind kind, bool by_name);

private:
    base::Task<std::optional<uint32_t>> id_of(const std::string& name, Kind kind);
    base::Task<> run(const std::function<void()>& work);

    std::map<std::pair<Kind, std::string>, std::optional<uint32_t>> ids_;
    base::Time ids_since_;
    std::optional<base::Workers> worker_;  // most servers send only numbers
};

}  // namespace nfs
