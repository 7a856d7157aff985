#pragma once

// Recurrent layers. Each channel of a convolution, and each value channel of a scan, has its own
// lane and its own sums, so the bits depend neither on the width of a vector nor on the rows that
// a step happens to have.

#include "backends/cpu/kernels/math.h"

namespace suri::cpu::SURI_ISA {

inline void convolve(const ConvolutionRow& row, int count) {
  const ConvolutionRow r = row;  // a copy cannot alias the stores
  for_vectors(count, [&](int i, int lanes) SURI_INLINE_LAMBDA {
    Floats sum = r.bias != nullptr ? load_some(r.bias + i, lanes) : Floats{};
    for (int tap = 0; tap < r.tap_count; ++tap) {
      sum = multiply_add(load_some(r.taps + tap * r.tap_stride + i, lanes),
                         load_some(r.inputs[tap] + i, lanes), sum);
    }
    store_some(r.out + i, lanes, activate(r.activation, sum));
  });
}

inline void to_unit_length(const float* in, int size, float epsilon, float scale, float* out) {
  const float squares = ordered_sum(size, [&](Floats sum, int i, int lanes) SURI_INLINE_LAMBDA {
    const Floats x = load_some(in + i, lanes);
    return multiply_add(x, x, sum);
  });
  const float factor = scale / std::sqrt(squares + epsilon);
  for_vectors(size, [&](int i, int lanes) SURI_INLINE_LAMBDA {
    store_some(out + i, lanes, load_some(in + i, lanes) * factor);
  });
}

inline void scan_gates(const Scan& op, const float* steps, const float* strengths, float* decays,
                       float* weights) {
  for_vectors(static_cast<int>(op.rates.size()), [&](int i, int lanes) SURI_INLINE_LAMBDA {
    const Floats step = softplus(load_some(steps + i, lanes) + load_some(&op.step_bias[i], lanes));
    store_some(decays + i, lanes, exponential(load_some(&op.rates[i], lanes) * step));
    store_some(weights + i, lanes,
               strengths == nullptr
                   ? step
                   : activate(Activation::sigmoid, load_some(strengths + i, lanes)));
  });
}

/// The delta rule needs S' k before it can change S. So the pass that changes S for one row also
/// sums that for the next, and each row reads and writes the strip once.
template <bool IsDelta>
SURI_INLINE void scan_rows(const ScanStrip& strip) {
  using Line = std::array<Floats, kParts>;
  const ScanStrip s = strip;
  const float* state = s.start;
  Line recalled{};
  if constexpr (IsDelta) {
    for (int i = 0; i < s.key_size; ++i) {
      // The next strip of a snapshot follows this one.
      prefetch(state + i * kStripRows, sizeof(Line) * s.key_size, sizeof(Line));
      SURI_UNROLL
      for (int p = 0; p < kParts; ++p) {
        recalled[p] = multiply_add(load<Floats>(state + i * kStripRows + p * kLanes),
                                   splat(s.keys[0][i]), recalled[p]);
      }
    }
  }
  for (int row = 0; row < s.rows; ++row) {
    const float* query = s.queries[row];
    const float* key = s.keys[row];
    const float* next_key = s.keys[std::min(row + 1, s.rows - 1)];
    const Floats decay = splat(*s.decays[row]);
    Line update;
    Line result;
    SURI_UNROLL
    for (int p = 0; p < kParts; ++p) {
      const Floats value = load_some(s.values[row] + p * kLanes, s.channels - p * kLanes);
      update[p] = *s.weights[row] * (IsDelta ? value - decay * recalled[p] : value);
      result[p] = IsDelta ? Floats{} : s.skip * value;
      recalled[p] = Floats{};
    }
    const int page = s.pages[row];
    float* target = page == kNoPage ? s.scratch : s.snapshots[page];
    for (int i = 0; i < s.key_size; ++i) {
      // For all that the compiler knows, each store below could change these.
      const Floats of_key = splat(key[i]);
      const Floats of_query = splat(query[i]);
      const Floats of_next_key = splat(next_key[i]);
      SURI_UNROLL
      for (int p = 0; p < kParts; ++p) {
        const int at = i * kStripRows + p * kLanes;
        const Floats cell = multiply_add(of_key, update[p], decay * load<Floats>(state + at));
        store(target + at, cell);
        result[p] = multiply_add(cell, of_query, result[p]);
        if constexpr (IsDelta) recalled[p] = multiply_add(cell, of_next_key, recalled[p]);
      }
    }
    state = target;
    SURI_UNROLL
    for (int p = 0; p < kParts; ++p) {
      store_some(s.out[row] + p * kLanes, s.channels - p * kLanes, result[p]);
    }
  }
}

inline void scan(Scan::Rule rule, const ScanStrip& strip) {
  rule == Scan::Rule::delta ? scan_rows<true>(strip) : scan_rows<false>(strip);
}

}  // namespace suri::cpu::SURI_ISA
