#pragma once

// The CPU's inner loops, as a table of functions. They are written once, in `kernels/`, over a few
// vector primitives, and compiled once for each instruction set.
//
// Every kernel gives a row the same bits whatever other rows it is given, whichever thread calls
// it, and but for BF16 on every instruction set. See "The same answer" in docs/architecture.md.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "program/batch.h"
#include "program/operations.h"
#include "program/weight_panel.h"
#include "quant/half.h"
#include "quant/type.h"

namespace suri::cpu {

/// A matrix is cut into strips of `Kernels::strip_rows` rows, which divides this. A strip
/// interleaves its rows, so that each has its own vector lane and no product needs a horizontal
/// sum.
inline constexpr int kMostStripRows = 32;
inline constexpr int kCacheLineFloats = 16;

/// The kernels of one weight format.
struct MatrixKernels {
  size_t (*strip_bytes)(int columns);
  /// Makes a strip from up to a strip's rows in the file's layout.
  void (*pack)(const std::byte* rows, int row_count, int columns, std::byte* strip);
  void (*read_row)(const std::byte* strip, int columns, int row, float* values);
  /// For another device. `first_row` is within the strip.
  void (*read_panel)(const std::byte* strip, int columns, int first_row, int first_column,
                     WeightPanel& panel);

  /// The size of one token's prepared input: a multiple of 32.
  size_t (*input_bytes)(int columns);
  /// Quantizes or copies the input of one of `tokens` tokens into their shared buffer.
  void (*prepare)(const float* x, int columns, int token, int tokens, std::byte* inputs);
  /// sums[token][row] = the product of the strip's row and the token's input. `sums` starts on a
  /// cache line.
  void (*multiply)(const std::byte* strip, int columns, const std::byte* inputs, int tokens,
                   float* sums);
};

/// Turns one strip's sums into outputs. Without a gate,
///     out = scale * activation((sums + bias) * inner_scale) + residual
/// and with one,
///     out = activation(gate_sums + gate_bias) * (sums + bias).
/// The pointers address the strip's first channel, and the optional ones may be null.
struct Epilogue {
  const float* bias = nullptr;
  const float* gate_bias = nullptr;
  float inner_scale = 1;
  Activation activation = Activation::none;
  float scale = 1;
  const float* residual = nullptr;
  float* out = nullptr;
  size_t stride = 0;  // of `out` and `residual`, which have room for a whole strip
  int channels = 0;   // that the biases have for this strip
};

/// Attention sums each span of this many absolute positions alone, and merges the spans from left
/// to right. The result is then the same however the spans are shared out.
inline constexpr int kSpanPages = 4;
inline constexpr int kSpanTokens = kSpanPages * kPageTokens;

/// One KV head's pages in one span. Both are strips of halves:
///   keys    [strip of tokens][key size][token in the strip]
///   values  [strip of channels][kPageTokens][channel in the strip]
struct SpanPages {
  std::array<const Half*, kSpanPages> keys{};
  std::array<const Half*, kSpanPages> values{};
  /// What will probably be read after this span. It is only prefetched.
  const void* next_keys = nullptr;
};

/// Attention over some spans, not yet divided by its total. It is a float array: the weighted sum
/// of values, padded to whole strips, and then a cache line that starts with these two numbers.
enum PartialField { kLargestScore, kTotal };

constexpr int padded_width(int width) { return round_up(width, kMostStripRows); }
constexpr int partial_floats(int value_size) { return padded_width(value_size) + kCacheLineFloats; }

/// The rows of a value. Each is padded to whole strips, whose spare channels may hold anything.
struct Rows {
  /// Rows whose length is a multiple of 1 KiB would fight over a few cache sets.
  static size_t stride_for(int width) {
    const size_t padded = padded_width(width);
    return padded % 256 == 0 ? padded + kCacheLineFloats : padded;
  }

  float* operator[](int64_t row) const { return data + row * stride; }

