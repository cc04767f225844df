#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The values of options. Each parser throws a Failure that says what it expected.

namespace fuse {

constexpr size_t kMaxPaths = 64;

[[nodiscard]] std::vector<std::string_view> split(std::string_view text, char separator);

[[nodiscard]] uint64_t parse_number(std::string_view text, uint64_t least, uint64_t most);
// Bytes, with an optional K, M or G for a power of 1024.
[[nodiscard]] uint64_t parse_size(std::string_view text, uint64_t least, uint64_t most);
// The position of `text` among the choices.
size_t parse_choice(std::string_view text, const std::vector<std::string_view>& choices);
// Numeric addresses and FIRST-LAST ranges, joined by `~`: at most kMaxPaths, without repeats.
[[nodiscard]] std::vector<std::string> parse_addresses(std::string_view text);

// AF_INET or AF_INET6 for a numeric address, and AF_UNSPEC for a name.
[[nodiscard]] int family_of(std::string_view host);

}  // namespace fuse
