#include "backends/cpu/recurrence.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/runs.h"

namespace suri::cpu {
namespace {

/// The channels of a convolution that a thread takes together.
constexpr int kConvolvedChannels = 512;

Rows from(Rows rows, int row, int channel) { return {rows[row] + channel, rows.stride}; }

/// The same place in each snapshot, as a row a page.
Rows snapshots_at(const Pages& pages, size_t floats) {
  return {reinterpret_cast<float*>(pages.page(0)) + floats, pages.page_bytes() / sizeof(float)};
}

}  // namespace

uint64_t Recurrence::expect(const Convolution& /*op*/, const State& state) {
  scratch_width_ = std::max(scratch_width_, state.key_size * kConvolvedChannels);
  return sizeof(float) * state.head_floats();
}

/// A snapshot is [head][strip of value channels][key channel][channel in the strip].
uint64_t Recurrence::expect(const Scan& op, const State& state) {
  const int strip_rows = context_.kernels.strip_rows;
  scratch_width_ = std::max(scratch_width_, state.key_size * strip_rows);
  heads_ = std::max(heads_, state.heads);
  if (op.rule == Scan::Rule::delta)
    unit_width_ = std::max(unit_width_, 2 * op.key_heads * state.key_size);
  return sizeof(float) * state.heads * state.key_size * round_up(state.value_size, strip_rows);
}

void Recurrence::carve(Carver& carver) {
  if (scratch_width_ == 0) return;
  scratch_ = carver.take_rows(context_.threads.size(), scratch_width_);
  decays_ = carver.take_rows(rows_, heads_);
  weights_ = carver.take_rows(rows_, heads_);
  units_ = carver.take_rows(rows_, unit_width_);
}

void Recurrence::run(const Convolution& op, const State& state, const Pages& pages,
                     const Batch& batch, Rows in, Rows out) const {
  const int earlier = state.key_size;
  const size_t width = state.value_size;
  const int blocks = ceil_div(state.value_size, kConvolvedChannels);
  const auto run_block = [&](const SequenceRows& sequence, int first, int thread) {
    const int channels = std::min(kConvolvedChannels, state.value_size - first);
    const std::span<const int> table = sequence.pages[state.group];
    const Rows snapshots = snapshots_at(pages, first);
    // The snapshot may be written over while its inputs are still wanted.
    const Rows history{scratch_[thread], kConvolvedChannels};
    for (int i = 0; i < earlier; ++i) {
      if (table[0] == kNoPage) {
        std::fill_n(history[i], channels, 0.0F);
      } else {
        std::copy_n(snapshots[table[0]] + i * width, channels, history[i]);
      }
    }
    ConvolutionRow row{.taps = &op.taps[first],
                       .tap_count = earlier + 1,
                       .tap_stride = width,
                       .bias = op.bias.empty() ? nullptr : &op.bias[first],
                       .activation = op.activation};
    for (int i = 0; i < sequence.rows; ++i) {
      for (int tap = 0; tap <= earlier; ++tap) {
        row.inputs[tap] = i + tap < earlier ? history[i + tap]
                                            : in[sequence.first_row + i + tap - earlier] + first;
      }
      row.out = out[sequence.first_row + i] + first;
      context_.kernels.convolve(row, channels);
      for (int tap = 0; tap < earlier && table[i + 1] != kNoPage; ++tap) {
        std::copy_n(row.inputs[tap + 1], channels, snapshots[table[i + 1]] + tap * width);
      }
    }
  };
  const int64_t grain =
      grain_for(int64_t{kConvolvedChannels} * (earlier + 1) * batch.sequences[0].rows);
  context_.threads.for_ranges(
      std::ssize(batch.sequences) * blocks, grain, [&](int64_t begin, int64_t end, int thread) {
        for (auto item = static_cast<int>(begin); item < end; ++item) {
          run_block(batch.sequences[item / blocks], item % blocks * kConvolvedChannels, thread);
        }
      });
}

void Recurrence::prepare_rows(const Scan& op, const State& state, int rows,
                              const ScanOperands& operands) const {
  const Kernels& kernels = context_.kernels;
  const int size = state.key_size;
  const int key_width = op.rule == Scan::Rule::delta ? op.key_heads * size : 0;
  const float query_scale = 1 / std::sqrt(static_cast<float>(size));
  context_.threads.for_ranges(
      rows, grain_for(2 * key_width + 16 * state.heads), [&](int64_t begin, int64_t end, int) {
        for (int64_t row = begin; row < end; ++row) {
          kernels.scan_gates(op, operands.steps[row], operands.strengths[row], decays_[row],
                             weights_[row]);
          for (int at = 0; at < 2 * key_width; at += size) {
            kernels.to_unit_length(operands.in[row] + at, size, op.epsilon,
                                   at < key_width ? query_scale : 1, units_[row] + at);
          }
        }
      });
}

void Recurrence::run(const Scan& op, const State& state, const Pages& pages, const Batch& batch,
                     const ScanOperands& operands) const {
  prepare_rows(op, state, batch.rows(RowSet::tokens), operands);
  const ScanLayout layout(op, state);
  const Rows keyed = op.rule == Scan::Rule::delta ? units_ : operands.in;
  const int strip_rows = context_.kernels.strip_rows;
  const int head_strips = ceil_div(state.value_size, strip_rows);
  const size_t strip_floats = static_cast<size_t>(state.key_size) * strip_rows;
  const auto run_strip = [&](const SequenceRows& sequence, int strip, int thread) {
    const int row = sequence.first_row;
    const int head = strip / head_strips;
    const int key_at = layout.key_head_of(head) * state.key_size;
    const int in_head = strip % head_strips * strip_rows;
    const int channel = head * state.value_size + in_head;
    const std::span<const int> table = sequence.pages[state.group];
    const Rows snapshots = snapshots_at(pages, strip * strip_floats);
    if (table[0] == kNoPage) std::fill_n(scratch_[thread], strip_floats, 0.0F);
    context_.kernels.scan(op.rule,
                          {.rows = sequence.rows,
                           .key_size = state.key_size,
                           .channels = std::min(strip_rows, state.value_size - in_head),
                           .queries = from(keyed, row, layout.queries + key_at),
                           .keys = from(keyed, row, layout.keys + key_at),
                           .values = from(operands.in, row, layout.values + channel),
                           .decays = from(decays_, row, head),
                           .weights = from(weights_, row, head),
                           .skip = op.skips.empty() ? 0 : op.skips[head],
                           .out = from(operands.out, row, channel),
                           .start = table[0] == kNoPage ? scratch_[thread] : snapshots[table[0]],
                           .pages = &table[1],
                           .snapshots = snapshots,
                           .scratch = scratch_[thread]});
  };
  const int strips = state.heads * head_strips;
  const int64_t grain = grain_for(static_cast<int64_t>(strip_floats) * batch.sequences[0].rows);
  context_.threads.for_ranges(std::ssize(batch.sequences) * strips, grain,
                              [&](int64_t begin, int64_t end, int thread) {
                                for (auto item = static_cast<int>(begin); item < end; ++item) {
                                  run_strip(batch.sequences[item / strips], item % strips, thread);
                                }
                              });
}

}  // namespace suri::cpu
