#include "backends/opencl/api.h"

#include "base/error.h"
#include "base/os/shared_library.h"

namespace suri::opencl {
namespace {

Api open_api() {
  os::SharedLibrary library(os::SharedLibrary::Name::opencl);
  const auto find = [&](const char* name, auto& function) {
    if (library.find(name, function)) return;
    fail("cannot open OpenCL ({}); install its loader and the OpenCL driver for your GPU",
         library.problem());
  };
  Api api{};
  find("clGetPlatformIDs", api.get_platform_ids);
  find("clGetDeviceIDs", api.get_device_ids);
  find("clGetDeviceInfo", api.get_device_info);
  find("clCreateContext", api.create_context);
  find("clCreateCommandQueue", api.create_command_queue);
  find("clCreateBuffer", api.create_buffer);
  find("clCreateProgramWithSource", api.create_program_with_source);
  find("clBuildProgram", api.build_program);
  find("clGetProgramBuildInfo", api.get_program_build_info);
  find("clCreateKernel", api.create_kernel);
  find("clSetKernelArg", api.set_kernel_arg);
  find("clEnqueueNDRangeKernel", api.enqueue_nd_range_kernel);
  find("clEnqueueReadBuffer", api.enqueue_read_buffer);
  find("clEnqueueWriteBuffer", api.enqueue_write_buffer);
  find("clEnqueueCopyBuffer", api.enqueue_copy_buffer);
  find("clFlush", api.flush);
  find("clFinish", api.finish);
  find("clReleaseContext", api.release_context);
  find("clReleaseCommandQueue", api.release_command_queue);
  find("clReleaseMemObject", api.release_mem_object);
  find("clReleaseProgram", api.release_program);
  find("clReleaseKernel", api.release_kernel);
  return api;
}

std::string_view meaning_of(Status status) {
  switch (status) {
    case -2:
      return "the device is not available";
    case -4:
      return "the device is out of memory";
    case -5:
      return "the device has failed or is out of resources";
    case -6:
      return "the system is out of memory";
    case -54:
      return "the device cannot run a workgroup of this size";
    default:
      return "the driver refuses";
  }
}

}  // namespace

const Api& api() {
  static const Api opened = open_api();
  return opened;
}

void check(Status status, std::string_view action) {
  if (status != 0) fail("cannot {}: {} (OpenCL error {})", action, meaning_of(status), status);
}

}  // namespace suri::opencl
