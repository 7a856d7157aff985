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

/// All of a program on one device. Throws, naming the operation, if the device cannot run it.
Placement place_whole(const Program& program, Backend& backend);

}  // namespace suri
