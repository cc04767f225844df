find_package(nlohmann_json REQUIRED)
pkg_check_modules(libmount REQUIRED IMPORTED_TARGET mount)
pkg_check_modules(libsystemd REQUIRED IMPORTED_TARGET libsystemd)

# The parts of the program that need neither a server nor libfuse.
add_library(fuse_admin STATIC
  admin.cpp control.cpp mount_table.cpp option_table.cpp options.cpp process.cpp snapshot.cpp values.cpp
  views.cpp)
target_compile_definitions(fuse_admin PUBLIC RDMA_FUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(fuse_admin
  PUBLIC base nlohmann_json::nlohmann_json PRIVATE PkgConfig::libmount PkgConfig::libsystemd)

include(mount.cmake)

add_executable(rdma-fuse daemon.cpp doctor.cpp main.cpp)
target_link_libraries(rdma-fuse PRIVATE fuse_admin fuse_mount nfs)
set_target_properties(rdma-fuse PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
