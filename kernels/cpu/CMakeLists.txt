find_package(hwy REQUIRED)

set(simd_sources
    simd/argument_loops.cc simd/convert.cc simd/extreme_loops.cc simd/finish.cc
    simd/float_sum_loops.cc simd/integer_loops.cc simd/statistic_loops.cc simd/term_maps.cc
    simd_target.cc)
add_library(
  poolserve_cpu STATIC
  ${simd_sources} box_fold.cc box_program.cc broadcast.cc cpu_backend.cc cpu_execution.cc
  cpu_kernel.cc line_tables.cc op_data.cc passes.cc recipe.cc row_list.cc schedule.cc
  sweep_builder.cc tile_runner.cc tiling.cc wide_integers.cc)
target_link_libraries(poolserve_cpu PUBLIC poolserve_core PRIVATE hwy::hwy absl::fixed_array absl::function_ref)

# No fused multiply-add unless asked for: a result's bits must not depend on which copy of a loop
# computed it. The rest lets plain loops be vectorised, and changes no value.
target_compile_options(poolserve_cpu PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_property(SOURCE simd/convert.cc simd/finish.cc simd/term_maps.cc row_list.cc APPEND
               PROPERTY COMPILE_OPTIONS -fvect-cost-model=dynamic)
endif()

# Three targets on x86-64, of which SSSE3 is the baseline. AVX-512 counts from Ice Lake and Zen 4,
# which can permute bytes.
set(one_target ${POOLSERVE_ONE_SIMD_TARGET})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_property(SOURCE ${simd_sources} APPEND PROPERTY COMPILE_OPTIONS -mssse3)
  target_compile_definitions(
    poolserve_cpu PRIVATE HWY_WANT_AVX3_DL
                          "HWY_DISABLED_TARGETS=(~(HWY_AVX3_DL|HWY_AVX2|HWY_SSSE3))")
else()
  set(one_target ON)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # Highway marks its functions +crypto, and GCC will not inline them into implicit constructors
  # that lack the mark. No such instruction is used.
  set_property(SOURCE ${simd_sources} APPEND PROPERTY COMPILE_OPTIONS -march=armv8-a+crypto)
endif()
if(one_target)
  target_compile_definitions(poolserve_cpu PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()
