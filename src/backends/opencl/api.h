#pragma once

// The part of OpenCL 1.2 that suri calls. Its loader is opened at run time, so that suri starts
// without one. The calls take only numbers and handles, so the build needs no headers either.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace suri::opencl {

/// A platform, device, context, queue, buffer, program or kernel.
using Handle = void*;
using Status = int32_t;
using Release = Status (*)(Handle);
using Owned = std::unique_ptr<void, Release>;

/// Each member is the function whose name is `cl` and those words. A `void*` that is not a `Handle`
/// is data, or an event, a callback or its argument, which are always null.
struct Api {
  Status (*get_platform_ids)(uint32_t room, Handle* platforms, uint32_t* count);
  Status (*get_device_ids)(Handle platform, uint64_t types, uint32_t room, Handle* devices,
                           uint32_t* count);
  Status (*get_device_info)(Handle device, uint32_t what, size_t room, void* value, size_t* size);
  Handle (*create_context)(const intptr_t* properties, uint32_t count, const Handle* devices, void*,
                           void*, Status*);
  Handle (*create_command_queue)(Handle context, Handle device, uint64_t properties, Status*);
  Handle (*create_buffer)(Handle context, uint64_t flags, size_t bytes, void*, Status*);
  Handle (*create_program_with_source)(Handle context, uint32_t count, const char** texts,
                                       const size_t* sizes, Status*);
  Status (*build_program)(Handle program, uint32_t count, const Handle* devices,
                          const char* options, void*, void*);
  Status (*get_program_build_info)(Handle program, Handle device, uint32_t what, size_t room,
                                   void* value, size_t* size);
  Handle (*create_kernel)(Handle program, const char* name, Status*);
  Status (*set_kernel_arg)(Handle kernel, uint32_t index, size_t size, const void* value);
  Status (*enqueue_nd_range_kernel)(Handle queue, Handle kernel, uint32_t dimensions,
                                    const size_t* offset, const size_t* threads,
                                    const size_t* group_threads, uint32_t events, void*, void*);
  Status (*enqueue_read_buffer)(Handle queue, Handle buffer, uint32_t waits, size_t offset,
                                size_t bytes, void* target, uint32_t events, void*, void*);
  Status (*enqueue_write_buffer)(Handle queue, Handle buffer, uint32_t waits, size_t offset,
                                 size_t bytes, const void* source, uint32_t events, void*, void*);
  Status (*enqueue_copy_buffer)(Handle queue, Handle source, Handle target, size_t source_offset,
                                size_t target_offset, size_t bytes, uint32_t events, void*, void*);
  Status (*flush)(Handle queue);
  Status (*finish)(Handle queue);
  Release release_context;
  Release release_command_queue;
  Release release_mem_object;
  Release release_program;
  Release release_kernel;
};

/// Throws, naming the cause, if there is no loader.
const Api& api();

/// Throws unless `status` is a success. `action` follows "cannot".
void check(Status status, std::string_view action);

/// The answer of a function that first gives the size of some text, and then the text.
template <class Get>
std::string text_from(const Get& get) {
  size_t size = 0;
  if (get(0, nullptr, &size) != 0) return "";
  std::string text(size, '\0');
  if (get(size, text.data(), nullptr) != 0) return "";
  text.resize(text.find_last_not_of(std::string_view("\0 \n", 3)) + 1);
  return text;
}

}  // namespace suri::opencl
