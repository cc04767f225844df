# unit_test(NAME SOURCES file... LIBRARIES target...): a GoogleTest program that needs no server.
function(unit_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gtest_main rapidcheck)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS unit ENVIRONMENT "RC_PARAMS=seed=1" TIMEOUT 300)
endfunction()

add_subdirectory(base)
add_subdirectory(nfs)
add_subdirectory(fuse)
add_subdirectory(xprt)
