#pragma once

// A ferry lets a GPU multiply by weights that live with the CPU, by carrying them over for each
// large step. This is what it needs of the two back ends; runtime/ferrying_cpu.h joins them.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "program/backend.h"
#include "program/weight_panel.h"

namespace suri {

class ThreadPool;

/// A segment of the CPU's, of which another device may run single instructions.
class HostSegment : public Segment {
 public:
  struct FloatRows {
    float* data = nullptr;
    size_t stride = 0;
  };

  /// Takes the place of `run_one`, for an instruction whose outputs the caller will write.
  virtual void pass_over(const Batch& batch, size_t instruction) = 0;
  /// Where the rows of one of the cut's values lie.
  virtual FloatRows floats_of(ValueId value) const = 0;
  /// Reads one of the cut's matrices, which must all be in memory. The panel starts at a multiple
  /// of its size, and rows that the matrix lacks may hold anything. Any thread may call this, even
  /// while the segment runs.
  virtual void read_panel(WeightId weight, int matrix, int first_row, int first_column,
                          WeightPanel& panel) const = 0;
};

/// A back end that compiles `HostSegment`s.
class HostBackend : public Backend {
 public:
  /// They are idle between instructions.
  virtual ThreadPool& threads() = 0;
};

/// What a ferry must be able to carry.
struct FerryLoad {
  /// Products that the GPU supports, other than `Adapt` and those of scored rows.
  std::vector<size_t> instructions;
  /// The most in a step.
  int rows = 0;
  /// The GPU holds the weights of this many instructions at once.
  int slots = 0;
};

/// It never outlives its back ends or its program, and is used by one thread at a time.
class Ferry {
 public:
  struct Trip {
    size_t instruction = 0;
    const HostSegment* segment = nullptr;
    int rows = 0;
  };

  virtual ~Ferry() = default;

  /// Starts to send the weights of a step's instructions, in turn, and returns at once.
  virtual void begin(std::vector<Trip> trips) = 0;
  /// Computes the next of them from its segment's values, and returns with its outputs there too.
  virtual void run_next() = 0;
  /// Gives up any that are left. No segment is read after this.
  virtual void stop() noexcept = 0;
};

/// A back end that can work a ferry.
class FerryGpu : public Backend {
 public:
  struct Need {
    uint64_t gpu_bytes = 0;
    uint64_t host_bytes = 0;
  };

  /// What crosses for one weight, which may be more than the file has.
  virtual uint64_t ferried_bytes(const Weight& weight) const = 0;
  /// What `make_ferry` would take, without taking it.
  virtual Need measure_ferry(const Program& program, const FerryLoad& load) const = 0;
  virtual std::unique_ptr<Ferry> make_ferry(const Program& program, const FerryLoad& load,
                                            HostBackend& cpu) = 0;
};

}  // namespace suri
