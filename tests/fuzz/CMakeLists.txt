option(FUZZ "Build the libFuzzer targets, and instrument the libraries for them (needs clang)" OFF)
if(NOT FUZZ)
  return()
endif()

# clang 14 cannot assemble its function check in a coroutine.
set(instrumentation -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=function -fno-sanitize-recover=all)
target_compile_options(xprt PUBLIC ${instrumentation})
target_link_options(xprt PUBLIC ${instrumentation})

add_library(xdr_mutator OBJECT mutator.cpp)
target_include_directories(xdr_mutator PRIVATE ${PROJECT_SOURCE_DIR})

# fuzzer(NAME LIBRARY): builds NAME.cpp as NAME_fuzzer, with a brief run that is the same every time.
function(fuzzer name library)
  add_executable(${name}_fuzzer ${name}.cpp)
  target_link_libraries(${name}_fuzzer PRIVATE xdr_mutator ${library})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  add_test(NAME ${name}_fuzzer
           COMMAND ${name}_fuzzer -seed=1 -runs=30000 -max_len=512 -malloc_limit_mb=16 -timeout=20
                   -dict=${CMAKE_CURRENT_SOURCE_DIR}/xdr.dict -verbosity=0)
  set_tests_properties(${name}_fuzzer PROPERTIES LABELS fuzz TIMEOUT 300)
endfunction()

fuzzer(nfs_callback nfs_proto)
fuzzer(nfs_response nfs_proto)
fuzzer(rdma_reply xprt)
fuzzer(tcp_stream xprt)
