add_library(base STATIC log.cpp loop.cpp text.cpp)
target_include_directories(base PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(base PUBLIC Boost::headers fmt::fmt tl::expected Threads::Threads PRIVATE spdlog::spdlog)
