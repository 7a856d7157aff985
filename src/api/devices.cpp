// The list of back ends.

#include "api/devices.h"

#include <algorithm>
#include <array>

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "backends/reference/reference.h"
#include "backends/vulkan/vulkan.h"
#include "base/error.h"
#include "base/log.h"
#include "base/os/machine.h"
#include "base/os/path.h"
#include "base/os/process.h"
#include "hub/settings.h"
#include "runtime/device_choice.h"
#include "suri/model.h"

namespace suri {
namespace {

constexpr int kMostThreads = 512;

struct GpuKind {
  std::string_view name;
  /// Whether its driver is found on machines without a GPU too. There "auto" does not load it,
  /// which saves time and memory where there is only a software device to find.
  bool is_installed_anywhere;
  /// What is free may be left out, unless it is asked for.
  std::vector<GpuInfo> (*list)(bool with_free_bytes);
  /// Throws, naming the cause, if that GPU is missing or cannot be used.
  std::unique_ptr<Backend> (*open)(int index, const LoadOptions& options);
};

std::string pipeline_folder() {
  try {
    return os::to_text(hub::conversion_cache().parent_path() / "pipelines");
  } catch (const Error&) {
    return "";  // without a home, pipelines are compiled at each start
  }
}

gpu::Switches gpu_switches() {
  return gpu::Switches::without(os::environment_variable("SURI_GPU_WITHOUT").value_or(""));
}

std::unique_ptr<Backend> open_vulkan(int index, const LoadOptions& options) {
  return make_vulkan_backend({.device = index,
                              .deterministic = options.deterministic,
                              .pipeline_folder = pipeline_folder(),
                              .switches = gpu_switches()});
}

std::unique_ptr<Backend> open_cuda(int index, const LoadOptions& options) {
  const std::string paths = os::environment_variable("SURI_CUDA_PATHS").value_or("");
  return make_cuda_backend({index, options.deterministic, paths, gpu_switches()});
}

/// Where two kinds reach the same GPU, "auto" takes the first.
constexpr std::array<GpuKind, 2> kGpuKinds = {{
    {"cuda", false, cuda_devices, open_cuda},
    {"vulkan", true, [](bool) { return vulkan_devices(); }, open_vulkan},
}};

bool is_tried_by_auto(const GpuKind& kind) {
  return !kind.is_installed_anywhere || os::may_have_gpu();
}

/// The best real GPU that opens, of the first kind that has one; or null.
std::unique_ptr<Backend> open_automatic_gpu(const LoadOptions& options) {
  std::string problem;  // the first that was met
  const auto note = [&](const std::string& text) { problem = problem.empty() ? text : problem; };
  for (const GpuKind& kind : kGpuKinds) {
    std::vector<GpuInfo> gpus;
    try {
      if (is_tried_by_auto(kind)) gpus = kind.list(false);
    } catch (const Error& error) {
      note(error.what());
    }
    while (const auto best = best_gpu(gpus, GpuInfo::Grade::integrated)) {
      try {
        auto gpu = kind.open(*best, options);
        if (!problem.empty()) inform("{}; using {} instead", problem, gpu->name());
        return gpu;
      } catch (const Error& error) {
        gpus[*best].problem = error.what();
        note(error.what());
      }
    }
    for (int i = 0; i < std::ssize(gpus); ++i) {
      if (gpus[i].grade != GpuInfo::Grade::discrete) continue;
      note(format("{}:{} cannot be used: {}", kind.name, i, gpus[i].problem));
    }
  }
  if (!problem.empty()) warn("{}; using the CPU instead", problem);
  return nullptr;
}

const GpuKind& gpu_kind(const DeviceName& name, const std::string& spelling) {
  std::string known;
  for (const GpuKind& kind : kGpuKinds) {
    if (kind.name == name.kind) return kind;
    known += format("{}[:N], ", kind.name);
  }
  if (spelling.find(',') != std::string::npos) {
    fail("\"{}\" names several devices, but a model runs on one GPU at most", spelling);
  }
  fail("there is no device \"{}\"; use auto, {}cpu[:NAME] or reference", spelling, known);
}

}  // namespace

OpenDevices::OpenDevices(const LoadOptions& options)
    : threads(std::min(options.threads > 0 ? options.threads : os::usable_cores(), kMostThreads)) {
  const DeviceName name = DeviceName::parse(options.device);
  const auto is = [&](std::string_view word) { return name.kind == word && !name.index; };
  automatic = is("auto");
  std::unique_ptr<Backend> gpu;
  const bool wants_gpu = options.gpu_layers != 0;
  if (automatic) {
    if (wants_gpu) gpu = open_automatic_gpu(options);
  } else if (!is("cpu") && !is("none") && !is("reference")) {
    const GpuKind& kind = gpu_kind(name, options.device);
    if (wants_gpu) {
      // If none is usable, opening the first says why.
      gpu = kind.open(name.index ? *name.index
                                 : best_gpu(kind.list(false), GpuInfo::Grade::software).value_or(0),
                      options);
    }
  }
  backends.push_back(is("reference") ? make_reference_backend(threads)
                                     : make_cpu_backend({threads, name.instruction_set,
                                                         options.mmap, options.mlock}));
  if (gpu) backends.push_back(std::move(gpu));
}

Devices OpenDevices::get() const {
  Devices devices;
  for (const auto& backend : backends) devices.push_back(backend.get());
  return devices;
}

std::vector<DeviceInfo> devices() {
  const auto cpu = make_cpu_backend({});
  const int cores = os::usable_cores();
  std::vector<DeviceInfo> found = {
      {.name = "cpu",
       .description = format("{}, {} {}", cpu->name(), cores, cores == 1 ? "core" : "cores"),
       .total_bytes = os::total_memory(),
       .free_bytes = cpu->free_bytes(),
       .preferred = true}};
  constexpr std::array kGrades = {"discrete", "integrated", "software"};
  for (const GpuKind& kind : kGpuKinds) {
    const std::vector<GpuInfo> gpus = kind.list(true);
    std::optional<int> preferred;
    if (found.front().preferred && is_tried_by_auto(kind)) {
      preferred = best_gpu(gpus, GpuInfo::Grade::integrated);
      found.front().preferred = !preferred;
    }
    for (int i = 0; i < std::ssize(gpus); ++i) {
      const GpuInfo& gpu = gpus[i];
      found.push_back(
          {format("{}:{}", kind.name, i),
           format("{}, {}", gpu.description, kGrades.at(static_cast<size_t>(gpu.grade))),
           gpu.total_bytes, gpu.free_bytes, preferred == i, gpu.problem});
    }
  }
  return found;
}

}  // namespace suri
