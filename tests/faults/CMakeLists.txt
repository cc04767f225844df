find_package(nlohmann_json REQUIRED)

add_executable(faults_test broken_test.cpp cut_test.cpp device_test.cpp export_test.cpp fixture.cpp
               killed_test.cpp knfsd.cpp late_test.cpp links_test.cpp load.cpp many_test.cpp
               outage_test.cpp pair_test.cpp proxied.cpp proxy.cpp slots_test.cpp soak_test.cpp state_test.cpp)
target_compile_definitions(faults_test PRIVATE FAULTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(faults_test PRIVATE mounted_support nlohmann_json::nlohmann_json GTest::gtest_main)
target_compile_options(faults_test PRIVATE -O0)  # it waits far more than it computes
set_target_properties(faults_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# A suite's name says what it runs on. ./soak runs the suite Soak, which CTest leaves out.
add_test(NAME faults_tcp
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/sharded 9 ${CMAKE_CURRENT_SOURCE_DIR}/isolated
                 $<TARGET_FILE:faults_test> --gtest_filter=Tcp*)
set_tests_properties(faults_tcp PROPERTIES LABELS ganesha PROCESSORS 2 TIMEOUT 600)
guest_test(faults_rdma OPTIONS --numa
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with-knfsd $<TARGET_FILE:faults_test> --gtest_filter=Rdma*)
lab_test(faults_pair COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pair ${CMAKE_CURRENT_BINARY_DIR}/out
         $<TARGET_FILE:faults_test> --gtest_filter=Pair*)
