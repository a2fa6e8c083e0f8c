find_package(benchmark REQUIRED)

add_library(poolserve_server_process STATIC server_process.cc)
target_link_libraries(poolserve_server_process PUBLIC poolserve::client absl::flags_parse
                                                      absl::str_format)

add_library(planted_leak MODULE planted_leak.cc)
add_executable(stress_test stress_test.cc)
target_compile_definitions(stress_test PRIVATE PLANTED_LEAK="$<TARGET_FILE:planted_leak>")
target_link_libraries(stress_test PRIVATE poolserve_server_process GTest::gtest)
add_dependencies(stress_test poolserve planted_leak)
add_test(NAME robustness_test COMMAND stress_test --gtest_filter=Robustness.*)

add_executable(metrics_bench metrics_bench.cc)
target_link_libraries(metrics_bench PRIVATE poolserve_server benchmark::benchmark)

add_executable(service_bench service_bench.cc)
target_link_libraries(service_bench PRIVATE poolserve_server_process poolserve_grpc_bytes
                                            poolserve_server_proto)

# `./dev bench-service` installs it there.
set(POOLSERVE_ONNXRUNTIME ${PROJECT_SOURCE_DIR}/build/onnxruntime
    CACHE PATH "Where ONNX Runtime is installed, for the baseline server")
if(EXISTS ${POOLSERVE_ONNXRUNTIME}/lib/libonnxruntime.so)
  find_package(gRPC CONFIG REQUIRED)
  set(stubs ${CMAKE_CURRENT_BINARY_DIR}/poolserve/v1/service.grpc.pb.cc)
  add_custom_command(
    OUTPUT ${stubs}
    COMMAND protobuf::protoc -I. --grpc_out=${CMAKE_CURRENT_BINARY_DIR}
            --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> poolserve/v1/service.proto
    DEPENDS ${PROJECT_SOURCE_DIR}/proto/poolserve/v1/service.proto
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/proto
    VERBATIM)
  find_path(ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h REQUIRED HINTS ${POOLSERVE_ONNXRUNTIME}/include
            PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  add_executable(baseline_server EXCLUDE_FROM_ALL baseline_server.cc ${stubs})
  target_include_directories(baseline_server SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}
                                                            ${ONNXRUNTIME_INCLUDE})
  target_link_libraries(baseline_server PRIVATE poolserve_proto gRPC::grpc++
                                                ${POOLSERVE_ONNXRUNTIME}/lib/libonnxruntime.so)
  # It needs the newer C++ library that was installed with it.
  target_link_directories(baseline_server PRIVATE ${POOLSERVE_ONNXRUNTIME}/lib)
endif()
