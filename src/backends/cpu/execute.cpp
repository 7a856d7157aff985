// How a segment runs each operation.

#include <algorithm>
#include <cmath>

#include "backends/cpu/runs.h"
#include "backends/cpu/segment.h"
#include "base/elementary.h"

namespace suri::cpu {

template <class Visit>
void CpuSegment::for_rows(int count, int64_t values, const Visit& visit) const {
  context_.threads.for_ranges(count, grain_for(values),
                              [&](int64_t begin, int64_t end, int thread) {
                                for (auto row = static_cast<int>(begin); row < end; ++row)
                                  visit(row, thread);
                              });
}

template <class Visit>
void CpuSegment::for_chunks(int count, const Visit& visit) {
  if (count == 0) return;
  constexpr int kWholeTiles = 4;
  const int size = round_up(ceil_div(count, ceil_div(count, Multiplier::kMaxTokens)), kWholeTiles);
  for (int first = 0; first < count; first += size) visit(first, std::min(size, count - first));
}

void CpuSegment::fill_turns(const Rotation& rotation, Rows turns) const {
  const size_t pairs = rotation.frequencies.size();
  const bool adjacent = rotation.pairing == Rotation::Pairing::adjacent;
  constexpr int64_t kValuesPerAngle = 16;  // that a simple pass covers in the same time
  for_rows(batch_->rows(RowSet::tokens), pairs * kValuesPerAngle, [&](int row, int thread) {
    float* pair_sines = scratch_[thread];
    float* pair_cosines = pair_sines + pairs;
    for (size_t i = 0; i < pairs; ++i) pair_sines[i] = batch_->angle(rotation, row, i);
    elementary::sines_and_cosines({pair_sines, pairs}, pair_sines, pair_cosines);
    float* cosines = turns[row];
    float* sines = cosines + 2 * pairs;
    for (size_t i = 0; i < pairs; ++i) {
      const size_t first = adjacent ? 2 * i : i;
      const size_t second = adjacent ? 2 * i + 1 : i + pairs;
      cosines[first] = cosines[second] = rotation.scale * pair_cosines[i];
      sines[second] = rotation.scale * pair_sines[i];
      sines[first] = -sines[second];
    }
  });
}

void CpuSegment::embed_ngrams(const Embed& op, const Ngrams& ngrams) {
  const Weight& table = program_.weights[op.tokens];
  const auto heads = static_cast<int>(ngrams.heads.size());
  // Each look-up may wait for the disk, so even those of one row are shared out.
  context_.threads.for_ranges(
      int64_t{count_of(op.out)} * heads, 1, [&](int64_t begin, int64_t end, int) {
        for (auto item = static_cast<int>(begin); item < end; ++item) {
          const int index = batch_->ngram_row(ngrams, ngrams.heads[item % heads], item / heads);
          const std::span out(
              rows_of(op.out)[item / heads] + ptrdiff_t{item % heads} * table.columns,
              table.columns);
          dequantize(table.type, table.row(0, index), out);
          for (float& x : out) x *= op.scale * table.scale(0);
        }
      });
}

void CpuSegment::execute(const Embed& op) {
  if (op.ngrams) return embed_ngrams(op, *op.ngrams);
  const int width = width_of(op.out);
  for_rows(count_of(op.out), width, [&](int row, int thread) {
    float* out = rows_of(op.out)[row];
    const auto add = [&](WeightId table, int index, float scale) {
      weights_[table].read_row(index, scratch_[thread]);
      kernels_.add_scaled(out, scale, scratch_[thread], width);
    };
    std::fill_n(out, width, 0.0F);
    add(op.tokens, batch_->tokens[row], op.scale);
    if (op.positions) add(*op.positions, batch_->positions[row], 1);
    if (op.types) add(*op.types, batch_->token_types[row], 1);
  });
}

void CpuSegment::execute(const Norm& op) {
  const int size = width_of(op.out) / op.groups;
  for_rows(count_of(op.out) * op.groups, size, [&](int item, int) {
    const int row = item / op.groups;
    const int first = item % op.groups * size;
    kernels_.normalize({op.normalizer, first, size, op.scale}, rows_of(op.in)[row] + first,
                       op.residual ? rows_of(op.residual)[row] + first : nullptr,
                       rows_of(op.out)[row] + first);
  });
}

void CpuSegment::execute(const Linear& op) {
  const Rows in = rows_of(op.in);
  for_chunks(count_of(op.in), [&](int first, int rows) {
    std::array<Product, Linear::kMaxParts> products;
    for (size_t i = 0; i < op.parts.size(); ++i) {
      const Linear::Part& part = op.parts[i];
      const Rows out = rows_of(part.out);
      products.at(i) = {.weight = &weights_[part.affine.weight],
                        .in = {in[first], in.stride},
                        .tokens = rows,
                        .epilogue = {.bias = optional_data(part.affine.bias),
                                     .inner_scale = op.inner_scale,
                                     .activation = op.activation,
                                     .scale = op.scale,
                                     .residual = rows_of(op.residual)[first],
                                     .out = out[first],
                                     .stride = out.stride}};
    }
    multiplier_.run(std::span(products).first(op.parts.size()));
  });
}

void CpuSegment::execute(const GatedLinear& op) {
  const Rows in = rows_of(op.in);
  const Rows out = rows_of(op.out);
  for_chunks(count_of(op.in), [&](int first, int rows) {
    const Product product{.weight = &weights_[op.up.weight],
                          .gate = &weights_[op.gate.weight],
                          .in = {in[first], in.stride},
                          .tokens = rows,
                          .epilogue = {.bias = optional_data(op.up.bias),
                                       .gate_bias = optional_data(op.gate.bias),
                                       .activation = op.activation,
                                       .out = out[first],
                                       .stride = out.stride}};
    multiplier_.run({&product, 1});
  });
}

void CpuSegment::execute(const HeadLinear& op) {
  const Weight& weight = program_.weights[op.weight];
  const Rows in = rows_of(op.in);
  const ptrdiff_t padded = padded_width(weight.rows);
  for_chunks(count_of(op.in), [&](int first, int rows) {
    head_products_.clear();
    for (int head = 0; head < weight.count; ++head) {
      head_products_.push_back(
          {.weight = &weights_[op.weight],
           .stacked = head,
           .in = {in[first] + ptrdiff_t{head} * weight.columns, in.stride},
           .tokens = rows,
           .epilogue = {.out = padded_heads_[0] + head * padded, .stride = padded_heads_.stride}});
    }
    multiplier_.run(head_products_);
    for_rows(rows, width_of(op.out), [&](int row, int) {
      float* out = rows_of(op.out)[first + row];
      for (int head = 0; head < weight.count; ++head) {
        out = std::copy_n(padded_heads_[row] + head * padded, weight.rows, out);
      }
    });
  });
}

void CpuSegment::execute(const Gate& op) {
  for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
    kernels_.gate(op.activation, rows_of(op.gates)[row] + op.first, width_of(op.gates) == 1,
                  rows_of(op.in)[row], rows_of(op.residual)[row], rows_of(op.out)[row],
                  width_of(op.out));
  });
}

