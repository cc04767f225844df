find_package(nlohmann_json REQUIRED)
pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET fuse3>=3.14)
pkg_check_modules(libmount REQUIRED IMPORTED_TARGET mount)
pkg_check_modules(libsystemd REQUIRED IMPORTED_TARGET libsystemd)

layer(fuse_options options)
target_compile_definitions(fuse_options PUBLIC RDMA_FUSE_VERSION="${PROJECT_VERSION}")
target_link_libraries(fuse_options PUBLIC nfs PRIVATE PkgConfig::libmount)

layer(fuse_kernel kernel)
target_link_libraries(fuse_kernel PUBLIC fuse_options PRIVATE PkgConfig::fuse3 PkgConfig::libmount)

layer(fuse_daemon daemon)
target_link_libraries(fuse_daemon
  PUBLIC fuse_options nlohmann_json::nlohmann_json PRIVATE fuse_kernel PkgConfig::libmount PkgConfig::libsystemd)

layer(fuse_cli cli EXCEPT cli/main.cpp)
target_link_libraries(fuse_cli PUBLIC fuse_daemon PRIVATE PkgConfig::libmount)

add_executable(rdma-fuse cli/main.cpp)
target_link_libraries(rdma-fuse PRIVATE fuse_cli)
set_target_properties(rdma-fuse PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
