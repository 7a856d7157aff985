#pragma once

// Which queries a block of attention takes, and which positions they see.

#include "backends/cuda/kernels/softmax.cuh"

namespace suri::cuda {

/// Whether to do the `RopeStore` too. Each run is then one row, and has one block along x.
SURI_SETTING(stores)
SURI_SETTING(has_sinks)
/// `Attention::spans`. Elsewhere in this file, a span is a block's share of the positions.
SURI_SETTING(row_spans)
/// Whether spans and tiles are of a row's `ChosenPositions`. The store is then never done here.
SURI_SETTING(has_blocks)

/// A block's units.
class Units {
 public:
  SURI_DEVICE explicit Units(const AttentionParameters& p)
      : p_(p), group_(p.rope.query_heads / p.rope.cache.heads) {
    const int run = blockIdx.x / p.run_blocks;
    const bool by_row = setting::has_blocks() && p.by_row;
    if (run >= (by_row ? p.rope.table->rows[0] : p.rope.table->runs)) return;
    const Entry& entry = entries_of(p.rope.table)[run];
    first_row_ = by_row ? run : entry.run_first_row;
    // Later rows see more, so their blocks go first.
    first_ = (p.run_blocks - 1 - blockIdx.x % p.run_blocks) * p.block_units;
    count_ = min(p.block_units, (by_row ? 1 : entry.run_rows) * group_ - first_);
  }

  SURI_DEVICE int count() const { return count_; }
  SURI_DEVICE int row(int unit) const { return first_row_ + (first_ + unit) / group_; }
  SURI_DEVICE int head(int unit) const { return blockIdx.y * group_ + (first_ + unit) % group_; }

  SURI_DEVICE const float* query(int unit) const {
    return row_of(p_.rope.queries, index(unit), setting::key_size());
  }
  SURI_DEVICE float* out(int unit) const {
    return row_of(p_.out, index(unit), setting::value_size());
  }

  // From here on, a unit beyond the count stands for the last.

  SURI_DEVICE ChosenPositions chosen(int unit) const {
    return {row_of(p_.blocks, row(min(unit, count_ - 1)), p_.block_count), p_.block_count,
            p_.block_size, entry_of(unit).position};
  }

  SURI_DEVICE Visible visible(int unit) const {
    if (setting::has_blocks()) return {0, chosen(unit).size()};
    const Entry& entry = entry_of(unit);
    const Visible usual = usually_visible(entry);
    const auto rule = static_cast<Attention::Spans>(setting::row_spans());
    if (rule == Attention::Spans::ignored || !has_span(entry)) return usual;
    if (rule == Attention::Spans::confine) return entry.span;
    return {usual.begin, max(usual.end, entry.span.end)};
  }

  SURI_DEVICE Viewpoint viewpoint(int unit) const {
    const int middle = head(min(unit, count_ - 1)) * (2 * p_.bias_reach + 1) + p_.bias_reach;
    return {visible(unit), entry_of(unit).position, p_.distance_bias + middle};
  }

  /// What the first span is merged with. A sink is a slot whose value is zero.
  SURI_DEVICE Weighting first_weighting(int unit) const {
    if (!setting::has_sinks()) return {};
    return {kLog2E * p_.sinks[head(min(unit, count_ - 1))], 1};
  }

 private:
  SURI_DEVICE int index(int unit) const { return row(unit) * p_.rope.query_heads + head(unit); }
  SURI_DEVICE const Entry& entry_of(int unit) const {
    return entries_of(p_.rope.table)[row(min(unit, count_ - 1))];
  }
  SURI_DEVICE Visible usually_visible(const Entry& entry) const {
    const int ahead = p_.causal ? 1 : entry.end_position - entry.position;
    if (p_.window <= 0) return {0, entry.position + ahead};
    return {max(0, entry.position + 1 - p_.window), entry.position + min(ahead, p_.window)};
  }

  const AttentionParameters& p_;
  int group_;
  int first_row_ = 0;
  int first_ = 0;
  int count_ = 0;
};

/// The spans that cover what a block's units see.
struct Spans {
  SURI_DEVICE Spans(const AttentionParameters& p, const Units& units)
      : begin(units.visible(0).begin & -tile_slots()),
        end(units.visible(units.count() - 1).end),
        origin(p.span > 0 ? begin / p.span * p.span : begin),
        length(p.span > 0 ? p.span : ((end - begin - 1) / gridDim.z | (tile_slots() - 1)) + 1),
        count((end - origin - 1) / length + 1) {}

  SURI_DEVICE int begin_of(int span) const { return max(begin, origin + span * length); }
  SURI_DEVICE int end_of(int span) const { return min(end, origin + (span + 1) * length); }

  int begin;
  int end;
  int origin;
  int length;
  int count;
};

}  // namespace suri::cuda
