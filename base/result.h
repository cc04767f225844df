#pragma once

#include <cerrno>
#include <cstdint>
#include <string>
#include <tl/expected.hpp>
#include <utility>

namespace base {

struct Error {
    int code = EIO;       // what an application would see as errno
    std::string message;  // one line for a person, naming the cause; empty on routine failures
    uint32_t status = 0;  // the nfsstat4 behind `code`, or 0
};

template <class T = void>
using Result = tl::expected<T, Error>;

[[nodiscard]] inline tl::unexpected<Error> fail(int code, std::string message = {}) {
    return tl::unexpected<Error>(Error{code, std::move(message)});
}

// Passes a failure on as a Result of another type.
template <class Failed>
    requires std::is_class_v<Failed>
[[nodiscard]] tl::unexpected<Error> fail(const Failed& failed) {
    return tl::unexpected<Error>(failed.error());
}

// The error's message, or else the text of its errno.
[[nodiscard]] std::string describe(const Error& error);

}  // namespace base
