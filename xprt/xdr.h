#pragma once

#include <endian.h>

#include <array>
#include <boost/container/small_vector.hpp>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// XDR (RFC 4506). A structure describes its fields once, for both directions:
//
//     static void fields(auto& self, auto& xdr) { xdr(self.seqid, self.other); }
//
// Strings stand for both string<> and opaque<>, std::array<uint8_t, N> for opaque[N].

namespace xprt {

using Bytes = std::span<const uint8_t>;

[[nodiscard]] constexpr size_t xdr_round_up(size_t size) {
    return (size + 3) & ~size_t{3};
}

class Encoder {
public:
    template <class... T>
    void operator()(const T&... values) {
        (put(values), ...);
    }

    // Appends bytes with their round-up, and no length.
    void fixed(const void* data, size_t size) {
        if (size == 0) return;
        const size_t padded = xdr_round_up(size);
        if (size_ + padded > bytes_.size())
            bytes_.resize(2 * (size_ + padded), boost::container::default_init);
        std::memset(bytes_.data() + size_ + padded - 4, 0, 4);
        std::memcpy(bytes_.data() + size_, data, size);
        size_ += padded;
    }

    // Overwrites what was appended at `offset`.
    void patch(size_t offset, uint32_t value) {
        const uint32_t wire = htobe32(value);
        patch(offset, &wire, sizeof wire);
    }
    void patch(size_t offset, const void* data, size_t size) {
        std::memcpy(bytes_.data() + offset, data, size);
    }

    void clear() { size_ = 0; }
    [[nodiscard]] size_t size() const { return size_; }
    [[nodiscard]] Bytes bytes() const { return {bytes_.data(), size_}; }

private:
    template <size_t N>
    void put(const std::array<uint8_t, N>& value) {
        fixed(value.data(), N);
    }

    template <class T>
    void put(const T& value) {
        if constexpr (std::is_convertible_v<T, std::string_view>) {
            const std::string_view text = value;
            put(static_cast<uint32_t>(text.size()));
            fixed(text.data(), text.size());
        } else if constexpr (std::is_class_v<T>) {
            T::fields(value, *this);
        } else if constexpr (sizeof(T) == 8) {
            const uint64_t wire = htobe64(static_cast<uint64_t>(value));
            fixed(&wire, sizeof wire);
        } else {
            const uint32_t wire = htobe32(static_cast<uint32_t>(value));
            fixed(&wire, sizeof wire);
        }
    }

    static constexpr size_t kUsual = 384;
    boost::container::small_vector<uint8_t, kUsual> bytes_{kUsual, boost::container::default_init};
    size_t size_ = 0;  // used of `bytes_`
};

// Never reads past its input and never allocates more than the input holds. After the first fault
// every value decodes as zero or empty, so callers check ok() once, before using what they got.
class Decoder {
public:
    Decoder() = default;
    explicit Decoder(Bytes input) : rest_(input) {}

    template <class... T>
    void operator()(T&... values) {
        (take(values), ...);
    }

    template <class T>
    [[nodiscard]] T get() {
        T value{};
        take(value);
        return value;
    }

    // The next `size` bytes, skipping their round-up.
    Bytes fixed(size_t size) {
        if (size > rest_.size() || xdr_round_up(size) > rest_.size()) {
            fail();
            return {};
        }
        const Bytes taken = rest_.first(size);
        rest_ = rest_.subspan(xdr_round_up(size));
        return taken;
    }

    // A view into the input.
    std::string_view opaque(size_t max_size = UINT32_MAX) {
        const auto size = get<uint32_t>();
        if (size > max_size) fail();
        const Bytes taken = fixed(size);
        return {reinterpret_cast<const char*>(taken.data()), taken.size()};
    }

    // An array's length, refused if that many elements of `element_size` bytes or more cannot follow.
    [[nodiscard]] uint32_t count(size_t element_size = 4) {
        const auto elements = get<uint32_t>();
        if (elements > rest_.size() / element_size) fail();
        return ok_ ? elements : 0;
    }

    void fail() {
        ok_ = false;
        rest_ = {};
    }
    [[nodiscard]] bool ok() const { return ok_; }
    [[nodiscard]] Bytes rest() const { return rest_; }

private:
    template <size_t size>
    void copy(void* to) {
        const Bytes taken = fixed(size);
        if (taken.empty()) {
            std::memset(to, 0, size);
        } else {
            std::memcpy(to, taken.data(), size);
        }
    }

    template <size_t N>
    void take(std::array<uint8_t, N>& value) {
        copy<N>(value.data());
    }

    template <class T>
    void take(T& value) {
        if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>) {
            value = opaque();
        } else if constexpr (std::is_class_v<T>) {
            T::fields(value, *this);
        } else if constexpr (sizeof(T) == 8) {
            uint64_t wire = 0;
            copy<sizeof wire>(&wire);
            value = static_cast<T>(be64toh(wire));
        } else {
            uint32_t wire = 0;
            copy<sizeof wire>(&wire);
            value = static_cast<T>(be32toh(wire));
        }
    }

    Bytes rest_;
    bool ok_ = true;
};

}  // namespace xprt
