#pragma once

#include <vector>

#include "backends/cpu/multiplier.h"

namespace suri::cpu {

/// Fills one row's `experts` and `shares` from its `count` scores. `scratch` has room for three
/// times those.
void route_row(const Kernels& kernels, const Route& op, const float* scores, int count, int used,
               float* scratch, float* experts, float* shares);

/// Runs `Experts`. Rows are grouped by expert, so that each expert's weights are read once for all
/// the rows that chose it.
class ExpertMixer {
 public:
  struct Operands {
    const Matrix* gate;  // may be null
    const Matrix& up;
    const Matrix& down;
    int used;  // experts for each row
    Rows in;
    Rows experts;
    Rows shares;
    Rows residual;
    Rows out;
  };

  ExpertMixer(const Context& context, Multiplier& multiplier)
      : context_(context), multiplier_(multiplier) {}

  void expect(const Operands& operands, int rows);
  void carve(Carver& carver);
  void run(const Experts& op, const Operands& operands, int rows);

 private:
  void run_chunk(const Experts& op, const Operands& operands, int first_row, int rows);
  /// Sums each row's results, in the order of its choices.
  void mix(const Experts& op, const Operands& operands, int first_row, int rows) const;

  const Context& context_;
  Multiplier& multiplier_;
  // A choice is one expert of one row. These are indexed by choices sorted by expert.
  int64_t max_choices_ = 0;
  int hidden_width_ = 0;
  int out_width_ = 0;
  Rows hidden_;
  Rows results_;
  int* sorted_rows_ = nullptr;
  int* places_ = nullptr;  // where each choice went in that order
  std::vector<int> ends_;  // of each expert's choices
  std::vector<Product> products_;
};

}  // namespace suri::cpu
