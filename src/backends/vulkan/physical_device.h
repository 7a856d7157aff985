#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "backends/vulkan/instance.h"
#include "backends/vulkan/matrix_extension.h"
#include "backends/vulkan/vulkan.h"

namespace suri::vulkan {

/// The most buffers that one kernel binds.
inline constexpr int kMostBindings = 14;
/// `kTeam` in shaders/team.glsl.
inline constexpr int kTeamThreads = 8;

struct Limits {
  uint64_t buffer_bytes = 0;
  uint32_t allocations = 0;
  std::array<uint32_t, 3> groups{};
  int threads = 0;
  int shared_bytes = 0;
  /// Multiply-adds in one submission: few enough that a desktop's watchdog never fires.
  double submission_work = 0;
};

/// The optional features that are worth using.
struct Features {
  bool integer_dot = false;
  /// Subgroups of `kTeamThreads` that can shuffle.
  bool teams = false;
  std::optional<MatrixShape> matrix;
  /// The size that the matrix kernel asks for.
  int subgroup_size = 0;
};

/// How much work a thread or workgroup takes on. Results differ only by the order of sums.
struct Tuning {
  /// A software device gains nothing from hiding latency, and is slow to compile unrolled code.
  /// Its time goes in loads, which it does lane by lane.
  static Tuning for_software() { return {32, 2, 1, 32, 32, true}; }

  int strip_threads = 256;
  int strip_tokens = 8;
  int chunks_ahead = 4;
  int tile_tokens = 128;
  int best_logits_threads = 1024;
  /// Use few threads in attention, and teams if the device has them.
  bool saves_loads = false;
};

/// What a device reports.
struct PhysicalDevice {
  PhysicalDevice(const Instance& instance, VkPhysicalDevice device);

  /// What is left of `heap`, of which this process has taken `taken` bytes.
  uint64_t free_bytes(const Api& api, uint64_t taken) const;

  VkPhysicalDevice handle;
  /// If it has a `problem`, the fields below may be empty.
  GpuInfo info;
  VkPhysicalDeviceProperties properties{};
  VkPhysicalDeviceMemoryProperties memory{};
  /// Where weights, pages and workspace go.
  uint32_t heap = 0;
  bool reports_budget = false;
  uint32_t queue_family = 0;
  /// How many of that family are opened: a second for copies, if there is one.
  uint32_t queues = 1;
  uint32_t timestamp_bits = 0;
  Limits limits;
  Features features;
};

}  // namespace suri::vulkan
