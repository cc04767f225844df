unit_test(nfs_test SOURCES links_test.cpp posix_acl_test.cpp proto_test.cpp state_test.cpp LIBRARIES nfs)
set_target_properties(nfs_test PROPERTIES UNITY_BUILD ON)
