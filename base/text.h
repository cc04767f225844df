#pragma once

#include <string>
#include <string_view>

namespace base {

// Bytes as one line of ASCII text: control characters, backslashes and bytes above 0x7e become \xNN.
[[nodiscard]] std::string printable(std::string_view bytes);

}  // namespace base
