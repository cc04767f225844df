pkg_check_modules(nfsidmap REQUIRED IMPORTED_TARGET libnfsidmap)

# What a front end and every layer have in common.
add_library(nfs_types INTERFACE)
expose(nfs_types caller.h config.h observer.h references.h report.h types.h)
target_link_libraries(nfs_types INTERFACE xprt)

set(below nfs_types)
foreach(folder proto state cache io ops prefetch)
  layer(nfs_${folder} ${folder})
  target_link_libraries(nfs_${folder} PUBLIC ${below})
  set(below nfs_${folder})
endforeach()
target_link_libraries(nfs_state PRIVATE PkgConfig::nfsidmap)

# Of all this, a front end sees only volume.h and the headers that it includes.
add_library(nfs STATIC parts.cpp volume.cpp)
set_target_properties(nfs PROPERTIES UNITY_BUILD ON)
expose(nfs volume.h)
target_include_directories(nfs PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(nfs PUBLIC nfs_types PRIVATE ${below})
