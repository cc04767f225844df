#include "fuse/options/values.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "base/text.h"
#include "fuse/options/failure.h"

namespace fuse {

namespace {

// As the kernel reads an option's value, which is as C does.
std::optional<uint64_t> whole_number(std::string_view text) {
    if (text.starts_with('+')) text.remove_prefix(1);
    const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    if (hexadecimal) text.remove_prefix(2);
    const int base = hexadecimal ? 16 : text.starts_with('0') ? 8 : 10;
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
    if (error != std::errc() || end != text.end()) return std::nullopt;
    return number;
}

struct Ip {
    int family = AF_UNSPEC;
    std::array<uint8_t, 16> bytes{};

    explicit Ip(std::string_view text) {
        if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
        for (const int candidate : {AF_INET, AF_INET6}) {
            if (inet_pton(candidate, std::string(text).c_str(), bytes.data()) == 1) family = candidate;
        }
    }
    [[nodiscard]] std::string text() const {
        std::array<char, INET6_ADDRSTRLEN> buffer{};
        return inet_ntop(family, bytes.data(), buffer.data(), buffer.size());
    }
    void advance() {
        size_t i = family == AF_INET ? 4 : 16;
        while (i > 0 && ++bytes[i - 1] == 0) --i;
    }
};

Ip parse_ip(std::string_view text) {
    const Ip ip(text);
    if (ip.family != AF_UNSPEC) return ip;
    throw Failure(Exit::usage, "'{}' is not a numeric address; write a range as 192.0.2.1-192.0.2.8",
                  base::printable(text));
}

}  // namespace

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
        end = text.find(separator);
        parts.push_back(text.substr(0, end));
    }
    return parts;
}

uint64_t parse_number(std::string_view text, uint64_t least, uint64_t most) {
    const auto number = whole_number(text);
    if (number && *number >= least && *number <= most) return *number;
    throw Failure(Exit::usage, "expected a number from {} to {}", least, most);
}

uint64_t parse_size(std::string_view text, uint64_t least, uint64_t most) {
    const size_t unit = text.empty() ? std::string_view::npos : std::string_view("kKmMgG").find(text.back());
    const size_t shift = unit == std::string_view::npos ? 0 : (unit / 2 + 1) * 10;
    const auto number = whole_number(text.substr(0, text.size() - (shift > 0 ? 1 : 0)));
    if (number && *number <= most >> shift && *number << shift >= least) return *number << shift;
    throw Failure(Exit::usage, "expected a size from {}M to {}G, in bytes or with K, M or G", least >> 20,
                  most >> 30);
}

size_t parse_choice(std::string_view text, const std::vector<std::string_view>& choices) {
    const auto found = std::find(choices.begin(), choices.end(), text);
    if (found != choices.end()) return found - choices.begin();
    throw Failure(Exit::usage, "expected one of {}", fmt::join(choices, ", "));
}

std::vector<std::string> parse_addresses(std::string_view text) {
    std::vector<std::string> addresses;
    for (const std::string_view range : split(text, '~')) {
        const size_t dash = range.find('-');
        Ip next = parse_ip(range.substr(0, dash));
        const Ip last = dash == std::string_view::npos ? next : parse_ip(range.substr(dash + 1));
        if (next.family != last.family || next.bytes > last.bytes)
            throw Failure(Exit::usage, "a range must run upwards within one address family");
        for (;; next.advance()) {
            if (std::count(addresses.begin(), addresses.end(), next.text()) == 0)
                addresses.push_back(next.text());
            if (addresses.size() > kMaxPaths) throw Failure(Exit::usage, "more than {} addresses", kMaxPaths);
            if (next.bytes == last.bytes) break;
        }
    }
    return addresses;
}

int family_of(std::string_view host) {
    return Ip(host.substr(0, host.find('%'))).family;
}

}  // namespace fuse
