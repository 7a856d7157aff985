#pragma once

// Seeded programs with random weights, and a plain way to run them.

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "program/backend.h"
#include "quant/encode.h"
#include "support/numbers.h"

namespace suri::testing {

/// The environment's SEED, so that other cases can be tried.
inline unsigned seed() {
  const char* text = std::getenv("SEED");
  return text != nullptr ? std::stoul(text) : 0;
}

class RandomProgram {
 public:
  Program program;
  Twister random{seed()};

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random); }

  Floats normal(size_t count, float deviation = 1, float mean = 0) {
    return draw_normal(random, count, deviation, mean);
  }

  std::vector<Token> tokens(int count, int vocabulary) {
    std::vector<Token> list(count);
    for (Token& token : list) token = between(0, vocabulary - 1);
    return list;
  }

  ValueId value(int width, RowSet rows = RowSet::tokens) { return program.add_value(width, rows); }

  void add(Operation operation, const std::string& name = "", int layer = -1) {
    program.instructions.push_back({std::move(operation), name, layer});
  }

  /// Weights below 0.5. Quantized blocks are random bytes or, given `fill`, nearly all that byte.
  /// They start at an odd address, as a file's may.
  WeightId weight(WeightType type, int rows, int columns, int count = 1, int fill = -1) {
    const TypeInfo& info = type_info(type);
    const size_t blocks = static_cast<size_t>(count) * rows * columns / info.block_values;
    std::byte* data = storage_.emplace_back(blocks * info.block_bytes + 1).data() + 1;
    if (info.block_values == 1) {
      quantize(type, normal(blocks, 0.1F), data);
    } else {
      draw_blocks(random, info, blocks, fill, data);
    }
    program.weights.push_back({type, count, rows, columns, data});
    return static_cast<WeightId>(program.weights.size()) - 1;
  }

  /// The same, with a scale for each matrix.
  WeightId scaled_weight(WeightType type, int rows, int columns, int count = 1) {
    const WeightId id = weight(type, rows, columns, count);
    for (int i = 0; i < count; ++i) {
      program.weights[id].scales.push_back(static_cast<float>(between(20, 90)) / 100);
    }
    return id;
  }

  Normalizer normalizer(Normalizer::Kind kind, int width) {
    return {kind, 1e-3F, normal(width, 0.2F, 1),
            kind == Normalizer::Kind::layer ? normal(width, 0.2F) : Floats{}};
  }

  /// Makes the last rotation slower in sequences of more than `short_context` tokens.
  void add_long_frequencies(int short_context) {
    Rotation& rotation = program.rotations.back();
    rotation.short_context = short_context;
    for (const float frequency : rotation.frequencies) {
      rotation.long_frequencies.push_back(frequency / 3);
    }
  }

  RotationId rotation(Rotation::Pairing pairing, int pairs, float scale = 1) {
    Floats frequencies(pairs, 1);
    for (int i = 1; i < pairs; ++i) frequencies[i] = 0.7F * frequencies[i - 1];
    program.rotations.push_back({pairing, frequencies, scale});
    return static_cast<RotationId>(program.rotations.size()) - 1;
  }

  StateId state(const State& state) {
    program.states.push_back(state);
    return static_cast<StateId>(program.states.size()) - 1;
  }

  StateId recurrent_state(State sizes) {
    sizes.group = program.group_for({.kind = StateGroup::Kind::recurrent});
    return state(sizes);
  }

  /// With a bias, it has SiLU too.
  Convolution convolution(ValueId in, int taps, bool has_bias) {
    const int width = program.values[in].width;
    return {in,
            normal(static_cast<size_t>(taps) * width, 0.6F),
            normal(has_bias ? width : 0),
            has_bias ? Activation::silu : Activation::none,
            recurrent_state({1, taps - 1, width}),
            value(width)};
  }

  /// Its inputs are new values. The state fades over some tens of rows.
  Scan scan(Scan::Rule rule, const State& sizes, int key_heads) {
    const int width = sizes.heads * sizes.value_size;
    Scan op{.rule = rule,
            .in = value(2 * key_heads * sizes.key_size + width),
            .steps = value(sizes.heads),
            .step_bias = normal(sizes.heads),
            .rates = normal(sizes.heads, 0.1F),
            .key_heads = key_heads,
            .epsilon = 0.01F,
            .state = recurrent_state(sizes),
            .out = value(width)};
    for (float& rate : op.rates) rate = -std::abs(rate);
    if (rule == Scan::Rule::delta) op.strengths = value(sizes.heads);
    if (rule == Scan::Rule::mamba) op.skips = normal(sizes.heads);
    return op;
  }

 private:
  std::deque<std::vector<std::byte>> storage_;
};

