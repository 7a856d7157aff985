#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "program/backend.h"

namespace suri {

struct PlacedCut {
  Backend* backend = nullptr;
  Cut cut;
};

/// The cuts of a program in order, each with the device that runs it.
using Placement = std::vector<PlacedCut>;

/// The CPU, which runs every operation, and then any GPUs, in the order in which they are filled.
/// Last come the CPUs of any other ranks.
using Devices = std::vector<Backend*>;
inline constexpr int kCpuDevice = 0;

inline std::span<Backend* const> gpus_of(const Devices& devices) {
  const auto is_remote_cpu = [](const Backend* each) {
    return each->is_remote() && !each->is_gpu();
  };
  return {devices.begin() + 1, std::ranges::find_if(devices, is_remote_cpu)};
}
/// "cuda:0 (...) or vulkan:1 (...)".
std::string gpu_names(const Devices& devices);

/// How a program is divided among devices.
struct Split {
  /// For each GPU, how many layers it runs. The first has the last layers, the next those before
  /// them, and the CPU the rest. As in llama.cpp, what follows the layers (the output matrix)
  /// counts as one more. A GPU that is not listed has none.
  std::vector<int> layers;
  /// The experts of the first this many layers stay on the CPU.
  int cpu_expert_layers = 0;
  /// Whether the token table goes with the first layer, even if no product needs it there.
  bool moves_tables = false;
  /// For the CPUs of other ranks, how many of the layers that the GPUs leave each runs. The last
  /// has the first layers, and this rank's CPU follows them all, so that no logits cross the
  /// network.
  std::vector<int> remote_cpu_layers;

  int gpu_layers() const { return std::accumulate(layers.begin(), layers.end(), 0); }
};

int count_layers(const Program& program);
/// The layers that count as the cut's. A layer is where its state is or, with none, where it
/// begins.
int count_own_layers(const Program& program, const Cut& cut);

template <class Kind>
int count_operations(std::span<const Instruction> instructions) {
  return static_cast<int>(
      std::count_if(instructions.begin(), instructions.end(), [](const Instruction& instruction) {
        return std::holds_alternative<Kind>(instruction.operation);
      }));
}

/// All of a program on one device. Throws, naming the operation, if the device cannot run it.
Placement place_whole(const Program& program, Backend& backend);

/// The CPU gets what `split` leaves it, what a GPU cannot run, and the token table unless a GPU
/// holds that anyway or `split` moves it.
Placement place_split(const Program& program, const Devices& devices, const Split& split);

bool uses_device(const Placement& placement, const Backend* device);

/// Whether each value that leaves a cut is last wanted before its device runs another.
bool can_share_workspaces(const Program& program, const Placement& placement);

}  // namespace suri
