find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include_directories(${PROJECT_SOURCE_DIR})  # tests may look into any layer

add_subdirectory(lab)
add_subdirectory(unit)
add_subdirectory(sim)
add_subdirectory(transport)
add_subdirectory(fuzz)
add_subdirectory(mounted)
add_subdirectory(bench)
add_subdirectory(faults)
add_subdirectory(admin)
