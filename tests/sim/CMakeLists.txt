add_executable(sim
  front_end.cpp main.cpp network.cpp trace.cpp world.cpp
  server/attribute_operations.cpp server/data_operations.cpp server/disk.cpp server/execution.cpp
  server/name_operations.cpp server/server.cpp server/session_operations.cpp server/state_operations.cpp
  workload/contents.cpp workload/history.cpp workload/links.cpp workload/locks.cpp workload/logs.cpp
  workload/names.cpp workload/permissions.cpp workload/process.cpp workload/replacement.cpp
  workload/contention.cpp workload/scratch.cpp)
target_link_libraries(sim PRIVATE nfs)
set_target_properties(sim PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 13)

# Two halves, for two cores. An optimised build is fifty times as fast.
set(seeds 120)
if(CMAKE_BUILD_TYPE STREQUAL Release)
  set(seeds 1500)
endif()
math(EXPR second "${seeds} + 1")
math(EXPR twice "${seeds} / 15")
add_test(NAME sim_first_half COMMAND sim --seeds ${seeds})
add_test(NAME sim_second_half COMMAND sim --first ${second} --seeds ${seeds})
add_test(NAME sim_replays COMMAND sim --seeds ${twice} --twice)
set_tests_properties(sim_first_half sim_second_half sim_replays PROPERTIES LABELS sim TIMEOUT 300)
