#include "backends/cuda/launcher.h"

#include <algorithm>
#include <exception>

#include "backends/cuda/kernels/parameters.h"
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

}  // namespace

Launcher::Compiled Launcher::compile(const Kernel& kernel) const {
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
  check(driver().cuModuleGetFunction(&compiled.function, module, kernel.name), action);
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

void Launcher::compile_missing(std::span<const Launch> launches) {
  std::vector<std::pair<const Kernel, Compiled>*> missing;
  for (const Launch& launch : launches) {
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

void Launcher::start(const Launch& launch, bool overlaps) {
  CUlaunchAttribute overlap{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(launch.grid[0]),
                              .gridDimY = static_cast<unsigned>(launch.grid[1]),
                              .gridDimZ = static_cast<unsigned>(launch.grid[2]),
                              .blockDimX = static_cast<unsigned>(launch.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(launch.shared_bytes),
                              .hStream = stream_.for_work(),
                              .attrs = &overlap,
                              .numAttrs = overlaps ? 1U : 0U};
  void* parameters = const_cast<std::byte*>(launch.parameters.data());
  const CUresult result = driver().cuLaunchKernelEx(&config, compiled_.at(launch.kernel).function,
                                                    &parameters, nullptr);
  if (result != CUDA_SUCCESS) {
    check(result, format("launch the CUDA kernel {}", launch.kernel.name));
  }
}

void Launcher::run(std::span<const Launch> launches) {
  const bool overlaps = chip_.overlaps_kernels() && driver().version >= kOverlappingDriver;
  for (size_t i = 0; i < launches.size(); ++i) start(launches[i], overlaps && i > 0);
}

Owned<CUgraphExec> Launcher::record(std::span<const Launch> launches) {
  constexpr std::string_view kAction = "record a CUDA graph";
  CUstream stream = stream_.for_work();
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), kAction);
  // The capture must be ended whatever happens.
  std::exception_ptr failure;
  try {
    run(launches);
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
  return device_.own(executable, driver().cuGraphExecDestroy);
}

void Launcher::replay(CUgraphExec graph) {
  check(driver().cuGraphLaunch(graph, stream_.for_work()), "start a step on the GPU");
}

void Launcher::run_timed(std::span<const std::vector<Launch>> lists, std::span<double> seconds) {
  constexpr std::string_view kAction = "time the GPU's work";
  std::vector<Owned<CUevent>> marks;
  for (const std::vector<Launch>& list : lists) compile_missing(list);
  for (size_t i = 0; i <= lists.size(); ++i) marks.push_back(device_.make_event(CU_EVENT_DEFAULT));
  check(driver().cuEventRecord(marks[0].get(), stream_.for_work()), kAction);
  for (size_t i = 0; i < lists.size(); ++i) {
    for (const Launch& launch : lists[i]) start(launch, false);
    check(driver().cuEventRecord(marks[i + 1].get(), stream_.for_work()), kAction);
  }
  stream_.wait();
  for (size_t i = 0; i < lists.size(); ++i) {
    float milliseconds = 0;
    check(driver().event_elapsed_time(&milliseconds, marks[i].get(), marks[i + 1].get()), kAction);
    seconds[i] = milliseconds / 1000.0;
  }
}

}  // namespace suri::cuda
