pkg_check_modules(VERBS REQUIRED IMPORTED_TARGET GLOBAL libibverbs librdmacm)
pkg_check_modules(NUMA REQUIRED IMPORTED_TARGET GLOBAL numa)
pkg_check_modules(TIRPC REQUIRED IMPORTED_TARGET libtirpc)

add_library(xprt STATIC
  address.cpp buffer.cpp connection.cpp memlock.cpp regbuf.cpp requester.cpp rpc.cpp
  rdma/chunks.cpp rdma/cm.cpp rdma/connection.cpp rdma/device.cpp rdma/endpoint.cpp rdma/reps.cpp
  rdma/sends.cpp rdma/topology.cpp
  tcp/connection.cpp tcp/record.cpp tcp/socket.cpp)
target_link_libraries(xprt PUBLIC base PRIVATE PkgConfig::VERBS PkgConfig::NUMA PkgConfig::TIRPC)
