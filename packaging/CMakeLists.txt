install(TARGETS rdma-fuse)
install(PROGRAMS rdma-fuse-generator DESTINATION lib/systemd/system-generators)
install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME rdma-fuse)
install(FILES ../CHANGELOG.md TYPE DOC)
install(FILES ../README.md TYPE DOC OPTIONAL)
install(DIRECTORY ../docs TYPE DOC)

configure_file(helpers.cmake.in helpers.cmake @ONLY)
install(SCRIPT ${CMAKE_CURRENT_BINARY_DIR}/helpers.cmake)

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The rdma-fuse project")
set(CPACK_PACKAGE_DESCRIPTION "Mounts NFS 4.1 and 4.2 exports through FUSE, speaking RPC-over-RDMA on its own
queue pairs, or TCP. It takes the options of nfs(5), and works from fstab,
systemd and autofs.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# What the linker cannot see: fusermount3, and the drivers that libibverbs loads.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "fuse3 (>= 3.14), ibverbs-providers")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS rdma-core)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, nfs4-acl-tools")
include(CPack)
