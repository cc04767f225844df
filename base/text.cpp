#include "base/text.h"

#include <fmt/core.h>

#include <system_error>

#include "base/result.h"

namespace base {

std::string printable(std::string_view bytes) {
    std::string text;
    for (const char c : bytes) {
        const auto byte = static_cast<unsigned char>(c);
        if (byte < 0x20 || byte > 0x7e || c == '\\') {
            text += fmt::format("\\x{:02x}", byte);
        } else {
            text += c;
        }
    }
    return text;
}

std::string describe(const Error& error) {
    return error.message.empty() ? std::generic_category().message(error.code) : error.message;
}

}  // namespace base
