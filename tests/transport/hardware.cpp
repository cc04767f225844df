#include "tests/transport/hardware.h"

#include <numaif.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>

namespace xprt::test {

Hardware hardware;

namespace {

bool fails_now() {
    if (hardware.fail_in <= 0 || --hardware.fail_in > 0) return false;
    errno = ENOMEM;
    return true;
}

void* page_of(const void* address) {
    return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) & ~uintptr_t{4095});
}

}  // namespace

Holdings Holdings::now() {
    Holdings held;
    std::string word;
    for (std::ifstream status("/proc/self/status"); status >> word;) {
        if (word == "VmPin:") status >> held.pinned_kib;
    }
    for (std::ifstream maps("/proc/self/maps"); std::getline(maps, word);) {
        if (word.find("/uverbs") != std::string::npos) ++held.queues;
    }
    held.descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    return held;
}

std::ostream& operator<<(std::ostream& out, const Holdings& held) {
    return out << held.pinned_kib << " KiB pinned, " << held.descriptors << " descriptors, " << held.queues
               << " queues";
}

int numa_node_of(const void* address) {
    void* page = page_of(address);
    int node = -1;
    move_pages(0, 1, &page, nullptr, &node, 0);
    return node;
}

int numa_node_of_netdev(const std::string& name) {
    int node = -1;
    std::ifstream("/sys/class/net/" + name + "/device/../numa_node") >> node;
    return node;
}

bool is_mapped(const void* address) {
    unsigned char resident = 0;
    return mincore(page_of(address), 1, &resident) == 0;
}

std::string shell(const std::string& command) {
    FILE* pipe = popen(command.c_str(), "r");
    std::string output;
    for (int byte = 0; (byte = fgetc(pipe)) != EOF;) output += static_cast<char>(byte);
    if (pclose(pipe) != 0) throw std::runtime_error("failed: " + command);
    return output;
}

MemlockLimit::MemlockLimit(rlim_t bytes) {
    getrlimit(RLIMIT_MEMLOCK, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_MEMLOCK, &limit);
}

MemlockLimit::~MemlockLimit() {
    setrlimit(RLIMIT_MEMLOCK, &before_);
}

// Defines the stand-in for a function that allocates: it returns `failure` when its turn has come.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define WRAP(name, parameters, arguments, failure, afterwards)           \
    extern "C" decltype(::name) __real_##name;                           \
    extern "C" auto __wrap_##name parameters->decltype(name arguments) { \
        const bool failing = fails_now();                                \
        auto result = failing ? failure : __real_##name arguments;       \
        if (!failing) afterwards;                                        \
        return result;                                                   \
    }
// NOLINTEND(bugprone-macro-parentheses)

// clang-format off
WRAP(ibv_alloc_pd, (ibv_context* c), (c), nullptr, {})
WRAP(ibv_create_comp_channel, (ibv_context* c), (c), nullptr, {})
WRAP(ibv_create_cq, (ibv_context* c, int n, void* u, ibv_comp_channel* h, int v), (c, n, u, h, v), nullptr, {})
WRAP(ibv_query_device, (ibv_context* c, ibv_device_attr* a), (c, a), ENOMEM,
     { if (hardware.adjust_limits) hardware.adjust_limits(*a); })
WRAP(ibv_query_qp, (ibv_qp* q, ibv_qp_attr* a, int m, ibv_qp_init_attr* i), (q, a, m, i), ENOMEM, {})
WRAP(ibv_reg_mr_iova2, (ibv_pd* p, void* a, size_t n, uint64_t v, unsigned f), (p, a, n, v, f), nullptr,
     { ++hardware.registrations; hardware.relaxed_registrations += (f & IBV_ACCESS_RELAXED_ORDERING) != 0; })
WRAP(mmap, (void* a, size_t n, int p, int f, int d, off_t o), (a, n, p, f, d, o), MAP_FAILED, ++hardware.mappings)
WRAP(rdma_connect, (rdma_cm_id* i, rdma_conn_param* p), (i, p), -1,
     { hardware.queue_pair = i->qp; hardware.asked = *p; })
WRAP(rdma_create_event_channel, (), (), nullptr, {})
WRAP(rdma_create_id, (rdma_event_channel* c, rdma_cm_id** i, void* u, rdma_port_space s), (c, i, u, s), -1, {})
WRAP(rdma_create_qp, (rdma_cm_id* i, ibv_pd* p, ibv_qp_init_attr* a), (i, p, a), -1, {})
// clang-format on

extern "C" decltype(munmap) __real_munmap;
extern "C" int __wrap_munmap(void* address, size_t size) {
    --hardware.mappings;
    return __real_munmap(address, size);
}

}  // namespace xprt::test
