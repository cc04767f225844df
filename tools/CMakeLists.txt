set(lint ${CMAKE_CURRENT_SOURCE_DIR}/lint)

add_test(NAME clang-format COMMAND ${lint} format)
add_test(NAME shellcheck COMMAND ${lint} shell)
set_tests_properties(clang-format shellcheck PROPERTIES LABELS lint)

add_test(NAME clang-tidy COMMAND ${lint} tidy ${PROJECT_BINARY_DIR})
set_tests_properties(clang-tidy PROPERTIES LABELS tidy RUN_SERIAL ON TIMEOUT 1800)
