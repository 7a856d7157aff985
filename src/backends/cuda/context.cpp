#include "backends/cuda/context.h"

#include <algorithm>
#include <bit>
#include <exception>
#include <vector>

#include "backends/cuda/encoder.h"
#include "backends/cuda/specialize.h"
#include "base/error.h"
#include "base/os/machine.h"
#include "base/thread_pool.h"

namespace suri::cuda {
namespace {

/// The first that keeps overlapping launches in a graph.
constexpr int kOverlappingDriver = 12030;
/// A multiprocessor divides one memory between its cache and its blocks, and can change that only
/// when it is idle. So the kernels of a decoding step, which should overlap, all ask for this much.
constexpr int kDecodingSharedBytes = 128 * 1024;

bool has_tiles(const Kernel& kernel) {
  return kernel.settings.contains("tokens") && kernel.settings.at("tokens") > kMostStripTokens;
}

CUdeviceptr address_of(gpu::Range range) { return std::bit_cast<CUdeviceptr>(pointer_to(range)); }

class Allocation final : public gpu::Buffer {
 public:
  Allocation(Owned<void*> memory, uint64_t bytes, bool is_pinned)
      : memory_(std::move(memory)),
        range_{memory_.get(), 0, bytes,
               is_pinned ? static_cast<std::byte*>(memory_.get()) : nullptr} {}

  gpu::Range range() const override { return range_; }

 private:
  Owned<void*> memory_;
  gpu::Range range_;
};

class Graph final : public gpu::Recording {
 public:
  Graph(const Device& device, CUstream stream, CUgraphExec graph)
      : device_(device), stream_(stream), graph_(device.own(graph, driver().cuGraphExecDestroy)) {}

  void replay() override {
    const Device::Scope scope(device_);
    check(driver().cuGraphLaunch(graph_.get(), stream_), "start a step on the GPU");
  }

 private:
  const Device& device_;
  CUstream stream_;
  Owned<CUgraphExec> graph_;
};

Owned<CUstream> make_stream(const Device& device) {
  const Device::Scope scope(device);
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "make a CUDA stream");
  return device.own(stream, driver().cuStreamDestroy);
}

class CopyStream final : public gpu::CopyQueue {
 public:
  explicit CopyStream(const Device& device) : device_(device), stream_(make_stream(device)) {}

  void start(gpu::Range source, gpu::Range target) override {
    const Device::Scope scope(device_);
    check(driver().cuMemcpyHtoDAsync(address_of(target), source.data, source.bytes, stream_.get()),
          "copy to the GPU");
  }
  void wait() override {
    const Device::Scope scope(device_);
    check(driver().cuStreamSynchronize(stream_.get()), "copy to the GPU");
  }

 private:
  const Device& device_;
  Owned<CUstream> stream_;
};

}  // namespace

Context::Context(const CudaOptions& options)
    : index_(options.device),
      device_(options.device),
      chip_(device_.facts.chip.restricted_to(options.paths)),
      records_(options.switches.graphs) {
  chip_.allows_overlap = options.switches.overlap && driver().version >= kOverlappingDriver;
  chip_.allows_warpgroups = options.switches.wgmma;
  stream_ = make_stream(device_);
  // The counters must start as zeros, like pages.
  meeting_ = allocate(meeting_bytes(chip_) + sizeof(unsigned) * meeting_counters(chip_),
                      gpu::Memory::pages, "partial sums");
  wait();
}

Meeting Context::meeting() const {
  std::byte* start = pointer_to(meeting_->range());
  return {reinterpret_cast<float*>(start),
          reinterpret_cast<unsigned*>(start + meeting_bytes(chip_))};
}

std::string Context::name() const {
  return format("cuda:{} ({}{})", index_, device_.facts.info.description,
                chip_.sm == device_.facts.chip.sm ? "" : format(" as sm_{}", chip_.sm));
}

std::unique_ptr<gpu::Buffer> Context::allocate(uint64_t bytes, gpu::Memory memory,
                                               std::string_view what) {
  const Device::Scope scope(device_);
  if (memory == gpu::Memory::host) {
    void* pinned = nullptr;
    // Addresses are unified on every 64-bit system, so kernels use this very pointer.
    check(driver().cuMemHostAlloc(&pinned, bytes, CU_MEMHOSTALLOC_DEVICEMAP),
          format("pin {} of the system's memory for {}", format_bytes(bytes), what));
    return std::make_unique<Allocation>(device_.own(pinned, driver().cuMemFreeHost), bytes, true);
  }
  CUdeviceptr address = 0;
  const std::string action = format("take {} for {}", format_bytes(bytes), what);
  const CUresult result = driver().cuMemAlloc(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail("cannot {}: the GPU is out of memory; use a shorter context (-c) or fewer layers (-ngl)",
         action);
  }
  check(result, action);
  auto buffer = std::make_unique<Allocation>(
      device_.own(std::bit_cast<void*>(address), [address](void*) { driver().cuMemFree(address); }),
      bytes, false);
  if (memory == gpu::Memory::pages) {
    // Slots that were never written are multiplied by zero, so they must be finite.
    check(driver().cuMemsetD8Async(address, 0, bytes, stream_.get()), action);
  }
  return buffer;
}

void Context::copy(gpu::Range source, gpu::Range target) {
  const Device::Scope scope(device_);
  CUstream stream = stream_.get();
  if (source.data != nullptr) {
    check(driver().cuMemcpyHtoDAsync(address_of(target), source.data, source.bytes, stream),
          "copy to the GPU");
  } else if (target.data != nullptr) {
    check(driver().cuMemcpyDtoHAsync(target.data, address_of(source), source.bytes, stream),
          "copy from the GPU");
  } else {
    check(driver().cuMemcpyDtoDAsync(address_of(target), address_of(source), source.bytes, stream),
          "copy within the GPU");
  }
}

