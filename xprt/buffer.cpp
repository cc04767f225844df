#include "xprt/buffer.h"

#include <algorithm>
#include <bit>
#include <boost/intrusive/list.hpp>
#include <deque>
#include <list>

#include "xprt/regbuf.h"

namespace xprt {

namespace {

constexpr size_t kSmallest = 4096;
constexpr base::Duration kPressureInterval = std::chrono::milliseconds(100);
// Mapping and registering a regbuf costs more than filling it, so one is kept through short pauses.
constexpr base::Duration kKeepIdle = std::chrono::seconds(5);
// Deregistering blocks the loop, so regbufs go a few at a time.
constexpr size_t kFreedAtOnce = 8;
constexpr base::Duration kFreeingInterval = std::chrono::milliseconds(20);

// A regbuf and its carving. It is on its size class's list while it is partly used.
struct Slab : boost::intrusive::list_base_hook<> {
    std::unique_ptr<Regbuf> regbuf;
    size_t size_class = 0;
    size_t carved = 0;  // bytes from here on have not been handed out since the class was set
    size_t used = 0;    // buffers
    std::vector<uint8_t*> returned;
    base::Time idle_since;
};

struct Waiter {
    size_t size = 0;
    const void* owner = nullptr;
    Buffer buffer;
    bool done = false;
    base::Condition changed;
};

}  // namespace

Buffer Buffer::on_heap(size_t size) {
    auto memory = std::make_shared<uint8_t[]>(size);  // NOLINT(modernize-avoid-c-arrays)
    const std::span<uint8_t> bytes(memory.get(), size);
    return {std::move(memory), bytes, nullptr};
}

struct Pool::Impl {
    struct Lease {
        Lease(Impl& from, Slab& in, uint8_t* at) : pool(from), slab(in), data(at) {}
        ~Lease() { pool.give_back(slab, data); }
        Impl& pool;
        Slab& slab;
        uint8_t* data;
    };

    explicit Impl(PoolLimits wanted)
        : largest(wanted.largest), max_slabs(std::max<size_t>(wanted.capacity / largest, 1)) {
        for (size_t size = kSmallest; size * 2 <= largest; size *= 2) sizes.push_back(size);
        sizes.push_back(largest);
        partial.resize(sizes.size());
    }

    [[nodiscard]] size_t class_of(size_t size) const {
        const size_t doublings = std::bit_width((std::max<size_t>(size, 1) - 1) / kSmallest);
        return std::min(doublings, sizes.size() - 1);
    }

    [[nodiscard]] bool is_full(const Slab& slab) const {
        return slab.returned.empty() && slab.carved + sizes[slab.size_class] > largest;
    }

    bool grow() {
        if (slabs.size() == max_slabs) return false;
        auto regbuf = Regbuf::allocate(largest, node, Access::remote);
        if (!regbuf) return false;
        slabs.push_back(std::make_unique<Slab>());
        slabs.back()->regbuf = std::move(*regbuf);
        idle.push_back(slabs.back().get());
        return true;
    }

    Slab* slab_for(size_t size_class) {
        if (partial[size_class].empty() && (!idle.empty() || grow())) {
            Slab& slab = *idle.back();
            idle.pop_back();
            slab.size_class = size_class;
            partial[size_class].push_front(slab);
        }
        // A small pool has fewer regbufs than classes, and too large a buffer is better than a wait.
        for (; size_class < sizes.size(); ++size_class) {
            if (!partial[size_class].empty()) return &partial[size_class].front();
        }
        return nullptr;
    }

    Buffer take(size_t size) {
        Slab* slab = slab_for(class_of(size));
        if (slab == nullptr) return {};
        uint8_t* data = slab->regbuf->bytes().data() + slab->carved;
        if (slab->returned.empty()) {
            slab->carved += sizes[slab->size_class];
        } else {
            data = slab->returned.back();
            slab->returned.pop_back();
        }
        ++slab->used;
        in_use += sizes[slab->size_class];
        if (is_full(*slab)) partial[slab->size_class].pop_front();
        return {std::make_shared<Lease>(*this, *slab, data), {data, size}, slab->regbuf.get()};
    }

    void give_back(Slab& slab, uint8_t* data) {
        auto& list = partial[slab.size_class];
        if (slab.is_linked()) list.erase(list.iterator_to(slab));
        in_use -= sizes[slab.size_class];
        if (--slab.used == 0) {
            slab.carved = 0;
            slab.returned.clear();
            slab.idle_since = base::now();
            idle.push_back(&slab);
            if (!shrinking.pending()) shrinking.start(kKeepIdle, [this] { shrink(); });
        } else {
            slab.returned.push_back(data);
            list.push_front(slab);
        }
        serve();
    }

