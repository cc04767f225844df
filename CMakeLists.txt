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
find_package(Boost REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(tl-expected REQUIRED)

# Each layer links only the one below it: fuse -> nfs -> xprt -> base.
foreach(layer base xprt nfs fuse)
  add_subdirectory(${layer})
endforeach()

include(GNUInstallDirs)
add_subdirectory(man)
add_subdirectory(packaging)

if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tools)
endif()
