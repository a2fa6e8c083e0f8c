add_library(
  poolserve_engine STATIC
  algorithm_choice.cc device.cc device_choice.cc device_monitor.cc device_probe.cc engine.cc
  lowering.cc plan_source.cc planner.cc profiler.cc program.cc request_task.cc scheduler.cc
  shape_inference.cc)
add_library(poolserve::engine ALIAS poolserve_engine)
# The engine's code needs only the core. Whoever links it also gets the backend to hand to it.
target_link_libraries(poolserve_engine PUBLIC poolserve_core absl::any_invocable
                      PRIVATE absl::flat_hash_map absl::str_format INTERFACE poolserve_cpu)
