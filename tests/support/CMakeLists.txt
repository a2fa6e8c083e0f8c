# The oracle and the random cases. They need no engine.
add_library(poolserve_oracle STATIC fold.cc groups.cc host_tensor.cc oracle.cc random_case.cc
                                    random_data.cc test_case.cc)
target_link_libraries(poolserve_oracle PUBLIC poolserve_core PRIVATE absl::str_format)

add_library(poolserve_test_support STATIC engine_check.cc guarded_memory.cc)
target_link_libraries(poolserve_test_support PUBLIC poolserve_oracle poolserve::engine)
