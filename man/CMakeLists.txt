find_program(SCDOC scdoc REQUIRED)

foreach(page rdma-fuse.8 mount.rdma-fuse.8)
  add_custom_command(OUTPUT ${page}.gz DEPENDS ${page}.scd
                     COMMAND ${SCDOC} < ${CMAKE_CURRENT_SOURCE_DIR}/${page}.scd > ${page}
                     COMMAND gzip -9nkf ${page})
  list(APPEND pages ${CMAKE_CURRENT_BINARY_DIR}/${page}.gz)
endforeach()
add_custom_target(man ALL DEPENDS ${pages})
# Building just the program is enough for cmake --install.
add_dependencies(rdma-fuse man)

file(CREATE_LINK mount.rdma-fuse.8.gz ${CMAKE_CURRENT_BINARY_DIR}/umount.rdma-fuse.8.gz SYMBOLIC)
install(FILES ${pages} ${CMAKE_CURRENT_BINARY_DIR}/umount.rdma-fuse.8.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)
