unit_test(nfs_test SOURCES proto_test.cpp state_test.cpp LIBRARIES nfs)
set_target_properties(nfs_test PROPERTIES UNITY_BUILD ON)
