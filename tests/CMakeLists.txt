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
poolserve_test(engine_test SOURCES unit/engine_test.cc unit/scheduler_test.cc
               LIBRARIES poolserve_test_support)
poolserve_test(repeatability_test SOURCES unit/repeatability_test.cc
               LIBRARIES poolserve_test_support)