std::unique_ptr<gpu::CopyQueue> Context::open_copy_queue() {
  return std::make_unique<CopyStream>(device_);
}

void Context::wait() {
  const Device::Scope scope(device_);
  check(driver().cuStreamSynchronize(stream_.get()), "finish the GPU's work");
}

Context::Compiled Context::compile(const Kernel& kernel) const {
  const Device::Scope scope(device_);
  std::array<char, 1024> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values = {log.data(), std::bit_cast<void*>(log.size() - 1)};
  CUmodule module = nullptr;
  const CUresult result = driver().cuModuleLoadDataEx(
      &module, specialize(kernel, chip_).c_str(), options.size(), options.data(), values.data());
  std::replace(log.begin(), log.end(), '\n', ' ');
  check(result,
        format("compile the CUDA kernel {}{}{}", kernel.name, log[0] == 0 ? "" : ": ", log.data()));

  Compiled compiled{device_.own(module, driver().cuModuleUnload)};
  const std::string action = format("load the CUDA kernel {}", kernel.name);
  check(driver().cuModuleGetFunction(&compiled.function, module, std::string(kernel.name).c_str()),
        action);
  check(driver().cuFuncSetAttribute(
            compiled.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, chip_.shared_bytes),
        action);
  if (chip_.overlaps_kernels() && !has_tiles(kernel)) {
    const int percent = std::min(100, 100 * kDecodingSharedBytes / chip_.shared_bytes);
    check(driver().cuFuncSetAttribute(compiled.function,
                                      CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, percent),
          action);
  }
  return compiled;
}

void Context::compile(const gpu::Launches& launches) {
  std::vector<std::pair<const Kernel, Compiled>*> missing;
  for (const gpu::Launch& launch : launches) {
    auto* entry = &*compiled_.try_emplace(launch.kernel).first;
    if (!entry->second.module &&
        std::find(missing.begin(), missing.end(), entry) == missing.end()) {
      missing.push_back(entry);
    }
  }
  if (missing.empty()) return;
  // A kernel that is not yet in the driver's cache takes some tenths of a second.
  ThreadPool threads(std::min(os::usable_cores(), static_cast<int>(missing.size())));
  threads.for_ranges(std::ssize(missing), 1, [&](int64_t begin, int64_t end, int) {
    for (int64_t i = begin; i < end; ++i) missing[i]->second = compile(missing[i]->first);
  });
}

void Context::start(const gpu::Launch& launch, bool overlaps) {
  CUlaunchAttribute overlap{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(launch.grid[0]),
                              .gridDimY = static_cast<unsigned>(launch.grid[1]),
                              .gridDimZ = static_cast<unsigned>(launch.grid[2]),
                              .blockDimX = static_cast<unsigned>(launch.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(launch.shared_bytes),
                              .hStream = stream_.get(),
                              .attrs = &overlap,
                              .numAttrs = overlaps ? 1U : 0U};
  void* parameters = const_cast<gpu::Word*>(launch.parameters.data());
  const CUresult result = driver().cuLaunchKernelEx(&config, compiled_.at(launch.kernel).function,
                                                    &parameters, nullptr);
  if (result != CUDA_SUCCESS) {
    check(result, format("launch the CUDA kernel {}", launch.kernel.name));
  }
}

void Context::launch(const gpu::Launches& launches) {
  const Device::Scope scope(device_);
  for (size_t i = 0; i < launches.size(); ++i)
    start(launches[i], chip_.overlaps_kernels() && i > 0);
}

std::unique_ptr<gpu::Recording> Context::record(const gpu::Launches& launches) {
  constexpr std::string_view kAction = "record a CUDA graph";
  if (!records_) return nullptr;
  const Device::Scope scope(device_);
  CUstream stream = stream_.get();
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), kAction);
  // The capture must be ended whatever happens.
  std::exception_ptr failure;
  try {
    launch(launches);
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph graph = nullptr;
  CUresult result = driver().cuStreamEndCapture(stream, &graph);
  const Owned<CUgraph> owned = device_.own(graph, driver().cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  CUgraphExec executable = nullptr;
  if (result == CUDA_SUCCESS) result = driver().cuGraphInstantiateWithFlags(&executable, graph, 0);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, kAction);
  return std::make_unique<Graph>(device_, stream, executable);
}

void Context::time(std::span<const gpu::Launches> lists, std::span<double> seconds) {
  constexpr std::string_view kAction = "time the GPU's work";
  const Device::Scope scope(device_);
  std::vector<Owned<CUevent>> marks;
  for (size_t i = 0; i <= lists.size(); ++i) {
    CUevent event = nullptr;
    check(driver().cuEventCreate(&event, CU_EVENT_DEFAULT), kAction);
    marks.push_back(device_.own(event, driver().cuEventDestroy));
  }
  check(driver().cuEventRecord(marks[0].get(), stream_.get()), kAction);
  for (size_t i = 0; i < lists.size(); ++i) {
    for (const gpu::Launch& launch : lists[i]) start(launch, false);
    check(driver().cuEventRecord(marks[i + 1].get(), stream_.get()), kAction);
  }
  wait();
  for (size_t i = 0; i < lists.size(); ++i) {
    float milliseconds = 0;
    check(driver().event_elapsed_time(&milliseconds, marks[i].get(), marks[i + 1].get()), kAction);
    seconds[i] = milliseconds / 1000.0;
  }
}

}  // namespace suri::cuda
