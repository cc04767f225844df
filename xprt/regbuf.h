#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <unordered_set>
#include <vector>

#include "base/result.h"

namespace xprt {

class Regbuf;

enum class Access { local, remote };

struct KeyPair {
    uint32_t lkey = 0;
    uint32_t rkey = 0;
};
// Holding these keeps a registration from being shed. It does not keep it from ending with its domain.
using Keys = std::shared_ptr<const KeyPair>;

// Something that memory is registered with: a device's protection domain.
class Domain {
public:
    struct Registration {
        KeyPair keys;
        std::shared_ptr<void> handle;  // deregisters when dropped
    };

    virtual ~Domain() = default;
    [[nodiscard]] virtual base::Result<Registration> enroll(std::span<uint8_t> bytes, Access access) = 0;
    [[nodiscard]] virtual int numa_node() const = 0;

protected:
    // A subclass calls this before it lets its hardware go.
    void deregister_all();

private:
    friend class Regbuf;
    std::unordered_set<Regbuf*> regbufs_;
};

// A mapping of its own, placed on a NUMA node and registered with each domain that has needed it. The
// memory outlives its registrations, so its contents carry over from one device to the next.
class Regbuf {
public:
    // Zero-filled. `node` is -1 for no preference.
    [[nodiscard]] static base::Result<std::unique_ptr<Regbuf>> allocate(size_t size, int node, Access access);
    Regbuf(const Regbuf&) = delete;
    Regbuf& operator=(const Regbuf&) = delete;
    ~Regbuf();

    [[nodiscard]] std::span<uint8_t> bytes() const { return bytes_; }

    // Registers the memory, unless it is registered there already.
    [[nodiscard]] base::Result<Keys> keys(Domain& domain);
    void deregister(Domain& domain);
    // Ends the registrations whose keys nobody holds. False if there were none.
    bool shed();
    // True while someone holds keys.
    [[nodiscard]] bool busy() const;

    // Registered pages cannot migrate, so they move at the next keys() that finds the regbuf idle.
    void move_to(int node) { wanted_node_ = node; }

private:
    struct Entry {
        Domain* domain;
        Keys keys;
        std::shared_ptr<void> handle;
    };

    Regbuf(std::span<uint8_t> bytes, Access access) : bytes_(bytes), access_(access) {}
    void place(int node);
    template <class Predicate>
    bool deregister_if(Predicate predicate);

    std::span<uint8_t> bytes_;
    Access access_;
    int node_ = -1;
    int wanted_node_ = -1;
    std::vector<Entry> entries_;
};

// The failure to report when memory cannot be pinned.
[[nodiscard]] tl::unexpected<base::Error> memlock_failure();

}  // namespace xprt
