set(LAB_DIR ${CMAKE_CURRENT_SOURCE_DIR} CACHE INTERNAL "Folder of the lab's scripts")

# lab_test(NAME COMMAND arg... [TIMEOUT seconds]): a test that boots guests of its own.
# It runs alone, since one guest fills two cores. $LAB names this folder.
function(lab_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "TIMEOUT" "COMMAND")
  if(NOT ARG_TIMEOUT)
    set(ARG_TIMEOUT 600)
  endif()
  math(EXPR limit "${ARG_TIMEOUT} + 300")  # the first use also fetches the kernel
  add_test(NAME ${name} COMMAND ${ARG_COMMAND})
  set_tests_properties(${name} PROPERTIES LABELS guest RUN_SERIAL ON TIMEOUT ${limit}
                       ENVIRONMENT "GUEST_SECONDS=${ARG_TIMEOUT};LAB=${LAB_DIR}")
endfunction()

# guest_test(NAME COMMAND arg... [OPTIONS guest-option...] [TIMEOUT seconds]): a test whose command
# runs as root in one guest, with $LAB set. Name a target as $<TARGET_FILE:target>.
function(guest_test name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "TIMEOUT" "COMMAND;OPTIONS")
  if(ARG_TIMEOUT)
    set(timeout TIMEOUT ${ARG_TIMEOUT})
  endif()
  lab_test(${name} ${timeout} COMMAND ${LAB_DIR}/guest ${ARG_OPTIONS} env LAB=${LAB_DIR} ${ARG_COMMAND})
endfunction()
