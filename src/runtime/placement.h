#pragma once

#include <vector>

#include "program/backend.h"

namespace suri {

struct PlacedCut {
  Backend* backend = nullptr;
  Cut cut;
};

/// The cuts of a program in order, each with the device that runs it.
using Placement = std::vector<PlacedCut>;

struct Devices {
  /// Runs every operation.
  Backend* cpu = nullptr;
  /// May be null.
  Backend* gpu = nullptr;
};

/// How a program is divided between the CPU and a GPU.
struct Split {
  /// The last this many layers go to the GPU. As in llama.cpp, what follows the layers (the output
  /// matrix) counts as one more.
  int gpu_layers = 0;
  /// The experts of the first this many layers stay on the CPU.
  int cpu_expert_layers = 0;
};

int count_layers(const Program& program);

/// All of a program on one device. Throws, naming the operation, if the device cannot run it.
Placement place_whole(const Program& program, Backend& backend);

/// The CPU gets what `split` leaves it, what the GPU cannot run, and the token table unless the GPU
/// holds that anyway.
Placement place_split(const Program& program, const Devices& devices, const Split& split);

/// Whether each value that leaves a cut is last wanted before its device runs another.
bool can_share_workspaces(const Program& program, const Placement& placement);

}  // namespace suri
