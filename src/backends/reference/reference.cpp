// Written to be read, not to be fast: sums are in double precision, activations are never
// quantized, and only the rows of a matrix are shared between threads.

#include "backends/reference/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numbers>
#include <numeric>
#include <set>
#include <utility>

#include "base/os/machine.h"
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

void rotate(const Rotation& rotation, const Batch& batch, int row, std::span<float> head) {
  const size_t pairs = rotation.frequencies.size();
  const bool adjacent = rotation.pairing == Rotation::Pairing::adjacent;
  for (size_t i = 0; i < pairs; ++i) {
    float& x = head[adjacent ? 2 * i : i];
    float& y = head[adjacent ? 2 * i + 1 : i + pairs];
    const double angle = batch.angle(rotation, row, i);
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

/// A page is, for each slot and each head, a key and then a value.
size_t page_floats(const State& state) {
  return size_t{kPageTokens} * state.heads * (state.key_size + state.value_size);
}

std::set<StateId> states_of(const Program& program, const Cut& cut) {
  std::set<StateId> states;
  for (const Instruction& instruction : cut.instructions(program)) {
    if (const auto state = operands(instruction.operation).state) states.insert(*state);
  }
  return states;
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

  void copy_page(GroupId group, int from, int to) override {
    for (const StateId id : states_in(group)) page_of(id, to) = page_of(id, from);
  }

  void export_page(GroupId group, int page, std::span<std::byte> bytes) override {
    for (const StateId id : states_in(group)) {
      const auto part = std::as_bytes(std::span(page_of(id, page)));
      std::memcpy(bytes.data(), part.data(), part.size());
      bytes = bytes.subspan(part.size());
    }
  }

  void import_page(GroupId group, int page, std::span<const std::byte> bytes) override {
    for (const StateId id : states_in(group)) {
      const auto part = std::as_writable_bytes(std::span(page_of(id, page)));
      std::memcpy(part.data(), bytes.data(), part.size());
      bytes = bytes.subspan(part.size());
    }
  }

 private:
  /// One head at one position.
  struct Slot {
    std::span<float> key;
    std::span<float> value;
  };

  std::set<StateId> states_in(GroupId group) const {
    std::set<StateId> states = states_of(program_, cut_);
    std::erase_if(states, [&](StateId id) { return program_.states[id].group != group; });
    return states;
  }

  Row& page_of(StateId id, int page) {
    return pages_.try_emplace({id, page}, page_floats(program_.states[id])).first->second;
  }

  Slot slot(StateId id, int row, int position, int head) {
    const State& state = program_.states[id];
    const SequenceRows& sequence = batch_->sequences[batch_->sequence_of[row]];
    const std::span both =
        head_of(page_of(id, sequence.pages[state.group][position / kPageTokens]),
                position % kPageTokens * state.heads + head, state.key_size + state.value_size);
    return {both.first(state.key_size), both.last(state.value_size)};
  }

  static std::span<float> head_of(Row& row, int head, size_t size) {
    return std::span(row).subspan(head * size, size);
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

  static void add_scaled(std::span<float> sum, float scale, std::span<const float> term) {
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
    Rows& queries = values_[op.out] = values_[op.queries];
    for (int row = 0; row < batch_->rows(RowSet::tokens); ++row) {
      const auto place = [&](const std::optional<Normalizer>& norm, std::span<float> head) {
        if (norm) normalize(*norm, head);
        if (op.rotation) rotate(program_.rotations[*op.rotation], *batch_, row, head);
      };
      for (int head = 0; head < std::ssize(queries[row]) / state.key_size; ++head) {
        place(op.query_norm, head_of(queries[row], head, state.key_size));
      }
      for (int head = 0; head < state.heads; ++head) {
        const auto [key, value] = slot(op.state, row, batch_->positions[row], head);
        std::ranges::copy(head_of(values_[op.keys][row], head, key.size()), key.begin());
        std::ranges::copy(head_of(values_[op.values][row], head, value.size()), value.begin());
        place(op.key_norm, key);
        round_for_cache(state.key_type, key);
        round_for_cache(state.value_type, value);
      }
    }
  }

  void execute(const Attention& op) {
    const State& state = program_.states[op.state];
    const int heads = program_.values[op.queries].width / state.key_size;
    Rows& out = start(op.out);
    for (int row = 0; row < batch_->rows(RowSet::tokens); ++row) {
      const SequenceRows& sequence = batch_->sequences[batch_->sequence_of[row]];
      const Visible visible = visible_from(op, sequence, batch_->positions[row]);
      for (int head = 0; head < heads; ++head) {
        const int kv_head = head / (heads / state.heads);
        const std::span<float> query = head_of(values_[op.queries][row], head, state.key_size);
        std::vector<double> shares;
        for (int position = visible.begin; position < visible.end; ++position) {
          const double score = op.scale * dot(query, slot(op.state, row, position, kv_head).key);
          shares.push_back(op.soft_cap > 0 ? op.soft_cap * std::tanh(score / op.soft_cap) : score);
        }
        softmax(shares);
        for (int position = visible.begin; position < visible.end; ++position) {
          add_scaled(head_of(out[row], head, state.value_size),
                     static_cast<float>(shares[position - visible.begin]),
                     slot(op.state, row, position, kv_head).value);
        }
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
  std::map<std::pair<StateId, int>, Row> pages_;
};

class ReferenceBackend final : public Backend {
 public:
  explicit ReferenceBackend(int threads) : threads_(threads) {}

  std::string name() const override { return "reference"; }
  uint64_t free_bytes() const override { return os::available_memory(); }
  bool supports(const Program& /*program*/, const Operation& /*operation*/) const override {
    return true;
  }

  MemoryNeed measure(const Program& program, const Cut& cut,
                     const Capacity& capacity) const override {
    MemoryNeed need{.page = std::vector<uint64_t>(program.groups.size())};
    for (const Instruction& instruction : cut.instructions(program)) {
      const Operands used = operands(instruction.operation);
      for (const WeightId weight : used.matrices) need.weights += program.weights[weight].bytes();
      for (const ValueId id : used.outputs) {
        const Value& value = program.values[id];
        need.workspace += sizeof(float) * value.width * capacity.max_rows(value.rows);
      }
    }
    for (const StateId id : states_of(program, cut)) {
      need.page[program.states[id].group] += sizeof(float) * page_floats(program.states[id]);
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
