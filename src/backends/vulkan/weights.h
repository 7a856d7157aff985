#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/gpu/weight_layout.h"
#include "backends/vulkan/arena.h"
#include "backends/vulkan/context.h"

namespace suri::vulkan {

/// A cut's weights and its small vectors of floats. Construction only plans.
class Weights {
 public:
  /// As much of a weight as fits in one buffer: whole matrices, or whole strips of one.
  struct Piece {
    int first_matrix = 0;
    int matrices = 0;
    int first_row = 0;
    int rows = 0;
    Arena::Slot slot;
  };

  Weights(const Limits& limits, const Program& program, const Cut& cut);

  uint64_t bytes() const { return arena_.bytes(); }
  void load(Context& context, const Progress& progress);

  const std::vector<Piece>& pieces(WeightId id) const { return pieces_.at(id); }
  Range range(const Piece& piece) const { return arena_[piece.slot]; }
  /// The copy of `Weight::scales`, if the weight has any.
  std::optional<Range> scales(WeightId id) const;
  /// The gains, biases and frequencies of an operation in the cut, as its shader reads them: one
  /// vector for each of its matrices or, if it has none, just one.
  Range constants(const Operation& operation, size_t index = 0) const {
    return arena_[constants_.at(&operation).at(index)];
  }

  /// The specialization constants of weights.glsl.
  static Words kernel_constants(WeightType type);

 private:
  void plan_pieces(WeightId id);

  const Program& program_;
  Arena arena_;
  std::map<WeightId, std::vector<Piece>> pieces_;
  std::map<WeightId, Arena::Slot> scales_;
  std::map<const Operation*, std::vector<Arena::Slot>> constants_;
};

}  // namespace suri::vulkan
