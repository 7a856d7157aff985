// Written to be read, not to be fast: sums are in double precision, activations are never
// quantized, and only the rows of a matrix are shared between threads.

#include "backends/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>
#include <numeric>
#include <utility>

#include "base/machine.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"
#include "quant/half.h"

namespace suri {
namespace {

using Row = std::vector<float>;
using Rows = std::vector<Row>;

double dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

double activate(Activation activation, double x) {
  switch (activation) {
    case Activation::none:
      break;
    case Activation::silu:
      return x / (1 + std::exp(-x));
    case Activation::gelu_tanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::gelu_erf:
      return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::tanh:
      return std::tanh(x);
  }
  return x;
}

void softmax(std::vector<double>& scores) {
  const double largest = *std::max_element(scores.begin(), scores.end());
  double total = 0;
  for (double& score : scores) total += score = std::exp(score - largest);
  for (double& score : scores) score /= total;
}

void normalize(const Normalizer& norm, std::span<float> x) {
  const auto size = static_cast<double>(x.size());
  const double mean =
      norm.kind == Normalizer::Kind::layer ? std::accumulate(x.begin(), x.end(), 0.0) / size : 0;
  double variance = 0;
  for (const float element : x) variance += (element - mean) * (element - mean) / size;
  for (size_t i = 0; i < x.size(); ++i) {
    const double unit = (x[i] - mean) / std::sqrt(variance + norm.epsilon);
    x[i] = static_cast<float>(unit * norm.gain[i] + (norm.bias.empty() ? 0 : norm.bias[i]));
  }
}

void rotate(const Rotation& rotation, int position, bool is_long, std::span<float> head) {
  const size_t pairs = rotation.frequencies.size();
  const bool adjacent = rotation.pairing == Rotation::Pairing::adjacent;
  for (size_t i = 0; i < pairs; ++i) {
    float& x = head[adjacent ? 2 * i : i];
    float& y = head[adjacent ? 2 * i + 1 : i + pairs];
    const double angle = static_cast<float>(position) * rotation.frequencies_for(is_long)[i];
    const double turned_x = x * std::cos(angle) - y * std::sin(angle);
    const double turned_y = x * std::sin(angle) + y * std::cos(angle);
    x = static_cast<float>(turned_x * rotation.scale);
    y = static_cast<float>(turned_y * rotation.scale);
  }
}

/// Leaves in a head what a cache of `type` would give back.
void round_for_cache(WeightType type, std::span<float> head) {
  for (float& x : head) x = std::clamp(x, -State::kLargest, State::kLargest);
  for (size_t begin = 0; begin < head.size(); begin += State::kBlockValues) {
    const auto block =
        head.subspan(begin, std::min<size_t>(State::kBlockValues, head.size() - begin));
    float step = 0;
    for (const float x : block) step = std::max(step, std::abs(x) / 127);
    for (float& x : block) {
      if (type == WeightType::Q8_0 && step > 0) x = std::rint(x / step) * Half::from(step).value();
      x = Half::from(x).value();
    }
  }
}

class ReferenceSegment final : public Segment {
 public:
  ReferenceSegment(const Program& program, Cut cut, ThreadPool& threads)
      : program_(program), cut_(std::move(cut)), threads_(threads) {}

  void write(ValueId value, std::span<const float> rows) override {
    const size_t width = program_.values[value].width;
    values_[value].clear();
    for (; !rows.empty(); rows = rows.subspan(width)) {
      values_[value].emplace_back(rows.begin(), rows.begin() + static_cast<ptrdiff_t>(width));
    }
  }

  void run(const Batch& batch, std::span<double> seconds) override {
    batch_ = &batch;
    Stopwatch watch;
    for (size_t i = cut_.begin; i < cut_.end; ++i) {
      std::visit([&](const auto& op) { execute(op); }, program_.instructions[i].operation);
      if (!seconds.empty()) seconds[i - cut_.begin] = watch.lap();
    }
  }

  void read(ValueId value, int first_row, std::span<float> rows) override {
    for (auto next = rows.begin(); next != rows.end(); ++first_row) {
      const Row& row = values_[value][first_row];
      next = std::copy(row.begin(), row.end(), next);
    }
  }

  void copy_page(Pool pool, int from, int to) override {
    for (auto& [state, pages] : states_) {
      if (program_.states[state].pool == pool) pages[to] = pages[from];
    }
  }

 private:
  /// One position's keys and values, head after head.
  struct Slot {
    Row keys;
    Row values;
  };

