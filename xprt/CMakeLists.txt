pkg_check_modules(VERBS REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm)
pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET GLOBAL numa)
pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)

add_library(xprt STATIC
  address.cpp buffer.cpp connection.cpp memlock.cpp regbuf.cpp requester.cpp rpc.cpp
  rdma/chunks.cpp rdma/cm.cpp rdma/connection.cpp rdma/device.cpp rdma/endpoint.cpp rdma/reps.cpp
  rdma/sends.cpp rdma/topology.cpp
  tcp/connection.cpp tcp/record.cpp tcp/socket.cpp)
expose(xprt .)
target_link_libraries(xprt PUBLIC base PRIVATE PkgConfig::VERBS PkgConfig::NUMA PkgConfig::TIRPC)

# The files share most of their headers, so those are parsed once. libtirpc's macros stay in rpc.cpp.
set_target_properties(xprt PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 9)
set_source_files_properties(rpc.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
