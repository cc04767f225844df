# What every transport must do. Each program that links this supplies its own fake server.
add_library(transport_contract OBJECT fixture.cpp contract_test.cpp)
target_link_libraries(transport_contract PUBLIC xprt GTest::gtest)

unit_test(xprt_test
  SOURCES chunks_test.cpp pool_test.cpp rpc_test.cpp tcp_test.cpp topology_test.cpp xdr_test.cpp
  LIBRARIES transport_contract xprt)
set_target_properties(transport_contract xprt_test PROPERTIES UNITY_BUILD ON)