void CpuSegment::execute(const Join& op) {
  for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
    float* out = rows_of(op.out)[row];
    for (int head = 0; head < op.heads; ++head) {
      for (const ValueId part : {op.left, op.right}) {
        const ptrdiff_t size = width_of(part) / op.heads;
        out = std::copy_n(rows_of(part)[row] + head * size, size, out);
      }
    }
  });
}

void CpuSegment::execute(const ReadStreams& op) {
  const int width = width_of(op.out);
  for_rows(count_of(op.out), width_of(op.streams), [&](int row, int) {
    float* out = rows_of(op.out)[row];
    for (int at = 0; at < width_of(op.streams); at += width) {
      kernels_.gate(Activation::sigmoid, rows_of(op.gates)[row] + at, false,
                    rows_of(op.streams)[row] + at, at > 0 ? out : nullptr, out, width);
    }
  });
}

void CpuSegment::execute(const WriteStreams& op) {
  const int width = width_of(op.in);
  for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
    for (int at = 0; at < width_of(op.out); at += width) {
      float gate = rows_of(op.gates)[row][at / width];
      if (op.takes_roots) gate = std::copysign(std::sqrt(std::abs(gate)), gate);
      kernels_.gate(Activation::sigmoid, &gate, true, rows_of(op.in)[row],
                    op.residual ? rows_of(op.residual)[row] + at : nullptr,
                    rows_of(op.out)[row] + at, width);
    }
  });
}

void CpuSegment::place_head(const std::optional<Normalizer>& norm, std::optional<RotationId> id,
                            int row, const float* in, int size, float* out) const {
  if (norm) {
    kernels_.normalize({*norm}, in, nullptr, out);
  } else {
    std::copy_n(in, size, out);
  }
  if (!id) return;
  const Rotation& rotation = program_.rotations[*id];
  kernels_.rotate(rotation.pairing, turns_.at(*id)[row],
                  static_cast<int>(rotation.frequencies.size()), out);
}

