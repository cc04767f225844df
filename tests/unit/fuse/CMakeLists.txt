unit_test(fuse_test SOURCES intent_test.cpp options_test.cpp views_test.cpp LIBRARIES fuse_cli fuse_kernel GTest::gmock)
target_compile_definitions(fuse_test PRIVATE MAN_PAGE="${PROJECT_SOURCE_DIR}/man/rdma-fuse.8.scd")
