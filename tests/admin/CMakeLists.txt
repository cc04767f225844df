# The package is the subject, and nobody packages a sanitized build.
if(NOT SANITIZE)
  set(package_dir ${CMAKE_CURRENT_BINARY_DIR}/package)
  add_test(NAME admin_package WORKING_DIRECTORY ${PROJECT_BINARY_DIR} COMMAND ${CMAKE_CPACK_COMMAND} -B ${package_dir})
  set_tests_properties(admin_package PROPERTIES LABELS guest FIXTURES_SETUP package)

  guest_test(admin COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${package_dir} ${PROJECT_VERSION} ${PROJECT_BINARY_DIR})
  set_tests_properties(admin PROPERTIES FIXTURES_REQUIRED package)

  add_test(NAME admin_install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})
  add_test(NAME admin_units COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/units ${PROJECT_SOURCE_DIR}/packaging/rdma-fuse-generator)
  set_tests_properties(admin_install admin_units PROPERTIES LABELS unit)
endif()
