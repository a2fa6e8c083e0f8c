// The Khronos C++ bindings, held to OpenCL 1.2. They throw cl::Error, which stops at the backend.

#ifndef POOLSERVE_KERNELS_OPENCL_BINDINGS_H_
#define POOLSERVE_KERNELS_OPENCL_BINDINGS_H_

#define CL_HPP_ENABLE_EXCEPTIONS
#define CL_HPP_MINIMUM_OPENCL_VERSION 120
#define CL_HPP_TARGET_OPENCL_VERSION 120
#include <CL/opencl.hpp>
#include <string>

namespace poolserve::opencl {

inline bool IsLackOfMemory(const cl::Error& error) {
  return error.err() == CL_MEM_OBJECT_ALLOCATION_FAILURE || error.err() == CL_OUT_OF_HOST_MEMORY;
}

inline std::string Describe(const cl::Error& error) {
  return std::string(error.what()) + " gave OpenCL error " + std::to_string(error.err());
}

}  // namespace poolserve::opencl

#endif  // POOLSERVE_KERNELS_OPENCL_BINDINGS_H_
