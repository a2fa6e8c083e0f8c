add_library(poolserve_client STATIC client.cc connection.cc load_generator.cc request.cc
                                    shared_memory.cc)
add_library(poolserve::client ALIAS poolserve_client)
target_link_libraries(poolserve_client PUBLIC poolserve_formats
                                       PRIVATE poolserve_grpc_bytes poolserve_health_proto)
