find_package(GTest REQUIRED)

# One GoogleTest program: poolserve_test(NAME SOURCES ... LIBRARIES ...)
function(poolserve_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  # GCC's false warning about inlined vectors takes this form for steps written in place.
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-uninitialized>)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

add_subdirectory(support)
add_subdirectory(bench)

poolserve_test(kernel_test SOURCES unit/cpu_kernel_test.cc unit/oracle_test.cc
               LIBRARIES poolserve_test_support)
poolserve_test(engine_test SOURCES unit/choice_test.cc unit/engine_test.cc unit/scheduler_test.cc
               LIBRARIES poolserve_test_support)
poolserve_test(repeatability_test SOURCES unit/repeatability_test.cc
               LIBRARIES poolserve_test_support)

if(TARGET poolserve_server)
  add_library(poolserve_wire_check STATIC support/wire_check.cc)
  target_link_libraries(poolserve_wire_check PUBLIC poolserve_formats poolserve_server_proto)
  poolserve_test(server_test SOURCES unit/formats_test.cc unit/server_test.cc
                 LIBRARIES poolserve_server poolserve_wire_check)
  add_subdirectory(load)
  add_subdirectory(opencl)
  add_subdirectory(fuzz)
endif()