  float* data = nullptr;
  size_t stride = 0;
};

/// One query's part of `Attention::distance_bias`.
struct DistanceBias {
  const float* at_own;  // the number for a distance of zero
  int reach;
  int own_position;  // counted from the span's start
};

struct SpanQueries {
  const float* queries;    // [count][key_size], already scaled
  const Visible* visible;  // [count], counted from the span's start, and within it
  int count;
  int key_size;
  int value_size;
  float soft_cap;
  const DistanceBias* biases;  // [count], or null
};

/// Some channels of a `Normalizer`, which are normalised alone.
struct NormPart {
  const Normalizer& normalizer;
  int first = 0;
  int width = static_cast<int>(normalizer.gain.size());
  /// Multiplies the result, its residual included.
  float scale = 1;
};

/// Some channels of one row of a `Convolution`.
struct ConvolutionRow {
  std::array<const float*, Convolution::kMostTaps> inputs;  // by tap
  const float* taps;
  int tap_count;
  size_t tap_stride;
  const float* bias;  // may be null
  Activation activation;
  float* out;
};

/// One sequence's rows of a `Scan`, for a strip of one head's value channels. The strip's state is
/// [key channel][channel in the strip]. Each of the `Rows` starts at what this strip needs.
struct ScanStrip {
  int rows;
  int key_size;
  int channels;
  Rows queries;
  Rows keys;
  Rows values;
  /// One number a row: the factor of the state, and that of the update.
  Rows decays;
  Rows weights;
  float skip;
  Rows out;
  /// The state before the first row.
  const float* start;
  /// The state after a row goes to its page of `snapshots`, or with `kNoPage` to `scratch`.
  const int* pages;
  Rows snapshots;
  float* scratch;
};

/// The keys of `ChooseBlocks` lie in lines of this many blocks, as [channel][block in the line].
inline constexpr int kLineBlocks = 16;

struct Kernels {
  const char* name;
  int strip_rows;
  /// With `exact`, a matrix of floats takes its input unrounded, even if that is slower.
  MatrixKernels (*matrix)(WeightType type, bool exact);
  void (*finish)(const Epilogue& epilogue, const float* sums, const float* gate_sums, int tokens);
  /// out = normalizer(in) + residual, which may be null. `out` may be `in`.
  void (*normalize)(const NormPart& part, const float* in, const float* residual, float* out);
  /// sum += scale * term
  void (*add_scaled)(float* sum, float scale, const float* term, int count);
  void (*softmax)(float* scores, int count);
  /// Turns a head's pairs; `turns` holds a cosine for each of their channels, then a signed sine.
  void (*rotate)(Rotation::Pairing pairing, const float* turns, int pairs, float* head);
  /// Clamps to `State::kLargest` and rounds, writing whole vectors. NaN becomes a number, and makes
  /// the result false.
  bool (*to_halves)(const float* values, int count, Half* halves);
  /// Decodes `lines` lines of a strip of bytes. `scales` has a step for each lane or, with
  /// `scale_per_line`, for each line.
  void (*decode_strip)(const int8_t* levels, const Half* scales, bool scale_per_line, int lines,
                       Half* halves);
  /// Writes one partial for each query.
  void (*attend)(const SpanQueries& queries, const SpanPages& pages, float* partials);
  /// Adds to each of `count` partials the one from the span to its right.
  void (*merge)(float* partials, const float* later, int count, int value_size);
  void (*activate)(Activation activation, const float* in, float* out, int count);
  /// One row of a `Gate`. `residual` may be null.
  void (*gate)(Activation activation, const float* gates, bool is_one_gate, const float* in,
               const float* residual, float* out, int count);
  void (*convolve)(const ConvolutionRow& row, int count);
  /// out = scale * in / sqrt(its sum of squares + epsilon)
  void (*to_unit_length)(const float* in, int size, float epsilon, float scale, float* out);
  /// One row's `ScanStrip::decays` and `weights`, for every head. Mamba has no `strengths`.
  void (*scan_gates)(const Scan& op, const float* steps, const float* strengths, float* decays,
                     float* weights);
  void (*scan)(Scan::Rule rule, const ScanStrip& strip);
  /// Writes one row's `kLineBlocks` scores of `ChooseBlocks`. None is negative or a NaN.
  void (*score_blocks)(const float* line, int key_size, const float* queries, int heads,
                       float* scores);

  /// A set that differs from this one only in its products with weights.
  constexpr Kernels with(const char* other_name, decltype(matrix) other_matrix) const {
    Kernels other = *this;
    other.name = other_name;
    other.matrix = other_matrix;
    return other;
  }
};

// Each of these gives its sets that this processor can run, the fastest first.
std::vector<const Kernels*> avx512_kernels();
std::vector<const Kernels*> avx_vnni_kernels();
std::vector<const Kernels*> avx2_kernels();
std::vector<const Kernels*> neon_kernels();
std::vector<const Kernels*> portable_kernels();

/// The set with this name, in any letter case, or for no name the fastest. Throws if this processor
/// has none such.
const Kernels& choose_kernels(std::string_view name);

}  // namespace suri::cpu
