find_package(OpenCL REQUIRED)

# The kernels' text goes into the library, and a change to it configures the build again.
foreach(file params.h cl/common.cl cl/elements.cl cl/groups.cl cl/reducers.cl cl/workers.cl
             cl/finish.cl cl/fold.cl cl/combine.cl cl/strip.cl cl/tile.cl cl/normalize.cl)
  cmake_path(GET file STEM name)
  file(READ ${file} cl_${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
configure_file(sources.cc.in sources.cc @ONLY)

add_library(
  poolserve_opencl STATIC
  algorithms.cc arithmetic.cc batch.cc device_kernel.cc device_memory.cc device_queue.cc
  fold_passes.cc opencl_backend.cc program_store.cc session.cc vector_layout.cc window_passes.cc
  ${CMAKE_CURRENT_BINARY_DIR}/sources.cc)
add_library(poolserve::opencl ALIAS poolserve_opencl)
target_link_libraries(poolserve_opencl PUBLIC poolserve_core PRIVATE absl::cleanup OpenCL::OpenCL)
