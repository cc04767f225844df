#include "xprt/regbuf.h"

#include <fmt/core.h>
#include <numaif.h>
#include <sys/mman.h>

#include <algorithm>
#include <climits>

namespace xprt {

void Domain::deregister_all() {
    while (!regbufs_.empty()) (*regbufs_.begin())->deregister(*this);
}

base::Result<std::unique_ptr<Regbuf>> Regbuf::allocate(size_t size, int node, Access access) {
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return base::fail(ENOMEM, fmt::format("out of memory for a buffer of {} bytes", size));
    }
    std::unique_ptr<Regbuf> regbuf(new Regbuf({static_cast<uint8_t*>(memory), size}, access));
    regbuf->place(node);
    return regbuf;
}

template <class Predicate>
bool Regbuf::deregister_if(Predicate predicate) {
    const size_t ended = std::erase_if(entries_, [&](const Entry& entry) {
        if (!predicate(entry)) return false;
        entry.domain->regbufs_.erase(this);
        return true;
    });
    return ended > 0;
}

Regbuf::~Regbuf() {
    deregister_if([](const Entry&) { return true; });
    munmap(bytes_.data(), bytes_.size());
}

// The node is a preference: memory elsewhere is slower, but works.
void Regbuf::place(int node) {
    node_ = wanted_node_ = node;
    if (node < 0) return;
    constexpr size_t kBits = sizeof(unsigned long) * CHAR_BIT;
    std::vector<unsigned long> mask(node / kBits + 1);
    mask.back() = 1UL << (node % kBits);
    mbind(bytes_.data(), bytes_.size(), MPOL_PREFERRED, mask.data(), mask.size() * kBits + 1, MPOL_MF_MOVE);
}

base::Result<Keys> Regbuf::keys(Domain& domain) {
    if (wanted_node_ != node_ && !busy()) {
        shed();
        place(wanted_node_);
    }
    for (const Entry& entry : entries_) {
        if (entry.domain == &domain) return entry.keys;
    }
    auto registration = domain.enroll(bytes_, access_);
    if (!registration) return base::fail(registration);
    domain.regbufs_.insert(this);
    entries_.push_back({&domain, std::make_shared<KeyPair>(registration->keys), registration->handle});
    return entries_.back().keys;
}

void Regbuf::deregister(Domain& domain) {
    deregister_if([&](const Entry& entry) { return entry.domain == &domain; });
}

bool Regbuf::shed() {
    return deregister_if([](const Entry& entry) { return entry.keys.use_count() == 1; });
}

bool Regbuf::busy() const {
    return std::any_of(entries_.begin(), entries_.end(),
                       [](const Entry& entry) { return entry.keys.use_count() > 1; });
}

}  // namespace xprt
