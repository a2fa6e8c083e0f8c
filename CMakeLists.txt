cmake_minimum_required(VERSION 3.25)
project(poolserve VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Pooling and reduction of tensors over gRPC")

option(POOLSERVE_BUILD_SERVICE "Build the parts that need gRPC" ON)
option(POOLSERVE_BUILD_PROGRAMS "Among those, build the server and poolctl" ${PROJECT_IS_TOP_LEVEL})
option(POOLSERVE_BUILD_OPENCL "Build the OpenCL backend even without the programs" OFF)
option(POOLSERVE_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(POOLSERVE_BUILD_FUZZERS "Link the fuzzers, which takes Clang" OFF)
option(POOLSERVE_ONE_SIMD_TARGET "Build the baseline SIMD target alone, for a faster build" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# GCC takes the unused part of an absl::InlinedVector for an uninitialized value.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

find_package(Threads REQUIRED)
find_package(absl REQUIRED)

add_subdirectory(kernels)
add_subdirectory(engine)

if(POOLSERVE_BUILD_SERVICE)
  add_subdirectory(proto)
  add_subdirectory(formats)
  add_subdirectory(clients/cpp)
  if(POOLSERVE_BUILD_PROGRAMS)
    add_subdirectory(server)
    add_subdirectory(clients/cli)
  endif()
endif()

if(POOLSERVE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples/cpp)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/install.cmake)
endif()
