find_package(CLI11 REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp REQUIRED)
find_package(spdlog REQUIRED)

add_library(
  poolserve_server STATIC
  access.cc admission.cc dispatcher.cc event_loop.cc exchange.cc frontend.cc gauges.cc grpc_call.cc
  guarded_mapping.cc inference_exchange.cc inference_service.cc listener.cc log.cc machine.cc
  metrics.cc native_exchange.cc native_service.cc options.cc program_cache.cc region_store.cc
  resident_store.cc server.cc standard_services.cc state.cc upload.cc)
target_compile_definitions(poolserve_server PUBLIC POOLSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(
  poolserve_server
  PUBLIC poolserve_grpc_bytes poolserve_server_proto absl::flat_hash_map
  PRIVATE poolserve_health_proto OpenSSL::SSL prometheus-cpp::pull spdlog::spdlog)
if(TARGET absl::log_initialize)
  target_link_libraries(poolserve_server PRIVATE absl::log_initialize absl::log_sink_registry)
endif()

add_executable(poolserve flags.cc main.cc)
target_link_libraries(poolserve PRIVATE poolserve_server poolserve_cpu poolserve_opencl CLI11::CLI11
                                        absl::synchronization)
