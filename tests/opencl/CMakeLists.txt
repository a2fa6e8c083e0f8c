find_package(nlohmann_json REQUIRED)
find_package(OpenCL REQUIRED)

poolserve_test(
  opencl_test SOURCES backend_test.cc conformance_test.cc devices.cc driver_spy.cc kernel_test.cc
  LIBRARIES poolserve_test_support poolserve_opencl poolserve_formats nlohmann_json::nlohmann_json
            OpenCL::OpenCL)
foreach(call clCreateBuffer clCreateProgramWithSource clEnqueueNDRangeKernel clEnqueueReadBuffer
             clEnqueueWriteBuffer clGetDeviceInfo)
  target_link_options(opencl_test PRIVATE LINKER:--wrap=${call})
endforeach()

# The tests read cases.jsonl from the folder that they run in.
set(variables XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/cache)
set_tests_properties(opencl_test PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests/e2e
                                            ENVIRONMENT "${variables};GTEST_FILTER=-Thorough*")

# A device that has a GPU's limits, and checks every access. It reports, but does not fail.
# Inlining is off, since it leaves an LLVM intrinsic that Oclgrind does not know.
add_test(NAME oclgrind_test
         COMMAND oclgrind --data-races --uniform-writes --check-api --max-errors 10
                 --max-wgsize 256 --local-mem-size 32768
                 --build-options "-cl-opt-disable -Dalways_inline=unused" $<TARGET_FILE:opencl_test>)
set_tests_properties(
  oclgrind_test PROPERTIES ENVIRONMENT ${variables}
                           ENVIRONMENT_MODIFICATION GTEST_FILTER=string_append::Specialized.*
                           FAIL_REGULAR_EXPRESSION "Kernel: |Oclgrind - |FATAL ERROR")

add_executable(device_bench device_bench.cc)
target_link_libraries(device_bench PRIVATE poolserve_trial poolserve_test_support poolserve_opencl
                                           absl::flags_parse absl::str_format)

add_executable(batching_bench batching_bench.cc devices.cc)
target_link_libraries(batching_bench PRIVATE poolserve_test_support poolserve_opencl
                                             absl::str_format)