void CpuSegment::execute(const RopeStore& op) {
  const KvCache& cache = caches_.at(op.state);
  const int size = cache.state().key_size;
  const int rows = count_of(op.out);
  const int heads = cache.state().heads;
  const int group_width = width_of(op.out) / heads;  // of the queries that read one KV head
  // Storing a key writes to a cache line for every channel or two, and few of those are at hand.
  const int64_t values = group_width + int64_t{size} * kCacheLineFloats;
  // Neighbouring rows of a head share those lines, so they go to the same thread.
  for_rows(heads * rows, values, [&](int item, int thread) {
    const int head = item / rows;
    const int row = item % rows;
    const float growth = query_growth(op, batch_->positions[row]);
    for (int at = head * group_width; at < (head + 1) * group_width; at += size) {
      float* query = rows_of(op.out)[row] + at;
      place_head(op.query_norm, op.rotation, row, rows_of(op.queries)[row] + at, size, query);
      for (int i = 0; growth != 1 && i < size; ++i) query[i] *= growth;
    }
    const int position = batch_->positions[row];
    const SequenceRows& sequence = batch_->sequences[batch_->sequence_of[row]];
    const int page = sequence.pages[cache.state().group][position / kPageTokens];
    const int key_at = head * size;
    const int value_at = head * cache.state().value_size;
    float* key = scratch_[thread];
    place_head(op.key_norm, op.rotation, row, rows_of(op.keys)[row] + key_at, size, key);
    const float* value = rows_of(op.values)[row] + value_at;
    if (op.value_norm) {
      kernels_.normalize({*op.value_norm}, value, nullptr, key + padded_width(size));
      value = key + padded_width(size);
    }
    cache.store(page, position % kPageTokens, head, key, value,
                half_scratch_ + thread * scratch_.stride);
  });
}

void CpuSegment::execute(const Rotate& op) {
  for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
    for (int at = 0; at < width_of(op.out); at += op.head_size) {
      place_head(op.norm, op.rotation, is_kept(op.out) ? batch_->kept[row] : row,
                 rows_of(op.queries)[row] + at, op.head_size, rows_of(op.out)[row] + at);
    }
  });
}

void CpuSegment::execute(const ChooseBlocks& op) {
  const State& state = program_.states[op.state];
  chooser_.run({state, block_keys_.at(op.state), *batch_, width_of(op.queries) / state.key_size,
                width_of(op.out), rows_of(op.queries), rows_of(op.keys), rows_of(op.out)});
}

void CpuSegment::execute(const Attention& op) {
  if (count_of(op.out) == 0) return;
  const KvCache& cache = caches_.at(op.state);
  attender_.run(op, cache, is_kept(op.out) ? kept_batch_ : *batch_,
                width_of(op.out) / cache.state().value_size, rows_of(op.queries),
                rows_of(op.blocks), op.blocks ? width_of(*op.blocks) : 0, rows_of(op.out));
}

void CpuSegment::execute(const Convolution& op) {
  recurrence_.run(op, program_.states[op.state], snapshots_.at(op.state), *batch_, rows_of(op.in),
                  rows_of(op.out));
}

void CpuSegment::execute(const Scan& op) {
  recurrence_.run(op, program_.states[op.state], snapshots_.at(op.state), *batch_,
                  {rows_of(op.in), rows_of(op.steps), rows_of(op.strengths), rows_of(op.out)});
}

void CpuSegment::execute(const Route& op) {
  const int64_t comparisons = int64_t{width_of(op.scores)} * width_of(op.experts);
  for_rows(count_of(op.scores), comparisons, [&](int row, int thread) {
    route_row(kernels_, op, rows_of(op.scores)[row], width_of(op.scores), width_of(op.experts),
              scratch_[thread], rows_of(op.experts)[row], rows_of(op.shares)[row]);
  });
}

void CpuSegment::execute(const Experts& op) { mixer_.run(op, operands_of(op), count_of(op.in)); }

void CpuSegment::execute(const Gather& op) {
  const std::vector<int>& selection = batch_->selection(program_.values[op.out].rows);
  for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
    std::copy_n(rows_of(op.in)[selection[row]], width_of(op.out), rows_of(op.out)[row]);
  });
}

void CpuSegment::execute(const Overlay& op) {
  const int width = width_of(op.out);
  for_rows(count_of(op.out), width, [&](int row, int) {
    const bool is_picture = !batch_->spans[row].empty();
    float* out = rows_of(op.out)[row];
    std::copy_n(rows_of(is_picture ? op.pictures : op.in)[row], width, out);
    if (is_picture && op.adds) kernels_.add_scaled(out, 1, rows_of(op.in)[row], width);
  });
}

void CpuSegment::execute(const Clamp& op) {
  for_rows(count_of(op.out), width_of(op.out), [&](int row, int) {
    const float* in = rows_of(op.in)[row];
    std::transform(in, in + width_of(op.out), rows_of(op.out)[row],
                   [&](float x) { return std::min(std::max(x, op.least), op.most); });
  });
}

void CpuSegment::execute(const Adapt& op) {
  AdapterMixer::Operands used{rows_of(op.in), rows_of(op.strengths), rows_of(op.residual)};
  for (size_t i = 0; i < op.parts.size(); ++i) {
    const Adapt::Part& part = op.parts[i];
    used.parts.at(i) = {rows_of(part.base), rows_of(part.out), width_of(part.out)};
  }
  adapter_mixer_.run(op, used, count_of(op.in));
}

}  // namespace suri::cpu
