unit_test(base_test SOURCES loop_test.cpp LIBRARIES base)