  Slot& slot(StateId state, int row, int position) {
    const SequenceRows& sequence = batch_->sequences[batch_->sequence_of[row]];
    const int page = sequence.pages[program_.states[state].pool][position / kPageTokens];
    return states_[state][page][position % kPageTokens];
  }

  Row weight_row(WeightId id, int matrix, int index) const {
    const Weight& weight = program_.weights[id];
    Row row(weight.columns);
    dequantize(weight.type, weight.row(matrix, index), row);
    for (float& x : row) x *= weight.scale(matrix);
    return row;
  }

  Rows apply(const Affine& affine, const Rows& in, int matrix = 0) {
    const int width = program_.weights[affine.weight].rows;
    Rows out(in.size(), Row(width));
    threads_.for_ranges(in.empty() ? 0 : width, 64, [&](int64_t begin, int64_t end, int) {
      for (auto channel = static_cast<int>(begin); channel < end; ++channel) {
        const Row weights = weight_row(affine.weight, matrix, channel);
        const double bias = affine.bias.empty() ? 0 : affine.bias[channel];
        for (size_t row = 0; row < in.size(); ++row) {
          out[row][channel] = static_cast<float>(dot(weights, in[row]) + bias);
        }
      }
    });
    return out;
  }

  Rows apply_gated(const Affine& gate, const Affine& up, Activation activation, const Rows& in,
                   int matrix = 0) {
    const Rows gates = apply(gate, in, matrix);
    Rows out = apply(up, in, matrix);
    for (size_t row = 0; row < out.size(); ++row) {
      for (size_t i = 0; i < out[row].size(); ++i) {
        out[row][i] *= static_cast<float>(activate(activation, gates[row][i]));
      }
    }
    return out;
  }

  static void add_scaled(Row& sum, float scale, std::span<const float> term) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += scale * term[i];
  }

  void add_residual(Rows& out, std::optional<ValueId> residual) {
    if (!residual) return;
    for (size_t row = 0; row < out.size(); ++row) add_scaled(out[row], 1, values_[*residual][row]);
  }

  /// A value filled with zeros.
  Rows& start(ValueId id) {
    const Value& value = program_.values[id];
    return values_[id] = Rows(batch_->rows(value.rows), Row(value.width));
  }

  void execute(const Embed& op) {
    Rows& out = start(op.out);
    for (size_t row = 0; row < out.size(); ++row) {
      add_scaled(out[row], op.scale, weight_row(op.tokens, 0, batch_->tokens[row]));
      if (op.positions)
        add_scaled(out[row], 1, weight_row(*op.positions, 0, batch_->positions[row]));
      if (op.types) add_scaled(out[row], 1, weight_row(*op.types, 0, batch_->token_types[row]));
    }
  }

  void execute(const Norm& op) {
    Rows& out = values_[op.out] = values_[op.in];
    for (Row& row : out) normalize(op.normalizer, row);
    add_residual(out, op.residual);
  }

  void execute(const Linear& op) {
    for (const Linear::Part& part : op.parts) {
      Rows& out = values_[part.out] = apply(part.affine, values_[op.in]);
      for (Row& row : out) {
        for (float& x : row) {
          x = static_cast<float>(op.scale * activate(op.activation, x * op.inner_scale));
        }
      }
      add_residual(out, op.residual);
    }
  }

  void execute(const GatedLinear& op) {
    values_[op.out] = apply_gated(op.gate, op.up, op.activation, values_[op.in]);
  }

  void execute(const RopeStore& op) {
    const State& state = program_.states[op.state];
    const auto each_head = [&](Row& row, const auto& change) {
      for (size_t at = 0; at < row.size(); at += state.head_size) {
        change(std::span(row).subspan(at, state.head_size));
      }
    };
    Rows& queries = values_[op.out] = values_[op.queries];
    for (int row = 0; row < batch_->rows(RowSet::tokens); ++row) {
      const int position = batch_->positions[row];
      const auto place = [&](const std::optional<Normalizer>& norm, std::span<float> head) {
        if (norm) normalize(*norm, head);
        if (op.rotation) {
          rotate(program_.rotations[*op.rotation], position, batch_->is_long(row), head);
        }
      };
      Slot& stored = slot(op.state, row, position);
      stored = {values_[op.keys][row], values_[op.values][row]};
      each_head(queries[row], [&](std::span<float> head) { place(op.query_norm, head); });
      each_head(stored.keys, [&](std::span<float> head) { place(op.key_norm, head); });
      each_head(stored.keys, [&](auto head) { round_for_cache(state.key_type, head); });
      each_head(stored.values, [&](auto head) { round_for_cache(state.value_type, head); });
    }
  }

