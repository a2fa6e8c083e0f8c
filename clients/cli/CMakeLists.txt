find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(poolctl arguments.cc commands.cc inputs.cc local.cc main.cc report.cc step_flags.cc)
target_compile_definitions(poolctl PRIVATE POOLSERVE_VERSION="${PROJECT_VERSION}")
target_link_libraries(poolctl PRIVATE poolserve::client poolserve::engine poolserve::opencl
                                      absl::cleanup absl::str_format CLI11::CLI11
                                      nlohmann_json::nlohmann_json)
# Optimising CLI11's templates would take longer than all the parsing that they will ever do.
set_source_files_properties(arguments.cc PROPERTIES COMPILE_OPTIONS -O0)
