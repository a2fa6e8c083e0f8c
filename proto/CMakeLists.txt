# Current releases of Protocol Buffers must be found by their own package file, which knows their
# dependencies. Debian 12's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()

# Messages only: the server and the C++ client both call gRPC with raw bytes.
function(poolserve_add_protos target)
  set(generated)
  foreach(proto IN LISTS ARGN)
    cmake_path(REMOVE_EXTENSION proto OUTPUT_VARIABLE stem)
    list(APPEND generated ${CMAKE_CURRENT_BINARY_DIR}/${stem}.pb.cc
                          ${CMAKE_CURRENT_BINARY_DIR}/${stem}.pb.h)
  endforeach()
  add_custom_command(
    OUTPUT ${generated}
    COMMAND protobuf::protoc -I. --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${ARGN}
    DEPENDS ${ARGN}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)
  add_library(${target} STATIC ${generated})
  target_include_directories(${target} SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()

poolserve_add_protos(poolserve_proto poolserve/v1/model.proto poolserve/v1/service.proto
                     poolserve/v1/step.proto poolserve/v1/tensor.proto)
poolserve_add_protos(poolserve_health_proto grpc/health/v1/health.proto)
poolserve_add_protos(poolserve_server_proto grpc/reflection/v1/reflection.proto
                     inference/inference.proto)