  void execute(const Attention& op) {
    const State& state = program_.states[op.state];
    const int size = state.head_size;
    const int heads = program_.values[op.queries].width / size;
    const auto head_of = [&](const Row& row, int head) {
      return std::span(row).subspan(static_cast<size_t>(head) * size, size);
    };
    Rows& out = start(op.out);
    for (int row = 0; row < batch_->rows(RowSet::tokens); ++row) {
      const SequenceRows& sequence = batch_->sequences[batch_->sequence_of[row]];
      const Visible visible = visible_from(op, sequence, batch_->positions[row]);
      for (int head = 0; head < heads; ++head) {
        const int kv_head = head / (heads / state.heads);
        std::vector<double> shares;
        for (int position = visible.begin; position < visible.end; ++position) {
          const double score = op.scale * dot(head_of(values_[op.queries][row], head),
                                              head_of(slot(op.state, row, position).keys, kv_head));
          shares.push_back(op.soft_cap > 0 ? op.soft_cap * std::tanh(score / op.soft_cap) : score);
        }
        softmax(shares);
        Row sum(size);
        for (int position = visible.begin; position < visible.end; ++position) {
          add_scaled(sum, static_cast<float>(shares[position - visible.begin]),
                     head_of(slot(op.state, row, position).values, kv_head));
        }
        std::copy(sum.begin(), sum.end(), &out[row][static_cast<size_t>(head) * size]);
      }
    }
  }

  void execute(const Route& op) {
    Rows& experts = start(op.experts);
    Rows& shares = start(op.shares);
    for (size_t row = 0; row < experts.size(); ++row) {
      std::vector<double> left(values_[op.scores][row].begin(), values_[op.scores][row].end());
      softmax(left);
      double total = 0;
      for (size_t k = 0; k < experts[row].size(); ++k) {
        const auto best = std::max_element(left.begin(), left.end());  // the first of equals
        experts[row][k] = static_cast<float>(best - left.begin());
        shares[row][k] = static_cast<float>(*best);
        total += std::exchange(*best, -1);
      }
      if (!op.renormalize) continue;
      for (float& share : shares[row]) share = static_cast<float>(share / total);
    }
  }

  void execute(const Experts& op) {
    Rows& out = start(op.out);
    for (size_t row = 0; row < out.size(); ++row) {
      for (size_t k = 0; k < values_[op.experts][row].size(); ++k) {
        const auto expert = static_cast<int>(values_[op.experts][row][k]);
        const Rows hidden =
            apply_gated({op.gate}, {op.up}, op.activation, {values_[op.in][row]}, expert);
        add_scaled(out[row], op.scale * values_[op.shares][row][k],
                   apply({op.down}, hidden, expert).front());
      }
    }
    add_residual(out, op.residual);
  }

  void execute(const Gather& op) {
    Rows& out = start(op.out);
    const std::vector<int>& selection = batch_->selection(program_.values[op.out].rows);
    for (size_t row = 0; row < out.size(); ++row) out[row] = values_[op.in][selection[row]];
  }

  const Program& program_;
  Cut cut_;
  ThreadPool& threads_;
  const Batch* batch_ = nullptr;
  std::map<ValueId, Rows> values_;
  std::map<StateId, std::map<int, std::array<Slot, kPageTokens>>> states_;
};

class ReferenceBackend final : public Backend {
 public:
  explicit ReferenceBackend(int threads) : threads_(threads) {}

  std::string name() const override { return "reference"; }
  uint64_t free_bytes() const override { return available_memory(); }
  bool supports(const Program& /*program*/, const Operation& /*operation*/) const override {
    return true;
  }

  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    MemoryNeed need;
    for (const Instruction& instruction : cut.instructions(program)) {
      const Operands used = operands(instruction.operation);
      for (const WeightId weight : used.matrices) need.weights += program.weights[weight].bytes();
      for (const ValueId id : used.outputs) {
        const Value& value = program.values[id];
        need.workspace += sizeof(float) * value.width * capacity.max_rows(value.rows);
      }
      if (const auto* store = std::get_if<RopeStore>(&instruction.operation)) {
        const State& state = program.states[store->state];
        need.page[state.pool] += sizeof(float) * 2 * kPageTokens * state.heads * state.head_size;
      }
    }
    return need;
  }

  std::unique_ptr<Segment> compile(const Program& program, const Cut& cut,
                                   const Capacity& /*capacity*/,
                                   const Progress& /*progress*/) override {
    return std::make_unique<ReferenceSegment>(program, cut, threads_);
  }

 private:
  ThreadPool threads_;
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend(int threads) {
  return std::make_unique<ReferenceBackend>(threads);
}

}  // namespace suri