    void shrink() {
        const base::Time now = base::now();
        for (size_t freed = 0; freed < kFreedAtOnce && !idle.empty(); ++freed) {
            const Slab* oldest = idle.front();
            if (now - oldest->idle_since < kKeepIdle || oldest->regbuf->busy()) break;
            idle.pop_front();
            std::erase_if(slabs, [oldest](const auto& slab) { return slab.get() == oldest; });
        }
        if (idle.empty()) return;
        shrinking.start(std::max(idle.front()->idle_since + kKeepIdle - now, kFreeingInterval),
                        [this] { shrink(); });
    }

    static void finish(Waiter& waiter) {
        waiter.done = true;
        waiter.changed.notify_one();
    }

    // Strictly in order, so that neither small nor large requests starve.
    void serve() {
        while (!waiters.empty()) {
            Waiter& first = *waiters.front();
            first.buffer = take(first.size);
            if (first.buffer.data() == nullptr) break;
            finish(first);
            waiters.pop_front();
            if (!waiters.empty()) waiters.front()->changed.notify_one();
        }
    }

    template <class Predicate>
    void end_waits(Predicate predicate) {
        waiters.remove_if([&](Waiter* waiter) {
            if (predicate(*waiter)) finish(*waiter);
            return waiter->done;
        });
        if (!waiters.empty()) waiters.front()->changed.notify_one();
        serve();
    }

    void choose_node() {
        const auto on_this_node = [&](const Domain* domain) { return domain->numa_node() == node; };
        const auto on_any_node = [](const Domain* domain) { return domain->numa_node() >= 0; };
        if (node >= 0 && std::any_of(domains.begin(), domains.end(), on_this_node)) return;
        const auto oldest = std::find_if(domains.begin(), domains.end(), on_any_node);
        if (oldest == domains.end()) return;
        node = (*oldest)->numa_node();
        for (const auto& slab : slabs) slab->regbuf->move_to(node);
    }

    size_t largest;
    size_t max_slabs;
    std::vector<size_t> sizes;  // by class
    std::vector<std::unique_ptr<Slab>> slabs;
    std::vector<boost::intrusive::list<Slab>> partial;  // by class, most recently used first
    std::deque<Slab*> idle;                             // most recently used last
    base::Timer shrinking;
    size_t in_use = 0;
    std::list<Waiter*> waiters;
    bool aborted = false;
    std::function<void()> relieve;
    std::vector<Domain*> domains;
    int node = -1;
    size_t next_to_shed = 0;
};

Pool::Pool(PoolLimits limits) : impl_(std::make_unique<Impl>(limits)) {}

Pool::~Pool() = default;

Buffer Pool::try_acquire(size_t size) {
    if (size > impl_->largest || !impl_->waiters.empty()) return {};
    return impl_->take(size);
}

base::Task<Buffer> Pool::acquire(size_t size, const void* owner) {
    Impl& pool = *impl_;
    Waiter waiter{size, owner};
    waiter.buffer = try_acquire(size);
    if (waiter.buffer.data() != nullptr || size > pool.largest || pool.aborted) co_return waiter.buffer;
    pool.waiters.push_back(&waiter);
    while (!waiter.done) {
        if (pool.relieve) pool.relieve();
        pool.serve();
        if (waiter.done) break;
        // The first in line keeps the pressure up, since caches may fill again while it waits.
        if (pool.waiters.front() == &waiter) {
            co_await waiter.changed.wait_for(kPressureInterval);
        } else {
            co_await waiter.changed.wait();
        }
    }
    co_return waiter.buffer;
}

void Pool::cancel(const void* owner) {
    impl_->end_waits([owner](const Waiter& waiter) { return waiter.owner == owner; });
}

void Pool::abort() {
    impl_->aborted = true;
    impl_->end_waits([](const Waiter&) { return true; });
}

void Pool::on_pressure(std::function<void()> relieve) {
    impl_->relieve = std::move(relieve);
}

size_t Pool::footprint(size_t size) const {
    return impl_->sizes[impl_->class_of(size)];
}

size_t Pool::largest() const {
    return impl_->largest;
}

size_t Pool::capacity() const {
    return impl_->max_slabs * impl_->largest;
}

size_t Pool::allocated() const {
    return impl_->slabs.size() * impl_->largest;
}

size_t Pool::in_use() const {
    return impl_->in_use;
}

void Pool::attach(Domain& domain) {
    impl_->domains.push_back(&domain);
    impl_->choose_node();
}

void Pool::detach(Domain& domain) {
    std::erase(impl_->domains, &domain);
    impl_->choose_node();
}

bool Pool::shed_registration() {
    const auto& slabs = impl_->slabs;
    for (size_t tried = 0; tried < slabs.size(); ++tried) {
        if (slabs[impl_->next_to_shed++ % slabs.size()]->regbuf->shed()) return true;
    }
    return false;
}

bool Pool::has_busy_registration() const {
    return std::any_of(impl_->slabs.begin(), impl_->slabs.end(),
                       [](const auto& slab) { return slab->regbuf->busy(); });
}

}  // namespace xprt
