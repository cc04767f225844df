cmake_minimum_required(VERSION 3.25)
project(rdma-fuse VERSION 0.1.0 DESCRIPTION "NFS over RDMA client in user space" LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O2 -fno-plt -DNDEBUG")

option(BUILD_TESTING "Build the tests and the benchmark" OFF)
set(SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # False alarms of g++ 12: on a lambda in a coroutine in a unity build, and on "literal" + std::string.
  add_compile_options(-Wno-subobject-linkage -Wno-restrict)
endif()
if(SANITIZE)
  add_compile_options(-fsanitize=${SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${SANITIZE})
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(Boost CONFIG REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(tl-expected REQUIRED)

# expose(TARGET PATH...): lets the target, and those that link it, include these folders or headers. The
# source tree as a whole is on no include path, so an include against the order of the layers does not compile.
function(expose target)
  set(root ${PROJECT_BINARY_DIR}/include/${target})
  file(REMOVE_RECURSE ${root})
  foreach(path ${ARGN})
    get_filename_component(source ${path} ABSOLUTE)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
    get_filename_component(folder ${root}/${name} DIRECTORY)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK ${source} ${root}/${name} SYMBOLIC)
  endforeach()
  set_property(TARGET ${target} APPEND PROPERTY INCLUDE_DIRECTORIES ${root})
  target_include_directories(${target} INTERFACE ${root})
endfunction()

# layer(TARGET FOLDER [EXCEPT file...]): a library of a folder's sources. They need mostly the same headers,
# so they are compiled as one.
function(layer target folder)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "" EXCEPT)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp)
  list(REMOVE_ITEM sources ${ARG_EXCEPT})
  add_library(${target} STATIC ${sources})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  expose(${target} ${folder})
endfunction()

foreach(folder base xprt nfs fuse)
  add_subdirectory(${folder})
endforeach()

include(GNUInstallDirs)
add_subdirectory(man)
add_subdirectory(packaging)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tools)
endif()
