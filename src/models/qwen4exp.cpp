// Qwen3.8-Flash-Next. It is Qwen 3.5's mixture of experts, with several residual streams, a table
// of n-grams that feeds one layer, and attention to only the blocks of positions that an indexer
// chooses.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "models/architectures.h"
#include "models/rotation.h"

namespace suri::models {
namespace {

constexpr std::string_view kRatios = "attention.compress_ratios";

int count_streams(const Builder& model) {
  constexpr int kMostStreams = 64;
  const int count = model.keys.size("hyper_connection.count");
  if (count < 2 || count > kMostStreams) {
    fail("the key {} is {}, but should be from 2 to {}", model.keys.name("hyper_connection.count"),
         count, kMostStreams);
  }
  return count;
}

ValueId norm_each_stream(Builder& model, const std::string& tensor, ValueId streams,
                         float scale = 1) {
  Norm op{.in = streams,
          .normalizer = model.plain_normalizer(0),
          .groups = count_streams(model),
          .scale = scale};
  op.normalizer.gain = model.numbers(tensor, "weight", model.width_of(streams));
  return model.apply(tensor, std::move(op));
}

/// A block's input, and the gates with which its output will join each stream.
struct Reading {
  ValueId in;
  ValueId gates;
};

/// `name` is the start of the tensors' names. Outside the layers there are no gates.
Reading read_streams(Builder& model, const std::string& name, ValueId streams) {
  const int count = count_streams(model);
  const int wide = model.width_of(streams);
  const int rank = model.keys.size("hyper_connection.low_rank");
  // Both products and the mean of the streams divide by their number, so the norm does it for all.
  const ValueId normed =
      norm_each_stream(model, name + "_norm", streams, 1 / static_cast<float>(count));
  std::vector<Affine> affines;
  if (model.layer() >= 0 && model.has(name + "_down_inject")) {
    affines = model.split_affine(name + "_down_inject", std::array{rank, count}, wide);
  } else {
    affines = {model.affine(name + "_down", rank, wide)};
    if (model.layer() >= 0) affines.push_back(model.affine(name + "_inject", count, wide));
  }
  const std::vector<ValueId> parts = model.project(name + "_down", normed, std::move(affines));
  const ValueId low = model.apply(name + "_silu", Gate{parts[0], parts[0], 0, Activation::sigmoid});
  const ReadStreams op{normed, model.linear(name + "_up", low, wide),
                       model.value_like(streams, model.width)};
  model.emit(name + "_read", op);
  return {op.out, parts.back()};
}

ValueId write_streams(Builder& model, std::string_view name, WriteStreams op) {
  const RowSet rows = model.program.values[op.in].rows;
  op.gates = model.narrow(op.gates, rows);
  if (op.residual) op.residual = model.narrow(*op.residual, rows);
  op.out = model.value_like(op.in, model.width * model.width_of(op.gates));
  model.emit(name, op);
  return op.out;
}

Ngrams read_ngrams(const Keys& keys, int table_rows) {
  const int longest = keys.size("ple.ngram_size");
  if (longest < 2 || longest > Ngrams::kLongest) {
    fail("the key {} is {}, but should be from 2 to {}", keys.name("ple.ngram_size"), longest,
         Ngrams::kLongest);
  }
  const auto list = [&](std::string_view key, int count) {
    std::vector<int64_t> numbers = keys.integers(key);
    if (std::ssize(numbers) != count)
      fail("the key {} should have {} numbers", keys.name(key), count);
    return numbers;
  };
  const int each = keys.size("ple.heads_per_ngram");
  const std::vector<int64_t> multipliers = list("ple.layer_multipliers", longest);
  const std::vector<int64_t> firsts = list("ple.head_offsets", (longest - 1) * each);
  const std::vector<int64_t> sizes = list("ple.head_vocab_sizes", (longest - 1) * each);
  if (!keys.has("ple.eos_token_id")) fail("the key {} is missing", keys.name("ple.eos_token_id"));
  Ngrams ngrams{{}, {multipliers.begin(), multipliers.end()}, keys.count("ple.eos_token_id")};
  for (int i = 0; i < std::ssize(sizes); ++i) {
    if (firsts[i] < 0 || sizes[i] < 1 || sizes[i] > table_rows - firsts[i]) {
      fail("the keys {} and {} go beyond the table's {} rows", keys.name("ple.head_offsets"),
           keys.name("ple.head_vocab_sizes"), table_rows);
    }
    ngrams.heads.push_back({2 + i / each, static_cast<int>(firsts[i]), static_cast<int>(sizes[i])});
  }
  return ngrams;
}

ValueId embed_ngrams(Builder& model) {
  constexpr std::string_view kSizeKey = "embedding_length_per_layer_input";
  const int size = model.keys.size(kSizeKey);
  const WeightId table = model.weight("per_layer_token_embd", 1, Tensors::kAnyLarge, size);
  Ngrams ngrams = read_ngrams(model.keys, model.program.weights[table].rows);
  const int64_t width = size * std::ssize(ngrams.heads);
  if (width > Keys::kLargestSize)
    fail("the key {} is {}, which is too large", model.keys.name(kSizeKey), size);
  const ValueId out = model.program.add_value(static_cast<int>(width), RowSet::tokens);
  model.emit("per_layer_token_embd",
             Embed{.tokens = table, .out = out, .ngrams = std::move(ngrams)});
  return out;
}

/// For each stream, the sum of its channels over the root of their number.
ValueId sum_each_stream(Builder& model, std::string_view name, ValueId streams) {
  const size_t wide = model.width_of(streams);
  const auto memory = std::make_shared<const Mapping>(Mapping::of_zeros(sizeof(float) * wide));
  std::fill_n(reinterpret_cast<float*>(memory->data()), wide,
              1 / std::sqrt(static_cast<float>(model.width)));
  const HeadLinear op{streams, static_cast<WeightId>(model.program.weights.size()),
                      model.value_like(streams, count_streams(model))};
  model.program.weights.push_back(
      {WeightType::F32, count_streams(model), 1, model.width, memory->data(), memory});
  model.emit(name, op);
  return op.out;
}

/// Each stream takes the n-grams' value as far as it agrees with their key, and a convolution of
/// that.
ValueId add_ngrams(Builder& model, ValueId streams, ValueId embedded) {
  const int columns = model.width_of(embedded);
  const std::vector<ValueId> parts =
      model.project("ple_key_value", embedded,
                    {model.affine("ple_key", model.width_of(streams), columns),
                     model.affine("ple_value", model.width, columns)});
  const Gate products{norm_each_stream(model, "ple_norm_key", parts[0]),
                      norm_each_stream(model, "ple_norm_query", streams)};
  const ValueId gates = sum_each_stream(model, "ple_sum", model.apply("ple_product", products));
  const ValueId gated = write_streams(model, "ple_gate", {parts[1], gates, true});
  const ValueId convolved = convolve(model, "ple_conv1d", "ple.conv_kernel",
                                     norm_each_stream(model, "ple_norm_conv", gated),
                                     Activation::none, model.keys.size("ple.ngram_size"));
  streams = write_streams(model, "ple_write", {parts[1], gates, true, streams});
  return model.apply("ple_silu", Gate{convolved, convolved, 0, Activation::sigmoid, streams});
}

/// Sets the blocks of `options`, unless the file says that the layer sees every position.
void index_blocks(Builder& model, ValueId in, AttentionOptions& options) {
  const Keys& keys = model.keys;
  const std::optional<int64_t> listed = keys.layer_entry(kRatios, model.layer());
  const int64_t ratio = listed ? *listed : keys.count(kRatios);
  if (ratio == 0) {
    for (const char* unused : {"q_proj", "k_proj", "q_norm", "k_norm"})
      model.skip(format("indexer.{}", unused), "weight");
    return;
  }
  const int budget = keys.size("attention.indexer.top_k");
  if (ratio < 2 || ratio > State::kLargestBlock || !std::has_single_bit<uint64_t>(ratio) ||
      budget % ratio != 0) {
    fail("the key {} has {}, but should have 2, 4, 8 or 16, and that should divide {}",
         keys.name(kRatios), ratio, budget);
  }
  const int block = options.block_size = static_cast<int>(ratio);
  const int size = keys.size("attention.indexer.key_length");
  const int64_t rows = int64_t{size} * keys.size("attention.indexer.head_count");
  if (size < 2 * rotary_pairs(model) || rows > Keys::kLargestSize) {
    fail("the key {} is {}, which does not go with the rotation and the number of heads",
         keys.name("attention.indexer.key_length"), size);
  }
  const std::vector<ValueId> parts =
      model.project("indexer.qk_proj", in,
                    {model.affine("indexer.q_proj", static_cast<int>(rows), model.width),
                     model.affine("indexer.k_proj", size, model.width)});
  const auto rotate = [&](std::string_view norm, ValueId heads, RotationId rotation) {
    const Rotate op{heads, size, model.normalizer(norm, size), rotation,
                    model.value_like(heads, model.width_of(heads))};
    model.emit(norm, op);
    return op.out;
  };
  // A block's key is the mean of its rows', turned as its first row is. Its last row makes it.
  std::vector<Rotation>& rotations = model.program.rotations;
  const auto lagging = static_cast<RotationId>(
      std::ranges::find(rotations, block - 1, &Rotation::lag) - rotations.begin());
  if (lagging == std::ssize(rotations))
    rotations.emplace_back(Rotation(rotations.front())).lag = block - 1;
  const ChooseBlocks op{
      rotate("indexer.q_norm", parts[0], options.rotation.value()),
      rotate("indexer.k_norm", moving_mean(model, "indexer.mean", parts[1], block), lagging),
      model.add(State{.heads = 1, .key_size = size, .block_size = block}),
      model.value_like(in, budget / block)};
  model.emit("indexer", op);
  options.blocks = op.out;
}

/// llama.cpp's converter writes only zeros if its transformers has the newer name for such layers.
void warn_if_never_sparse(const Builder& model) {
  const std::string key = model.keys.name(kRatios);
  if (!model.metadata.is_array(key) ||
      std::ranges::any_of(model.keys.integers(kRatios), [](int64_t ratio) { return ratio != 0; }))
    return;
  warn(
      "the key {} has only zeros, so long contexts are slower and differ from the original model; "
      "for Qwen3.8-Flash-Next, add --override-kv {}=int:4",
      key, key);
}

}  // namespace

void qwen4exp(Builder& model) {
  const Keys& keys = model.keys;
  keys.pass_over({"full_attention_interval", "attention.recurrent_layers", kRatios,
                  "attention.indexer.head_count", "attention.indexer.key_length",
                  "attention.indexer.top_k"});
  const std::vector<int64_t> ngram_layers = keys.integers("ple.layers");
  if (ngram_layers.size() > 1 || std::ranges::any_of(ngram_layers, [&](int64_t layer) {
        return layer < 0 || layer >= model.layers;
      })) {
    fail("the key {} should list at most one of the model's layers", keys.name("ple.layers"));
  }
  warn_if_never_sparse(model);
  const RotationId rotation = model.add(scaled_rotation(model, Rotation::Pairing::halves));
  // A block's gates run from 0 to 2, and a sigmoid gives half of that.
  const Then doubled{.scale = 2};

  const ValueId embedded = embed(model);
  // Both tables are read first, so that a GPU need not stop for the second.
  const ValueId ngrams = ngram_layers.empty() ? embedded : embed_ngrams(model);
  ValueId streams = embedded;
  for (int i = 1; i < count_streams(model); ++i) streams = model.join("streams", streams, embedded);
  model.for_layers([&](int layer) {
    if (!ngram_layers.empty() && layer == ngram_layers[0])
      streams = add_ngrams(model, streams, ngrams);
    Reading reading = read_streams(model, "hc_attn", streams);
    ValueId out = 0;
    if (model.has("ssm_out")) {
      out = delta_rule(model, reading.in, true, doubled, Activation::sigmoid);
    } else {
      AttentionOptions options{.rotation = rotation,
                               .head_norms = true,
                               .output_gate = AttentionOptions::OutputGate::beside_queries};
      index_blocks(model, reading.in, options);
      out = attention(model, reading.in, options, doubled);
    }
    streams = write_streams(model, "hc_attn_write", {out, reading.gates, false, streams});
    reading = read_streams(model, "hc_ffn", streams);
    out = feed_forward(model, reading.in, {}, doubled);
    streams = write_streams(model, "hc_ffn_write", {out, reading.gates, false, streams});
  });
  predict_tokens(model, read_streams(model, "output_hc", streams).in);
}

}  // namespace suri::models
