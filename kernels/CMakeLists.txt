add_library(poolserve_core STATIC core/buffer_pool.cc core/cache_folder.cc core/segment_table.cc
                                  core/tensor.cc)
target_include_directories(poolserve_core PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_features(poolserve_core PUBLIC cxx_std_20)
target_link_libraries(poolserve_core PUBLIC absl::inlined_vector absl::statusor absl::strings
                                            Threads::Threads)

add_subdirectory(cpu)
if(POOLSERVE_BUILD_OPENCL OR (POOLSERVE_BUILD_SERVICE AND POOLSERVE_BUILD_PROGRAMS))
  add_subdirectory(opencl)
endif()
