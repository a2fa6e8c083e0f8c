find_package(benchmark REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(poolserve_trial STATIC streaming_pass.cc trial.cc workload.cc)
target_link_libraries(poolserve_trial PUBLIC poolserve_oracle poolserve::engine
                                      PRIVATE hwy::hwy nlohmann_json::nlohmann_json)

add_executable(kernel_bench kernel_bench.cc)
target_compile_definitions(kernel_bench
                           PRIVATE POOLSERVE_WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/workloads.jsonl")
target_link_libraries(kernel_bench PRIVATE poolserve_trial absl::flags_parse benchmark::benchmark)

add_library(trial_api MODULE trial_api.cc)
target_link_libraries(trial_api PRIVATE poolserve_trial)
