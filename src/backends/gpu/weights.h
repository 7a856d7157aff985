#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backends/gpu/adapter_layout.h"
#include "backends/gpu/arena.h"
#include "backends/gpu/stream.h"
#include "backends/gpu/traits.h"
#include "program/cut.h"
#include "suri/log.h"

namespace suri::gpu {

/// A cut's weights, in the layouts of weight_layout.h and adapter_layout.h, and its constants: the
/// short vectors of floats, such as gains, biases and frequencies. Construction only plans.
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

  struct Bundle : AdapterBundle {
    Arena::Slot slot;
  };

  Weights(const Traits& traits, const Program& program, const Cut& cut);

  uint64_t bytes() const { return arena_.bytes(); }
  void load(Driver& driver, Stream& stream, const Progress& progress);
  /// For a ferry, which brings its own memory and sends the pieces itself.
  Arena& arena() { return arena_; }
  void upload_constants(Stream& stream) const;

  const std::vector<Piece>& pieces(WeightId id) const { return pieces_.at(id); }
  Range range(const Piece& piece) const { return arena_[piece.slot]; }
  /// The matrices of one of the program's operations, which have no pieces.
  const std::vector<Bundle>& bundles(const Adapt& op) const { return bundles_.at(&op); }
  Range range(const Bundle& bundle) const { return arena_[bundle.slot]; }

  /// All the constants are in one range, so that a kernel can bind many at once.
  Range constants() const { return arena_[constants_]; }
  /// The part of that which holds one of the program's vectors, unless the vector is empty.
  std::optional<Range> copy_of(const std::vector<float>& floats) const;
  /// For `copy_of`, three lists with a number for each of a rotation's pairs: its frequency, that
  /// in a long sequence and, if it has any, its axis.
  const std::vector<float>& pair_lists(RotationId id) const { return pair_lists_.at(id); }

 private:
  void plan_pieces(WeightId id);
  void plan_bundles(const Adapt& op);

  const Program& program_;
  Arena arena_;
  std::map<WeightId, std::vector<Piece>> pieces_;
  std::map<const Adapt*, std::vector<Bundle>> bundles_;
  std::map<RotationId, std::vector<float>> pair_lists_;
  Arena::Slot constants_;
  std::map<const std::vector<float>*, uint64_t> constant_offsets_;
};

}  // namespace suri::gpu
