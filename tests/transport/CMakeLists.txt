add_executable(transport_test fake_responder.cpp hardware.cpp knfsd_test.cpp wire_test.cpp)
target_link_libraries(transport_test PRIVATE transport_contract xprt GTest::gtest_main PkgConfig::VERBS
                      PkgConfig::NUMA)
set_target_properties(transport_test PROPERTIES UNITY_BUILD ON)
# hardware.cpp stands between the transport and these.
foreach(function ibv_alloc_pd ibv_create_comp_channel ibv_create_cq ibv_query_device ibv_query_qp
        ibv_reg_mr_iova2 mmap munmap rdma_connect rdma_create_event_channel rdma_create_id rdma_create_qp)
  target_link_options(transport_test PRIVATE LINKER:--wrap=${function})
endforeach()

guest_test(transport_test OPTIONS --numa
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/in-guest $<TARGET_FILE:transport_test>)
set_property(TEST transport_test APPEND PROPERTY LABELS transport)
