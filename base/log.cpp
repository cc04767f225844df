#include "base/log.h"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/sinks/syslog_sink.h>
#include <spdlog/spdlog.h>

#include <array>
#include <atomic>
#include <chrono>
#include <mutex>
#include <unordered_map>

namespace base::log {

namespace {

constexpr unsigned kBurst = 20;
constexpr std::chrono::seconds kInterval{30};

struct Allowance {
    std::chrono::steady_clock::time_point since;
    unsigned written = 0;
    unsigned dropped = 0;
};

struct Sink {
    std::mutex mutex;
    std::shared_ptr<spdlog::logger> logger = spdlog::stderr_logger_st("rdma-fuse");
    std::unordered_map<const char*, Allowance> allowances;  // by format literal

    Sink() {
        logger->set_level(spdlog::level::debug);
        logger->set_pattern("%H:%M:%S.%e rdma-fuse: %l: %v");
    }
};

Sink& sink() {
    static Sink instance;
    return instance;
}

std::atomic<Level> threshold = Level::info;

}  // namespace

void set_level(Level level) {
    threshold = level;
}

bool enabled(Level level) {
    return level >= threshold.load(std::memory_order_relaxed);
}

void use_syslog() {
    const std::lock_guard lock(sink().mutex);
    sink().logger->sinks() = {
        std::make_shared<spdlog::sinks::syslog_sink_st>("rdma-fuse", LOG_PID, LOG_DAEMON, false)};
}

void write(Level level, fmt::string_view format, fmt::format_args arguments) {
    static constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                        spdlog::level::err};
    if (!enabled(level)) return;
    const std::lock_guard lock(sink().mutex);
    std::string suffix;
    if (level != Level::debug) {
        Allowance& allowance = sink().allowances[format.data()];
        const auto now = std::chrono::steady_clock::now();
        if (now - allowance.since > kInterval) {
            if (allowance.dropped > 0)
                suffix = fmt::format(" ({} like this were dropped)", allowance.dropped);
            allowance = {now};
        }
        if (++allowance.written > kBurst) {
            ++allowance.dropped;
            return;
        }
    }
    const std::string line = fmt::vformat(format, arguments) + suffix;
    sink().logger->log(kLevels[static_cast<size_t>(level)], spdlog::string_view_t(line));
}

}  // namespace base::log
