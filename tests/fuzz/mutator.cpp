// XDR is made of aligned words, and most of them are small numbers or masks. Mutating bytes alone rarely
// gets past a header, so half of all mutations work on words.

#include <algorithm>
#include <random>

#include "xprt/xdr.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
    std::minstd_rand random(seed);
    if (random() % 2 == 0 || size + 4 > max_size) return LLVMFuzzerMutate(data, size, max_size);
    const size_t at = random() % (size / 4 + 1) * 4;
    if (at + 4 > size || random() % 2 == 0) {
        std::copy_backward(data + at, data + size, data + size + 4);
        size += 4;
    }
    const std::array<size_t, 5> choices{0, random() % 3, random() % 16, size_t{1} << random() % 32,
                                        size - at - 4};
    const uint32_t word = htobe32(static_cast<uint32_t>(choices[random() % choices.size()]));
    std::memcpy(data + at, &word, sizeof word);
    return size;
}
