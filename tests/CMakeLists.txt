find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)

add_subdirectory(lab)
add_subdirectory(unit)
add_subdirectory(mounted)
add_subdirectory(bench)
add_subdirectory(faults)
add_subdirectory(admin)
