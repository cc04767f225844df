add_library(base STATIC log.cpp loop.cpp text.cpp)
expose(base .)
target_link_libraries(base PUBLIC Boost::headers fmt::fmt tl::expected Threads::Threads PRIVATE spdlog::spdlog)
