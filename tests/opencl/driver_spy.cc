#include "tests/opencl/driver_spy.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

using poolserve::test::driver;

namespace {

bool TakeOne(std::atomic<int>& count) {
  int left = count;
  while (left > 0 && !count.compare_exchange_weak(left, left - 1)) {
  }
  return left > 0;
}

}  // namespace

extern "C" {

decltype(clCreateBuffer) __real_clCreateBuffer;
decltype(clCreateProgramWithSource) __real_clCreateProgramWithSource;
decltype(clEnqueueNDRangeKernel) __real_clEnqueueNDRangeKernel;
decltype(clEnqueueReadBuffer) __real_clEnqueueReadBuffer;
decltype(clEnqueueWriteBuffer) __real_clEnqueueWriteBuffer;
decltype(clGetDeviceInfo) __real_clGetDeviceInfo;

cl_mem __wrap_clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void* host,
                             cl_int* error) {
  ++driver.allocations;
  if (!TakeOne(driver.failing_allocations)) {
    return __real_clCreateBuffer(context, flags, size, host, error);
  }
  *error = CL_MEM_OBJECT_ALLOCATION_FAILURE;
  return nullptr;
}

cl_program __wrap_clCreateProgramWithSource(cl_context context, cl_uint count, const char** texts,
                                            const size_t* lengths, cl_int* error) {
  ++driver.compiles;
  driver.holds_compiles.wait(true);
  return __real_clCreateProgramWithSource(context, count, texts, lengths, error);
}

cl_int __wrap_clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                                     const size_t* offset, const size_t* global,
                                     const size_t* local, cl_uint waits, const cl_event* wait_list,
                                     cl_event* event) {
  ++driver.launches;
  if (TakeOne(driver.failing_launches)) return CL_OUT_OF_RESOURCES;
  return __real_clEnqueueNDRangeKernel(queue, kernel, rank, offset, global, local, waits, wait_list,
                                       event);
}

cl_int __wrap_clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks,
                                  size_t offset, size_t size, void* to, cl_uint waits,
                                  const cl_event* wait_list, cl_event* event) {
  ++driver.downloads;
  return __real_clEnqueueReadBuffer(queue, buffer, blocks, offset, size, to, waits, wait_list,
                                    event);
}

cl_int __wrap_clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks,
                                   size_t offset, size_t size, const void* from, cl_uint waits,
                                   const cl_event* wait_list, cl_event* event) {
  ++driver.uploads;
  driver.holds_uploads.wait(true);
  return __real_clEnqueueWriteBuffer(queue, buffer, blocks, offset, size, from, waits, wait_list,
                                     event);
}

cl_int __wrap_clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t size, void* value,
                              size_t* written) {
  const cl_int error = __real_clGetDeviceInfo(device, name, size, value, written);
  if (name == CL_DEVICE_MAX_MEM_ALLOC_SIZE && driver.max_buffer_bytes > 0) {
    *static_cast<cl_ulong*>(value) = driver.max_buffer_bytes;
  }
  return error;
}

}  // extern "C"
