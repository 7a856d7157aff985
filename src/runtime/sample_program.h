#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "program/cut.h"
#include "program/fields.h"
#include "program/program.h"

namespace suri {

/// Instructions that have the same signature run the same kernels.
std::string signature_of(const Program& program, Instruction instruction);

/// A program that has one instruction like each distinct one of a model's, and stays small whatever
/// the model's size. Each has inputs of its own, so an error shows only where it is made; but a
/// pair that a device may fuse is a pair here too. An instruction is copied from the model, so it
/// has every option that the model uses.
///
/// Its numbers are all made up, and well behaved: nothing in a file, such as an outlier or a NaN,
/// can make two sound devices disagree on it.
class SampleProgram {
 public:
  /// Its tables have rows for the tokens, positions and token types below these.
  static constexpr int kTokens = 251;
  static constexpr int kContext = 1152;
  static constexpr int kTokenTypes = 2;

  explicit SampleProgram(const Program& model) : model_(model), program_{.groups = model.groups} {}

  /// Adds the like of each instruction in a cut of the model, unless that is there already.
  void imitate(const Cut& cut);

  const Program& program() const { return program_; }
  /// All of it, giving out every value but those inside the pairs, which would prevent a fusion.
  Cut whole() const;
  /// Fresh numbers for a value that no instruction makes.
  std::vector<float> make_input(ValueId value, int rows);

 private:
  /// Noise of this deviation or, given `steps`, a row of distinct multiples of it below that many.
  struct Input {
    float spread = 1;
    int steps = 0;
    /// Noise is rounded to whole numbers, whose sums are exact on any device.
    bool is_whole = false;
  };

  /// How one try at an operation sizes the dimensions of its matrices.
  struct Try {
    enum Dimension { rows, columns, count, all };

    /// `size` is a multiple of a block, and so is the result.
    int operator()(Dimension dimension, int size) const {
      return whole == all || whole == dimension ? size : std::min(size, small);
    }

    Dimension whole = all;
    int small = 64;
  };

  std::vector<Try> tries_at(const Operation& operation) const;
  /// Adds the like of `instruction`, after that of its `feeder` if that is not null.
  void add(const Instruction* feeder, const Instruction& instruction, Try size, bool hides_between);
  /// The same instruction on entries of this program, with tame numbers. Its weights have no data.
  Instruction copy(Instruction instruction);
  int copy_of(Role role, int index);

  /// What a copy needs besides: smaller sizes, and inputs that make sense.
  void adjust(Embed& op, Try size);
  void adjust(Linear& op, Try size);
  void adjust(GatedLinear& op, Try size);
  void adjust(Adapt& op, Try size);
  void adjust(HeadLinear& op, Try size);
  void adjust(Clamp& op, Try size);
  void adjust(Scan& op, Try size);
  void adjust(ChooseBlocks& op, Try size);
  void adjust(Attention& op, Try size);
  void adjust(Route& op, Try size);
  void adjust(Experts& op, Try size);
  template <class Other>
  void adjust(Other& /*op*/, Try /*size*/) {}

  /// Whether `value` is the copy of the model's logits, and has all their channels.
  bool is_whole_logits(ValueId value, Try size) const;
  int shrink(ValueId value, Try size, Try::Dimension dimension);
  void shrink(Affine& affine, Try size);
  /// Also scales the input of a product, so that its outputs are near one.
  void shrink_factor(ValueId value, Try size);

  std::vector<float> noise(size_t count, float deviation, float mean = 0);
  const std::vector<std::byte>& blocks_of(WeightType type);
  void make_data(WeightId id);

  const Program& model_;
  /// By the model's index, the copies of the values and states that the current pair has written.
  std::map<ValueId, ValueId> written_values_;
  std::map<StateId, StateId> written_states_;
  Program program_;
  std::set<ValueId> hidden_;
  std::set<std::string> imitated_;
  std::map<ValueId, Input> inputs_;  // those that are not plain noise
  std::map<WeightType, std::vector<std::byte>> blocks_;
  std::deque<std::vector<std::byte>> weights_;
  std::minstd_rand random_;
};

}  // namespace suri
