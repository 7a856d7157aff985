#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <vector>

#include "program/program.h"

namespace suri {

/// A run of a program's instructions that one device executes. Its ends are `cut_points`.
struct Cut {
  /// Works out `inputs` and `outputs` from the rest of the program.
  static Cut of(const Program& program, size_t begin, size_t end);

  std::span<const Instruction> instructions(const Program& program) const {
    return std::span(program.instructions).subspan(begin, end - begin);
  }

  size_t begin = 0;
  size_t end = 0;
  /// Values that are written before a run, and values that are read after it.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

/// The instructions before which a program may be cut, in order, and lastly its end. A state stays
/// on one device, so no cut comes between a write to it and a read of what that wrote.
std::vector<size_t> cut_points(const Program& program);

/// The instructions that make one value, which only the next instruction of the cut reads. One
/// kernel may do the work of both, and never write that value.
std::set<size_t> feeding_only_next(const Program& program, const Cut& cut);

/// Whether the operation depends on positions and has only the kept rows. A back end runs it as if
/// the step were `Batch::assign_kept`.
bool takes_kept_batch(const Program& program, const Operation& operation);

/// How many of the matrices in one of the operation's weights each row is multiplied by.
int matrices_for_row(const Program& program, const Operation& operation, const Weight& weight);

/// Whether any of the instructions is an attention that `Batch::spans` bear on.
bool follows_spans(std::span<const Instruction> instructions);

/// Where each of a cut's values lies in one buffer. Values that are never live together share
/// bytes.
struct ValueLayout {
  /// `bytes_of` gives sizes that are multiples of the alignment wanted. The instructions in `fused`
  /// read their inputs while the next one runs.
  static ValueLayout of(const Program& program, const Cut& cut,
                        const std::function<uint64_t(const Value&)>& bytes_of,
                        const std::set<size_t>& fused = {});

  std::vector<uint64_t> offsets;  // by `ValueId`
  uint64_t bytes = 0;
};

}  // namespace suri
