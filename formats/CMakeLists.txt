add_library(poolserve_formats STATIC convert.cc json.cc model.cc npy.cc token.cc wire.cc)
target_link_libraries(poolserve_formats PUBLIC poolserve_proto poolserve_engine)

find_package(gRPC CONFIG REQUIRED)
add_library(poolserve_grpc_bytes STATIC grpc_bytes.cc)
target_link_libraries(poolserve_grpc_bytes PUBLIC poolserve_formats gRPC::grpc++)
