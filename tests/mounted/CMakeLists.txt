find_package(nlohmann_json REQUIRED)

# Files, child processes and mounts, for any test that runs the program.
add_library(mounted_support STATIC support/files.cpp support/mount.cpp support/process.cpp)
target_include_directories(mounted_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(mounted_support PRIVATE RDMA_FUSE_PROGRAM="${PROJECT_BINARY_DIR}/rdma-fuse")
target_link_libraries(mounted_support PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(mounted_support PROPERTIES UNITY_BUILD ON)
