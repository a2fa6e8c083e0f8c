add_library(poolserve_engine INTERFACE)
add_library(poolserve::engine ALIAS poolserve_engine)
target_link_libraries(poolserve_engine INTERFACE poolserve_core absl::any_invocable)
