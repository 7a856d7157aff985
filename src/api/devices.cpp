// The list of back ends.

#include "api/devices.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "api/gpu_choices.h"
#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"
#include "backends/opencl/opencl.h"
#include "backends/reference/reference.h"
#include "backends/vulkan/vulkan.h"
#include "base/error.h"
#include "base/log.h"
#include "base/os/machine.h"
#include "base/os/path.h"
#include "base/os/process.h"
#include "base/plain_text.h"
#include "suri/cancel.h"
#include "suri/model.h"

namespace suri {
namespace {

constexpr int kMostThreads = 512;

struct GpuKind {
  std::string_view name;
  /// Whether its driver is found on machines without a GPU too. There "auto" does not load it,
  /// which saves time and memory where there is only a software device to find.
  bool is_installed_anywhere;
  /// Without them, any of its cards may be one that another kind has.
  bool has_uuids;
  /// What is free may be left out, unless it is asked for.
  std::vector<GpuInfo> (*list)(bool with_free_bytes);
  /// Throws, naming the cause, if that GPU is missing or cannot be used.
  std::unique_ptr<Backend> (*open)(int index, const LoadOptions& options);
};

gpu::Switches gpu_switches() {
  return gpu::Switches::without(os::environment_variable("SURI_GPU_WITHOUT").value_or(""));
}

bool forces_matrices() {
  const std::string name = os::environment_variable("SURI_GPU_WITH").value_or("");
  if (!name.empty() && name != "matrices") fail("SURI_GPU_WITH names \"{}\"; use matrices", name);
  return !name.empty();
}

std::unique_ptr<Backend> open_vulkan(int index, const LoadOptions& options) {
  VulkanOptions wanted{.device = index,
                       .deterministic = options.deterministic,
                       .pipeline_folder = os::to_text(cache_subfolder("pipelines")),
                       .switches = gpu_switches()};
  // The kernels for few rows, which --deterministic always takes, have no use for matrices.
  const bool may_use_matrices = wanted.switches.matrices && !options.deterministic;
  const auto open = [&](bool with_matrices) {
    wanted.switches.matrices = with_matrices;
    return make_vulkan_backend(wanted);
  };
  const bool is_forced = forces_matrices();
  std::unique_ptr<Backend> gpu = open(may_use_matrices);
  if (is_forced || gpu->name().find(kWithMatrices) == std::string::npos) return gpu;
  return with_faster_kernels(
      std::move(gpu), [&] { return open(false); }, Timings::of_this_build());
}

std::unique_ptr<Backend> open_cuda(int index, const LoadOptions& options) {
  const std::string paths = os::environment_variable("SURI_CUDA_PATHS").value_or("");
  return make_cuda_backend({index, options.deterministic, paths, gpu_switches()});
}

std::unique_ptr<Backend> open_opencl(int index, const LoadOptions& options) {
  return make_opencl_backend({index, options.deterministic});
}

/// Where two kinds reach the same GPU, "auto" takes the first.
constexpr std::array<GpuKind, 3> kGpuKinds = {{
    {"cuda", false, true, cuda_devices, open_cuda},
    {"vulkan", true, true, [](bool) { return vulkan_devices(); }, open_vulkan},
    {"opencl", true, false, [](bool) { return opencl_devices(); }, open_opencl},
}};

bool is_tried_by_auto(const GpuKind& kind) {
  return !kind.is_installed_anywhere || os::may_have_gpu();
}

struct OpenCard {
  Card card;
  std::unique_ptr<Backend> backend;
};

int thread_count(const LoadOptions& options) {
  return std::min(options.threads > 0 ? options.threads : os::usable_cores(), kMostThreads);
}

/// The best real GPU that opens, of the first kind that has one. An integrated one must also be
/// faster than the CPU.
std::optional<OpenCard> open_automatic_gpu(const LoadOptions& options) {
  GpuInfo::Grade worst = GpuInfo::Grade::integrated;
  std::string problem;  // the first that was met
  const auto note = [&](const std::string& text) { problem = problem.empty() ? text : problem; };
  for (const GpuKind& kind : kGpuKinds) {
    std::vector<GpuInfo> gpus;
    try {
      if (is_tried_by_auto(kind)) gpus = kind.list(false);
    } catch (const Error& error) {
      note(error.what());
    }
    while (const auto best = best_gpu(gpus, worst)) {
      try {
        auto gpu = kind.open(*best, options);
        if (gpus[*best].grade == GpuInfo::Grade::integrated &&
            !is_worth_using(*gpu, options, thread_count(options), Timings::of_this_build())) {
          worst = GpuInfo::Grade::discrete;  // later kinds would reach the same one
          break;
        }
        if (!problem.empty()) inform("{}; using {} instead", problem, gpu->name());
        return OpenCard{{std::string(kind.name), *best, gpus[*best]}, std::move(gpu)};
      } catch (const Error& error) {
        CancelScope::check();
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
  return std::nullopt;
}

const GpuKind& gpu_kind(const std::string& spelling) {
  const DeviceName name = DeviceName::parse(spelling);
  std::string known;
  for (const GpuKind& kind : kGpuKinds) {
    if (kind.name == name.kind) return kind;
    known += format("{}[:N], ", kind.name);
  }
  fail("there is no device \"{}\"; use auto, {}cpu[:NAME] or reference", spelling, known);
}

bool is_word(const DeviceName& name, std::string_view word) {
  return name.kind == word && !name.index;
}

bool names_no_gpu(const DeviceName& name) {
  return is_word(name, "cpu") || is_word(name, "none") || is_word(name, "reference");
}

/// The items of `LoadOptions::device`, which are all GPUs if there are several.
std::vector<std::string> device_names(std::string_view list) {
  std::vector<std::string> names;
  for (size_t begin = 0, end = 0; end < list.size() || names.empty(); begin = end + 1) {
    end = std::min(list.find(',', begin), list.size());
    names.emplace_back(list.substr(begin, end - begin));
  }
  for (const std::string& item : names) {
    const DeviceName name = DeviceName::parse(item);
    if (!names_no_gpu(name) && !is_word(name, "auto")) {
      gpu_kind(item);
    } else if (names.size() > 1) {
      fail(
          "a list of devices takes only GPUs, not \"{}\"; the CPU runs the layers that -ngl leaves",
          item);
    }
  }
  return names;
}

bool allows_splitting(const std::string& mode) {
  const std::string lower = lower_case(mode);
  if (lower == "layer" || lower == "none") return lower == "layer";
  fail("the split mode \"{}\" is not supported, as GPUs take whole layers; use layer or none",
       mode);
}

/// If the card is missing or cannot be used, opening it says why.
Card named_card(const std::string& spelling) {
  const GpuKind& kind = gpu_kind(spelling);
  const std::vector<GpuInfo> gpus = kind.list(false);
  const int index = DeviceName::parse(spelling).index.value_or(
      best_gpu(gpus, GpuInfo::Grade::software).value_or(0));
  return {std::string(kind.name), index, index < std::ssize(gpus) ? gpus[index] : GpuInfo()};
}

std::vector<Card> named_cards(const std::vector<std::string>& names) {
  std::vector<Card> cards;
  for (const std::string& name : names) {
    Card card = named_card(name);
    for (const Card& earlier : cards) {
      if (is_same_card(earlier, card)) {
        fail("{} and {} are the same GPU; name it once", earlier.name(), card.name());
      }
    }
    cards.push_back(std::move(card));
  }
  return cards;
}

void add_cards(const GpuKind& kind, std::vector<Card>& cards) {
  int index = 0;
  for (GpuInfo& info : kind.list(false)) {
    cards.push_back({std::string(kind.name), index++, std::move(info)});
  }
}

std::vector<Card> automatic_cards() {
  std::vector<Card> cards;
  const auto found = [&] { return distinct_cards(cards, GpuInfo::Grade::integrated); };
  for (const GpuKind& kind : kGpuKinds) {
    if (!kind.has_uuids && !found().empty()) continue;
    try {
      if (is_tried_by_auto(kind)) add_cards(kind, cards);
    } catch (const Error& error) {
      inform("{}; leaving out any {} devices", error.what(), kind.name);
    }
    // Other kinds would reach the cards that this hides.
    const bool is_restricted =
        kind.name == "cuda" && os::environment_variable("CUDA_VISIBLE_DEVICES").has_value();
    if (is_restricted && !found().empty()) break;
  }
  return found();
}

/// The GPUs that `device` stands for, as `tensor_split` and `main_gpu` number them. It wakes none.
std::vector<Card> cards_for(const std::string& device) {
  const std::vector<std::string> names = device_names(device);
  const DeviceName first = DeviceName::parse(names.front());
  if (names.size() > 1 || first.index) return named_cards(names);
  if (is_word(first, "auto")) return automatic_cards();
  std::vector<Card> cards;
  add_cards(gpu_kind(device), cards);
  return distinct_cards(cards, GpuInfo::Grade::software);
}

/// Null, with a warning, if it cannot be opened and `may_fail`.
std::unique_ptr<Backend> open_card(const Card& card, const LoadOptions& options, bool may_fail) {
  try {
    return gpu_kind(card.kind).open(card.index, options);
  } catch (const Error& error) {
    CancelScope::check();
    if (!may_fail) throw;
    warn("{}; going on without {}", error.what(), card.name());
    return nullptr;
  }
}

}  // namespace

OpenDevices::OpenDevices(const LoadOptions& options)
    : threads(thread_count(options)), options_(options) {
  const std::vector<std::string> names = device_names(options.device);
  const DeviceName name = DeviceName::parse(names.front());
  const bool may_split = allows_splitting(options.split_mode);
  std::vector<double> stated_shares = parse_shares(options.tensor_split);
  automatic = is_word(name, "auto");
  backends.push_back(is_word(name, "reference") ? make_reference_backend(threads)
                                                : make_cpu_backend({threads, name.instruction_set,
                                                                    options.mmap, options.mlock}));
  if (options.gpu_layers == 0 || names_no_gpu(name)) return;
  if (!may_split) stated_shares.clear();
  const bool is_stated = names.size() > 1 || !stated_shares.empty() || options.main_gpu >= 0;
  if (!is_stated || !open_stated(std::move(stated_shares), may_split)) open_best();
  if (!may_split || name.index) lone_.reset();
}

void OpenDevices::open_best() {
  if (!automatic) {
    lone_ = named_card(options_.device);
    backends.push_back(open_card(*lone_, options_, false));
  } else if (std::optional<OpenCard> best = open_automatic_gpu(options_)) {
    lone_ = std::move(best->card);
    backends.push_back(std::move(best->backend));
  }
}

bool OpenDevices::open_stated(std::vector<double> stated_shares, bool may_split) {
  const std::vector<Card> cards = cards_for(options_.device);
  const auto count = static_cast<int>(cards.size());
  if (count == 0) return false;
  // A command line that was written for a larger machine still runs.
  const std::string found = count == 1 ? "only one" : format("only {}", count);
  const bool has_main = options_.main_gpu >= 0 && options_.main_gpu < count;
  if (options_.main_gpu >= count) {
    warn("-mg {} is ignored: GPUs count from 0, and suri has {} to use", options_.main_gpu, found);
  }
  if (std::ssize(stated_shares) > count) {
    warn("-ts has shares for {} GPUs, but suri has {} to use", stated_shares.size(), found);
  }
  stated_shares.resize(count);
  const bool has_shares = std::ranges::max(stated_shares) > 0;
  const bool is_list = options_.device.find(',') != std::string::npos;
  if (!is_list && !has_shares && !has_main) return false;

  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(order, [&](int i) { return i == options_.main_gpu; });
  if (!may_split || (!is_list && !has_shares)) order.resize(1);
  for (const int i : order) {
    if (has_shares && stated_shares[i] == 0) continue;
    std::unique_ptr<Backend> gpu = open_card(cards[i], options_, automatic);
    if (!gpu) continue;
    if (has_shares) {
      shares[gpu.get()] = stated_shares[i];
    } else if (!is_list) {
      lone_ = cards[i];
      keeps_lone_ = true;
    }
    backends.push_back(std::move(gpu));
  }
  return true;
}

void OpenDevices::open_enough(const std::function<bool(const Devices&)>& is_enough) {
  if (!lone_ || is_enough(get())) return;
  const Card first = *std::exchange(lone_, std::nullopt);
  // An integrated GPU brings no memory, and is often slower than the CPU that it shares it with.
  std::vector<Card> others = cards_for(options_.device);
  std::erase_if(others, [&](const Card& card) {
    return card.info.grade != GpuInfo::Grade::discrete || may_be_same_card(first, card);
  });
  std::ranges::stable_sort(others, std::greater(),
                           [](const Card& card) { return card.info.total_bytes; });
  for (const Card& card : others) {
    std::unique_ptr<Backend> gpu = open_card(card, options_, true);
    if (!gpu) continue;
    if (!keeps_lone_ && is_enough({backends[kCpuDevice].get(), gpu.get()})) {
      backends.resize(1);
      lone_ = card;
    }
    backends.push_back(std::move(gpu));
    if (lone_) return;
  }
}

void OpenDevices::add_remote(std::unique_ptr<Backend> device) {
  const size_t place = device->is_gpu() ? 1 + gpus_of(get()).size() : backends.size();
  backends.insert(backends.begin() + static_cast<ptrdiff_t>(place), std::move(device));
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
       .free_bytes = cpu->free_bytes()}};
  std::optional<std::string> preferred;
  constexpr std::array kGrades = {"discrete", "integrated", "software"};
  for (const GpuKind& kind : kGpuKinds) {
    const std::vector<GpuInfo> gpus = kind.list(true);
    if (const auto best = best_gpu(gpus, GpuInfo::Grade::integrated);
        best && !preferred && is_tried_by_auto(kind)) {
      preferred = format("{}:{}", kind.name, *best);
      if (gpus[*best].grade == GpuInfo::Grade::integrated) {
        const std::optional<OpenCard> chosen = open_automatic_gpu({});  // which has to time it
        preferred = chosen ? chosen->card.name() : "cpu";
      }
    }
    for (int i = 0; i < std::ssize(gpus); ++i) {
      const GpuInfo& gpu = gpus[i];
      found.push_back(
          {format("{}:{}", kind.name, i),
           format("{}, {}", gpu.description, kGrades.at(static_cast<size_t>(gpu.grade))),
           gpu.total_bytes, gpu.free_bytes, false, gpu.problem});
    }
  }
  for (DeviceInfo& device : found) device.preferred = device.name == preferred.value_or("cpu");
  return found;
}

std::string device_fault() { return cuda_fault(); }

}  // namespace suri
