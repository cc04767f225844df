pkg_check_modules(nfsidmap REQUIRED IMPORTED_TARGET libnfsidmap)

add_library(nfs_proto STATIC
  proto/attributes.cpp proto/callback.cpp proto/compound.cpp proto/response.cpp proto/types.cpp)
expose(nfs_proto .)
target_link_libraries(nfs_proto PUBLIC xprt)

add_library(nfs_state STATIC
  state/client.cpp state/links.cpp state/lock_ranges.cpp state/locks.cpp state/opens.cpp state/recovery.cpp
  state/releaser.cpp state/session.cpp state/session_setup.cpp)
target_link_libraries(nfs_state PUBLIC nfs_proto)

add_library(nfs STATIC
  fs/file_system.cpp fs/id_map.cpp fs/listings.cpp fs/locker.cpp fs/metadata.cpp fs/names.cpp fs/nodes.cpp
  fs/opener.cpp fs/permissions.cpp fs/prefetch_directories.cpp fs/prefetch_files.cpp fs/read_ahead.cpp
  fs/reader.cpp fs/tree.cpp fs/write_back.cpp fs/writer.cpp fs/xattrs.cpp)
target_link_libraries(nfs PUBLIC nfs_state PRIVATE PkgConfig::nfsidmap)

# Nearly every file of a layer needs the same headers, so they are parsed once.
set_target_properties(nfs_proto nfs_state nfs PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 9)
