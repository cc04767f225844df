pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET fuse3>=3.14)

add_library(fuse_mount STATIC
  mount.cpp kernel/attach.cpp kernel/attribute_handlers.cpp kernel/callers.cpp kernel/channel.cpp
  kernel/creators.cpp kernel/directory_handlers.cpp kernel/file_handlers.cpp kernel/invalidator.cpp
  kernel/lock_handlers.cpp kernel/name_handlers.cpp kernel/server.cpp)
target_link_libraries(fuse_mount PUBLIC nfs PRIVATE PkgConfig::fuse3)
set_target_properties(fuse_mount PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