struct ModelShape {
  WeightType type = WeightType::F16;
  WeightType cache = WeightType::F16;
  int width = 32;
  bool causal = true;
  /// For the first layer.
  int window = 0;
  int experts = 0;
  /// If positive, longer sequences have other rotary frequencies.
  int short_context = 0;
  int layers = 2;
};

/// Transformer layers.
struct RandomModel : RandomProgram {
  static constexpr int kVocabulary = 50;

  explicit RandomModel(const ModelShape& shape) {
    const int width = shape.width;
    const auto linear = [&](ValueId in, int rows, std::optional<ValueId> residual = {}) {
      const Value source = program.values[in];
      const ValueId out = value(rows, source.rows);
      add(Linear{.in = in,
                 .parts = {{{weight(shape.type, rows, source.width)}, out}},
                 .residual = residual},
          "linear");
      return out;
    };
    const auto norm = [&](ValueId in) {
      const ValueId out = value(width, program.values[in].rows);
      add(Norm{in, normalizer(Normalizer::Kind::rms, width), {}, out}, "norm");
      return out;
    };
    const auto gather = [&](ValueId in, RowSet rows) {
      const ValueId out = value(width, rows);
      add(Gather{in, out}, "gather");
      return out;
    };
    const RotationId turns = rotation(Rotation::Pairing::halves, 4);
    if (shape.short_context > 0) add_long_frequencies(shape.short_context);
    ValueId x = value(width);
    add(Embed{.tokens = weight(shape.type, kVocabulary, width), .scale = 8, .out = x}, "embed");
    for (int layer = 0; layer < shape.layers; ++layer) {
      const int window = layer == 0 ? shape.window : 0;
      const StateId cache =
          state({2, 8, 8, program.group_for({.window = window}), shape.cache, shape.cache});
      ValueId in = norm(x);
      const RopeStore store{linear(in, 32), linear(in, 16), linear(in, 16), {}, {},
                            turns,          cache,          value(32)};
      const Attention attention{store.out, cache, 0.5F, 0, shape.causal, window, value(32)};
      add(store, "rope_store", layer);
      add(attention, "attention", layer);
      Linear project{.in = attention.out,
                     .parts = {{{weight(WeightType::F16, width, 32)}, value(width)}},
                     .residual = x};
      x = project.parts[0].out;
      add(std::move(project), "project", layer);
      in = norm(x);
      const auto matrix = [&] {
        return weight(shape.type, width, width, std::max(shape.experts, 1));
      };
      if (shape.experts > 0) {
        const Route route{linear(in, shape.experts), true, value(2), value(2)};
        const Experts experts{in,       route.experts, route.shares,     matrix(),
                              matrix(), matrix(),      Activation::silu, 1,
                              x,        value(width)};
        add(route, "route", layer);
        add(experts, "experts", layer);
        x = experts.out;
      } else {
        const GatedLinear gated{in, {matrix()}, {matrix()}, Activation::silu, value(width)};
        add(gated, "gated", layer);
        x = linear(gated.out, width, x);
      }
    }
    program.hidden = norm(gather(x, RowSet::kept));
    program.logits = linear(gather(*program.hidden, RowSet::scored), kVocabulary);
  }
};

inline std::vector<int> consecutive(int count, int first = 0) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

inline Cut whole(const Program& program) {
  return Cut::of(program, 0, program.instructions.size());
}

/// The logits of every position of `tokens`, computed in one step with nothing beside it.
inline Floats logits_alone(const Program& program, Backend& backend,
                           std::span<const Token> tokens) {
  const auto count = static_cast<int>(tokens.size());
  const std::vector<int> pages = consecutive(pages_for(count));
  const auto segment = backend.compile(program, whole(program),
                                       {count, count, count, std::vector(3, pages_for(count))}, {});
  std::vector<int> snapshots(count + 1, kNoPage);
  snapshots.back() = 0;
  PageTables tables;
  for (const GroupId group : {0, 1, 2})
    tables.emplace_back(program.is_recurrent(group) ? snapshots : pages);
  Batch batch;
  batch.add(tokens, 0, tables, count > program.short_context());
  for (int row = 0; row < count; ++row) batch.keep(row, true);
  segment->run(batch, {});
  Floats logits(tokens.size() * program.values[*program.logits].width);
  segment->read(*program.logits, 0, logits);
  return logits;
}

}  // namespace suri::testing
