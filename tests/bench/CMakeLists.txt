add_executable(workload bulk.cpp files.cpp main.cpp programs.cpp report.cpp small.cpp)
target_include_directories(workload PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(workload PRIVATE fmt::fmt Threads::Threads)
