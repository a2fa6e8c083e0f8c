# Only Clang can link these. Other builds list them all the same, for clang-tidy.
function(poolserve_fuzzer name)
  if(POOLSERVE_BUILD_FUZZERS)
    add_executable(${name} ${name}.cc)
    target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name} OBJECT EXCLUDE_FROM_ALL ${name}.cc)
  endif()
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

poolserve_fuzzer(npy_fuzzer poolserve_formats)
poolserve_fuzzer(request_fuzzer poolserve_test_support)
poolserve_fuzzer(wire_fuzzer poolserve_wire_check)

# The same build runs other tests under the sanitizers. What no fuzzer reaches compiles much faster
# like this.
if(POOLSERVE_BUILD_FUZZERS)
  foreach(target poolserve poolserve_client poolserve_grpc_bytes poolserve_health_proto
                 poolserve_server poolserve_server_process engine_test server_test stress_test)
    target_compile_options(${target} PRIVATE -O0 -fno-sanitize=fuzzer-no-link)
  endforeach()

  # With every check, the unrolled SIMD loops take minutes to compile. They keep those of addresses
  # and of arithmetic.
  file(GLOB loops ${PROJECT_SOURCE_DIR}/kernels/cpu/simd/*.cc)
  set_property(
    SOURCE ${loops} TARGET_DIRECTORY poolserve_cpu APPEND
    PROPERTY COMPILE_OPTIONS
             -fno-sanitize=fuzzer-no-link,null,alignment,pointer-overflow,object-size,vptr
             -fsanitize-address-outline-instrumentation -fno-sanitize-address-use-after-scope)
endif()
