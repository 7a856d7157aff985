#pragma once

#include "backends/cpu/kernels/planes.h"

namespace suri::cpu::SURI_ISA {

/// A panel is the columns of a strip that are unpacked once for all tokens.
inline constexpr int kPanelColumns = 256;
/// An input's levels lie within plus and minus this.
inline constexpr int kLargestInput = 127;

/// All that a tile knows of a format whose weights are unpacked. Formats of one shape share code.
struct Shape {
  int values;
  int group;
  bool has_scales;
  bool has_min;
  bool has_group_d;
  /// A run is the steps whose products are summed before their scale is applied.
  int run_steps;
  /// Levels are lifted to be unsigned, so a run starts from minus what the lift will add to it.
  bool has_starts;
  /// Each weight gives its sign to its input, and is multiplied as a magnitude.
  bool passes_sign;

  constexpr int groups() const { return values / group; }
  constexpr int chunks() const { return values / kChunkColumns; }
  constexpr int panel_blocks() const { return kPanelColumns / values; }
};

}  // namespace suri::cpu::SURI_ISA
