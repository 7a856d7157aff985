#pragma once

// What all the products share: finding a block's rows and strips, and finishing its sums.

#include "backends/cuda/kernels/activation.cuh"
#include "backends/cuda/kernels/weights.cuh"

namespace suri::cuda {

/// The most rows in a tile.
SURI_SETTING(tokens)
/// See `ProductParameters::heads`.
SURI_SETTING(by_head)
SURI_SETTING(by_expert)

using Product = ProductParameters;

/// A block's rows. Those beyond `count` stand for the last, so that reading them needs no test.
class Tile {
 public:
  SURI_DEVICE Tile(const Product& p, int index) : p_(p) {
    if (setting::by_head()) {
      const int first = index / p.heads * setting::tokens();
      const int tokens = count_of({p.input.rows.table, p.input.rows.set});
      record_ = {index % p.heads, first, min(setting::tokens(), tokens - first)};
      return;
    }
    if (setting::by_expert()) {
      p.awaits_experts ? await_previous_kernel_alone() : see_kernels_before_previous();
    }
    if (setting::by_expert() && p.groups.tiles != nullptr) {
      if (index < *p.groups.tile_count) record_ = p.groups.tiles[index];
      return;
    }
    const int first = index * setting::tokens();
    record_ = {0, first,
               min(setting::tokens(), count_of(p.input.rows) * pairs_per_input() - first)};
    if (setting::by_expert() && count() > 0) record_.matrix = static_cast<int>(p.experts[index]);
  }

  SURI_DEVICE int count() const { return record_.count; }
  SURI_DEVICE int matrix() const { return record_.matrix; }

  SURI_DEVICE int output_row(int token) const {
    const int index = record_.first + min(token, count() - 1);
    if (setting::by_head()) return index * p_.heads + matrix();
    return setting::by_expert() && p_.groups.pairs != nullptr ? p_.groups.pairs[index] : index;
  }

  SURI_DEVICE int input_row(int token) const {
    const int row = output_row(token);
    return pairs_per_input() == 1 ? row : row / p_.pairs_per_input;
  }

  SURI_DEVICE const std::byte* prepared_row(int token) const {
    return row_of(p_.input.prepared, input_row(token), p_.input.row_bytes);
  }

 private:
  SURI_DEVICE int pairs_per_input() const { return setting::by_expert() ? p_.pairs_per_input : 1; }

  const Product& p_;
  TileRecord record_{};
};

/// A block's `Strips` strips. If the product is gated, the second half of them are the first half's
/// partners in the other weight.
template <int Strips>
class Item {
  static_assert(Linear::kMaxParts == 4);

 public:
  SURI_DEVICE Item(const Product& p, int index)
      : p_(p),
        part_((index >= p.parts[1].first_item) + (index >= p.parts[2].first_item) +
              (index >= p.parts[3].first_item)),
        first_strip_((index - p.parts[part_].first_item) * output_strips()) {}

  SURI_DEVICE int output_strips() const { return p_.gated ? Strips / 2 : Strips; }
  SURI_DEVICE int first_channel() const { return first_strip_ * kStripRows; }
  SURI_DEVICE const Product::Part& part() const { return p_.parts[part_]; }

  /// A strip beyond the matrix stands for the last, and its sums are dropped.
  SURI_DEVICE const std::byte* strip(int index, int matrix) const {
    const bool is_partner = index >= output_strips();
    const int strips = part().strips;
    const int own = min(first_strip_ + index - (is_partner ? Strips / 2 : 0), strips - 1);
    return p_.parts[is_partner ? 1 : part_].weights +
           uint64_t{p_.strip_bytes} * static_cast<unsigned>(matrix * strips + own);
  }

 private:
  const Product& p_;
  int part_;
  int first_strip_;
};

/// Adds one group of columns to a sum, given the step times its sum of products of integers, and
/// its inputs' scale and sum. Both kernels for bytes use this, and so can agree to the bit.
SURI_DEVICE float add_group(float sum, float product, float offset, float scale, float input_sum) {
  return fmaf(setting::has_min() ? fmaf(offset, input_sum, product) : product, scale, sum);
}

/// Finishes one channel or, with a `float4`, four, for one row after another.
template <class Channels>
class Finisher {
 public:
  SURI_DEVICE Finisher(const Product& p, const Product::Part& part, int matrix, int first)
      : p_(p),
        part_(part),
        first_(first),
        scale_(part.scales != nullptr ? part.scales[matrix] : 1),
        partner_scale_(p.gated && p.parts[1].scales != nullptr ? p.parts[1].scales[matrix] : 1),
        bias_(optional(part.bias, matrix)),
        partner_bias_(optional(p.gated ? p.parts[1].bias : nullptr, matrix)) {}

  /// This is apart from `store` so that it can be loaded early.
  SURI_DEVICE Channels operand(int row) const { return optional(p_.operand, row); }

  SURI_DEVICE void store(int row, Channels sums, Channels partner_sums, Channels operand) const {
    Channels x = activate((sums * scale_ + bias_) * p_.inner_scale) * p_.scale;
    if (p_.gated) x = x * as_partner(partner_sums * partner_scale_ + partner_bias_);
    x = p_.multiplies ? x * as_partner(operand) : x + operand;
    float* out = row_of(part_.out, row, part_.channels);
    if constexpr (kIsQuad) {
      store_quad(out, first_, part_.channels, x);
    } else if (first_ < part_.channels) {
      out[first_] = x;
    }
  }

 private:
  static constexpr bool kIsQuad = sizeof(Channels) > sizeof(float);

  SURI_DEVICE Channels optional(const float* matrix, int row) const {
    if (matrix == nullptr) return {};
    const float* own = row_of(matrix, row, part_.channels);
    if constexpr (kIsQuad) {
      return load_quad(own, first_, part_.channels);
    } else {
      return own[min(first_, part_.channels - 1)];
    }
  }

  const Product& p_;
  const Product::Part& part_;
  int first_;
  float scale_;
  float partner_scale_;
  Channels bias_;
  Channels partner_bias_;
};

}  // namespace suri::cuda
