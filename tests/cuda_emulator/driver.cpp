// The entry points for devices, contexts, memory and modules.

#include "driver.h"

#include <cstdio>
#include <mutex>

namespace emulator {
namespace {

/// Never destroyed, because programs call the driver from their own static destructors.
Driver* the_driver = nullptr;
std::mutex the_lock;

/// Plain data, for the same reason.
thread_local struct {
  CUcontext contexts[64];
  size_t depth;
} stack;

struct ErrorText {
  CUresult result;
  const char* name;
  const char* meaning;
};

#define ERROR_TEXT(result, meaning) \
  { result, #result, meaning }
constexpr ErrorText kErrorTexts[] = {
    ERROR_TEXT(CUDA_SUCCESS, "no error"),
    ERROR_TEXT(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    ERROR_TEXT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    ERROR_TEXT(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialized"),
    ERROR_TEXT(CUDA_ERROR_DEVICE_UNAVAILABLE, "the device is busy"),
    ERROR_TEXT(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, "the driver's parts do not match"),
    ERROR_TEXT(CUDA_ERROR_NO_DEVICE, "there is no CUDA device"),
    ERROR_TEXT(CUDA_ERROR_INVALID_DEVICE, "there is no such device"),
    ERROR_TEXT(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    ERROR_TEXT(CUDA_ERROR_INVALID_PTX, "the PTX did not compile"),
    ERROR_TEXT(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is too new"),
    ERROR_TEXT(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_STATE, "not allowed in this state"),
    ERROR_TEXT(CUDA_ERROR_NOT_FOUND, "there is no such symbol"),
    ERROR_TEXT(CUDA_ERROR_NOT_READY, "not ready"),
    ERROR_TEXT(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel accessed an illegal address"),
    ERROR_TEXT(CUDA_ERROR_LAUNCH_TIMEOUT, "a kernel timed out"),
    ERROR_TEXT(CUDA_ERROR_MISALIGNED_ADDRESS, "a kernel accessed a misaligned address"),
    ERROR_TEXT(CUDA_ERROR_INVALID_ADDRESS_SPACE, "a kernel accessed the wrong address space"),
    ERROR_TEXT(CUDA_ERROR_LAUNCH_FAILED, "a kernel failed"),
    ERROR_TEXT(CUDA_ERROR_NOT_SUPPORTED, "not supported"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error spoiled the capture"),
    ERROR_TEXT(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture")};

CUresult describe_error(CUresult result, const char* ErrorText::*field, const char** text) {
  *text = nullptr;
  for (const ErrorText& known : kErrorTexts) {
    if (known.result == result) *text = known.*field;
  }
  return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUctx_st& context_of(CUdevice device) {
  require(device >= 0 && device < std::ssize(driver().contexts), "no such device",
          CUDA_ERROR_INVALID_DEVICE);
  return driver().contexts[device];
}

int attribute_of(const DeviceModel& model, CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return model.generation / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return model.generation % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return driver().settings.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return model.block_shared << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return model.multiprocessor_shared << 10;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
      return driver().settings.is_integrated;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_MODE:
      return 0;
    default:
      throw Fault{CUDA_ERROR_NOT_SUPPORTED, format("attribute %d is not emulated", attribute)};
  }
}

size_t free_bytes() {
  const size_t used = driver().heap.bytes_in_use(current().device);
  return std::max(driver().settings.memory_bytes, used) - used;
}

Allocation& allocate(Context& context, size_t bytes, bool is_pinned) {
  forbid_during_capture(context);
  require(bytes > 0, "an allocation of 0 bytes");
  if (driver().faults.fails_allocation() || (!is_pinned && bytes > free_bytes())) {
    throw Fault{CUDA_ERROR_OUT_OF_MEMORY};
  }
  return driver().heap.allocate(bytes, current().device, is_pinned);
}

void release(Context& context, uint64_t address, bool is_pinned) {
  forbid_during_capture(context);
  if (address == 0) return;
  const Allocation* allocation = driver().heap.below(address);
  require(allocation && allocation->address == address && allocation->is_pinned == is_pinned,
          "not the start of an allocation of this kind");
  synchronize(context);
  driver().heap.free(address);
}

CUfunc_st load_function(const char* ptx) {
  Heap& heap = driver().heap;
  auto kernel = std::make_shared<Kernel>();
  Flow flow = parse(ptx, heap.next_address(), *kernel);
  const int generation = current().model.generation;
  if (kernel->exact_target ? kernel->target != generation : kernel->target > generation) {
    throw Fault{CUDA_ERROR_INVALID_PTX,
                format(".target sm_%d%s does not run on sm_%d", kernel->target,
                       kernel->exact_target ? "a" : "", generation)};
  }
  fold(flow);
  lay_out(flow, *kernel);
  const Allocation& variables = heap.allocate(kernel->variables.size(), current().device, false);
  std::copy(kernel->variables.begin(), kernel->variables.end(), variables.data.get());
  return {kernel, variables.address, static_cast<int>((48 << 10) - kernel->static_shared_bytes)};
}

}  // namespace

Driver& driver() {
  require(the_driver, "cuInit has not succeeded", CUDA_ERROR_NOT_INITIALIZED);
  return *the_driver;
}

CUctx_st& current() {
  driver();
  require(stack.depth > 0 && stack.contexts[stack.depth - 1]->contents,
          "this thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
  return *stack.contexts[stack.depth - 1];
}

CUresult call(const char* name, const std::function<void()>& body) {
  const std::lock_guard lock(the_lock);
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Fault& fault) {
    // What a correct program can meet, such as a lack of memory, has no message.
    if (!fault.message.empty()) {
      std::fprintf(stderr, "CUDA emulator: %s: %s\n", name, fault.message.c_str());
    }
    return fault.result;
  }
}

CUresult call_in_context(const char* name, const std::function<void(Context&)>& body) {
  return call(name, [&] {
    Context& context = *current().contents;
    if (context.sticky_error) throw Fault{context.sticky_error};
    body(context);
  });
}

}  // namespace emulator

using namespace emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0, "the flags must be 0");
    if (the_driver) return;
    require(__builtin_cpu_supports("avx2"), "the emulator needs AVX2", CUDA_ERROR_NO_DEVICE);
    auto fresh = std::make_unique<Driver>();
    for (const DeviceModel& model : fresh->settings.devices) {
      fresh->contexts.push_back({static_cast<int>(fresh->contexts.size()), model});
    }
    if (fresh->contexts.empty()) throw Fault{CUDA_ERROR_NO_DEVICE};
    if (const int error = fresh->faults.start_error()) throw Fault{static_cast<CUresult>(error)};
    the_driver = fresh.release();
  });
}

CUresult cuDriverGetVersion(int* version) {
  *version = 13000;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult result, const char** text) {
  return describe_error(result, &ErrorText::name, text);
}

CUresult cuGetErrorString(CUresult result, const char** text) {
  return describe_error(result, &ErrorText::meaning, text);
}

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { *count = static_cast<int>(driver().contexts.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return call(__func__, [&] { *device = context_of(ordinal).device; });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  return call(__func__, [&] {
    std::snprintf(name, size, "Emulated sm_%d", context_of(device).model.generation);
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return call(__func__, [&] {
    *uuid = {};
    std::snprintf(uuid->bytes, sizeof uuid->bytes, "emu %d", context_of(device).device);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call(__func__, [&] { *value = attribute_of(context_of(device).model, attribute); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return call(__func__, [&] {
    context_of(device);
    *bytes = driver().settings.memory_bytes;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* handle, CUdevice device) {
  return call(__func__, [&] {
    CUctx_st& context = context_of(device);
    if (driver().faults.is_busy(device)) throw Fault{CUDA_ERROR_DEVICE_UNAVAILABLE};
    if (context.users++ == 0) {
      context.contents = std::make_unique<Context>(Context{{driver().heap, device}});
    }
    *handle = &context;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return call(__func__, [&] {
    CUctx_st& context = context_of(device);
    require(context.users > 0, "the context is not retained", CUDA_ERROR_INVALID_CONTEXT);
    if (--context.users > 0) return;
    context.contents.reset();
    driver().heap.free_all(device);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return call(__func__, [&] {
    require(context && context->contents, "the context is not retained",
            CUDA_ERROR_INVALID_CONTEXT);
    require(stack.depth < std::size(stack.contexts), "contexts are pushed and never popped");
    stack.contexts[stack.depth++] = context;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return call(__func__, [&] {
    require(stack.depth > 0, "this thread has no current context", CUDA_ERROR_INVALID_CONTEXT);
    --stack.depth;
    if (context) *context = stack.contexts[stack.depth];
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call_in_context(__func__, [&](Context&) {
    *free = free_bytes();
    *total = driver().settings.memory_bytes;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call_in_context(__func__,
                         [&](Context& c) { *address = allocate(c, bytes, false).address; });
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned flags) {
  return call_in_context(__func__, [&](Context& context) {
    require(flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED, "unknown flags");
    *pointer = allocate(context, bytes, true).data.get();
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return call_in_context(__func__, [&](Context& context) { release(context, address, false); });
}

CUresult cuMemFreeHost(void* pointer) {
  return call_in_context(__func__, [&](Context& context) {
    release(context, reinterpret_cast<uint64_t>(pointer), true);
  });
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  return call_in_context(__func__, [&](Context& context) {
    if (driver().faults.fails_allocation()) throw Fault{CUDA_ERROR_OUT_OF_MEMORY};
    char* log = nullptr;
    size_t log_bytes = 0;
    for (unsigned i = 0; i < count; ++i) {
      if (options[i] == CU_JIT_ERROR_LOG_BUFFER) {
        log = static_cast<char*>(values[i]);
      } else {
        require(options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, "an option that is not emulated");
        log_bytes = static_cast<unsigned>(reinterpret_cast<uintptr_t>(values[i]));
      }
    }
    try {
      *module = context.modules.add(
          {context.functions.add(load_function(static_cast<const char*>(image)))});
    } catch (const Fault& fault) {
      if (log) std::snprintf(log, log_bytes, "%s", fault.message.c_str());
      throw;
    }
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return call_in_context(__func__, [&](Context& context) {
    CUfunction function = context.modules.at(module).function;
    synchronize(context);
    driver().heap.free(function->variables);
    context.functions.remove(function);
    context.modules.remove(module);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return call_in_context(__func__, [&](Context& context) {
    require(context.modules.at(module).function->kernel->name == name, name, CUDA_ERROR_NOT_FOUND);
    *function = module->function;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return call_in_context(__func__, [&](Context& context) {
    const int fixed = static_cast<int>(context.functions.at(function).kernel->static_shared_bytes);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) {
      return require(value >= -1 && value <= 100, "the carveout is a percentage, or -1");
    }
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            "an attribute that is not emulated");
    require(value >= 0 && value <= (current().model.block_shared << 10) - fixed,
            "static and dynamic shared memory together are more than the device allows");
    function->most_dynamic_shared = value;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
