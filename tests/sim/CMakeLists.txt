add_executable(sim
  front_end.cpp main.cpp network.cpp trace.cpp world.cpp
  server/attribute_operations.cpp server/data_operations.cpp server/disk.cpp server/execution.cpp
  server/name_operations.cpp server/server.cpp server/session_operations.cpp server/state_operations.cpp
  workload/contents.cpp workload/history.cpp workload/links.cpp workload/locks.cpp workload/logs.cpp
  workload/names.cpp workload/permissions.cpp workload/process.cpp workload/replacement.cpp)
target_link_libraries(sim PRIVATE nfs)
set_target_properties(sim PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 13)

add_test(NAME sim COMMAND sim --seeds 300)
add_test(NAME sim_replays COMMAND sim --first 301 --seeds 50 --twice)
set_tests_properties(sim sim_replays PROPERTIES LABELS sim TIMEOUT 300)
