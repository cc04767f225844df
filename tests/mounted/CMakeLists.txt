find_package(nlohmann_json REQUIRED)

# Files, child processes and mounts, for any test that runs the program.
add_library(mounted_support STATIC support/files.cpp support/mount.cpp support/process.cpp)
target_include_directories(mounted_support PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(mounted_support PRIVATE RDMA_FUSE_PROGRAM="${PROJECT_BINARY_DIR}/rdma-fuse")
target_link_libraries(mounted_support PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(mounted_support PROPERTIES UNITY_BUILD ON)

# Tests run in this order. Those that need delegations come first, since after the many recalls of a race
# knfsd grants hardly any for up to a minute.
add_executable(mounted_test fixture.cpp race.cpp round_trips_test.cpp attributes_test.cpp bulk_test.cpp
               callers_test.cpp consistency_test.cpp data_races_test.cpp data_test.cpp durability_test.cpp
               held_names_test.cpp
               kernel_caches_test.cpp listings_test.cpp locks_test.cpp model_test.cpp mounting_test.cpp
               name_races_test.cpp names_test.cpp users_test.cpp admissions_test.cpp acls_test.cpp
               crowd/crowd_test.cpp crowd/data_chores.cpp crowd/name_chores.cpp)
target_link_libraries(mounted_test PRIVATE mounted_support GTest::gtest)
set_target_properties(mounted_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

lab_test(mounted_knfsd COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run knfsd ${PROJECT_BINARY_DIR} TIMEOUT 900)

# In two halves, each with its own server, since a test mostly keeps one core busy.
set(on_ganesha ${CMAKE_CURRENT_SOURCE_DIR}/run ganesha ${PROJECT_BINARY_DIR})
add_test(NAME mounted_ganesha COMMAND ${on_ganesha} --gtest_filter=-Model.*)
add_test(NAME mounted_ganesha_model COMMAND ${on_ganesha} --gtest_filter=Model.*)
set_tests_properties(mounted_ganesha mounted_ganesha_model PROPERTIES LABELS ganesha TIMEOUT 900)
