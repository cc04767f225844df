#include "tests/sim/trace.h"

#include <cstdio>
#include <cstdlib>

#include "base/loop.h"

namespace sim::trace {

namespace {

bool printing = false;
base::Time began;
uint64_t sum = 0;

void print(base::Time time, std::string_view prefix, fmt::string_view format, fmt::format_args arguments) {
    const std::chrono::duration<double> since = time - began;
    fmt::print("{:11.6f} {}{}\n", since.count(), prefix, fmt::vformat(format, arguments));
    std::fflush(stdout);
}

}  // namespace

void begin(bool print) {
    printing = print;
    began = base::now();
    sum = 0;
}

void absorb(std::string_view bytes) {
    sum = (sum ^ std::hash<std::string_view>{}(bytes)) * 0x100000001b3 + (base::now() - began).count();
}

uint64_t digest() {
    return sum;
}

void write(fmt::string_view format, fmt::format_args arguments) {
    const base::Time time = base::now();  // asking moves it, so it is asked in any case
    if (printing) print(time, "", format, arguments);
}

void end_process(fmt::string_view format, fmt::format_args arguments) {
    print(base::now(), "FAILED: ", format, arguments);
    std::_Exit(1);
}

}  // namespace sim::trace
