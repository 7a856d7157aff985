#pragma once

// What the host and the kernels agree on: each kernel's one parameter, and the shapes of its blocks
// and its shared memory. Every pointer here is the device's.

#include <array>
#include <cstddef>
#include <cstdint>

#include "backends/gpu/adapter_layout.h"
#include "backends/gpu/best_logits.h"
#include "backends/gpu/step_table.h"
#include "backends/gpu/weight_layout.h"

namespace suri::cuda {

inline constexpr int kWarp = 32;
/// Kernels whose blocks take a row each have this many threads.
inline constexpr int kRowThreads = 512;
/// The start of their shared memory, for sums over the block.
inline constexpr int kReduceBytes = kWarp * sizeof(float);

using Table = gpu::StepTables::Header;

/// The rows of a value that the step really has. A grid is sized for a round number above that.
struct LiveRows {
  const Table* table;
  RowSet set;
  /// More than one where a row stands for a token and one of its experts.
  int per_token = 1;
};

struct DeviceNormalizer {
  /// Null for no normalisation.
  const float* gain = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  bool centres = false;
};

/// A thread takes a row of weights a piece at a time: a chunk or, of floats with so many bits, this
/// many columns. That is at least 16 bytes.
constexpr int float_piece_columns(int bits) { return bits == 8 ? 16 : 8; }

struct EmbedParameters {
  const Table* table;
  enum class Index { token, position, token_type } index;
  const std::byte* weights;
  uint32_t strip_bytes;
  int pieces;
  int width;
  float scale;
  float* out;
};

struct NormParameters {
  LiveRows rows;
  const float* in;
  DeviceNormalizer norm;
  const float* residual;
  /// Of one group.
  int width;
  int groups;
  float scale;
  float* out;
};

/// Kernels that spread a row over several blocks have this many threads. Each thread takes four
/// channels, or each warp a group of a norm.
inline constexpr int kSpreadThreads = 256;

struct GateParameters {
  LiveRows rows;
  const float* in;
  /// The first gate of the first row.
  const float* gates;
  int gates_width;
  const float* residual;
  int width;
  float* out;
};

struct OverlayParameters {
  const Table* table;
  const float* in;
  const float* pictures;
  int width;
  bool adds;
  float* out;
};

struct ClampParameters {
  LiveRows rows;
  const float* in;
  int width;
  float least;
  float most;
  float* out;
};

struct JoinParameters {
  LiveRows rows;
  const float* left;
  const float* right;
  int heads;
  /// Of one head.
  int left_size;
  int right_size;
  float* out;
};

/// For `ReadStreams` and `WriteStreams`.
struct StreamParameters {
  LiveRows rows;
  const float* in;
  const float* gates;
  /// Of one stream.
  int width;
  int streams;
  float* out;
  bool takes_roots = false;
  const float* residual = nullptr;
};

struct GatherParameters {
  LiveRows rows;
  const float* in;
  int width;
  float* out;
};

// Products with weights.

/// Tiles go through their columns this many at a time, so prepared rows are padded to a multiple.
inline constexpr int kStageColumns = 4 * gpu::kChunkColumns;

/// How a row of input is prepared for a product.
enum class Form {
  /// Signed bytes, and then each chunk's scale and its sum of bytes, as floats.
  bytes,
  /// Halves in the order of product_halves.cuh, and then a float that they are all multiplied by.
  halves,
  floats,
};

constexpr int prepared_row_bytes(Form form, int columns) {
  const int padded = round_up(columns, kStageColumns);
  if (form == Form::bytes) return round_up(padded + padded / 4, 128);
  return form == Form::halves ? 2 * padded + 128 : 4 * padded;
}

struct PrepareParameters {
  LiveRows rows;
  const float* in;
  DeviceNormalizer norm;
  int columns;
  int padded_columns;
  int row_bytes;
  std::byte* prepared;
};

/// Some rows of output that share a matrix.
struct TileRecord {
  int matrix;
  int first;
  int count;
};

/// Pairs of a token and an expert, grouped by expert. Pair `i` is choice `i % chosen` of token
/// `i / chosen`.
struct ExpertGroups {
  int* tile_count = nullptr;
  TileRecord* tiles = nullptr;
  /// What the tiles' `first` and `count` select from.
  int* pairs = nullptr;
};

/// Lets the blocks that share a result find which of them is the last, to combine their parts.
struct Meeting {
  float* parts = nullptr;
  /// Zeros, before and after.
  unsigned* counters = nullptr;
};

/// One input by up to four weights of one format. An item is the channels that a block takes at
/// once, and a tile is the rows.
struct ProductParameters {
  struct Part {
    const std::byte* weights;
    /// Null, or for each matrix one scale, and a bias a channel.
    const float* scales;
    const float* bias;
    float* out;
    int channels;
    int strips;
    int first_item;
  };

  PrepareParameters input;
  std::array<Part, Linear::kMaxParts> parts;
  uint32_t strip_bytes;
  /// In a row, and in one slice of it.
  int pieces;
  int slice_pieces;
  int items;
  int tiles;
  /// The strip kernel asks the cache for this many pieces of each slice at once, and stays so many
  /// such stretches ahead.
  int stretch_pieces = 0;
  int stretches_ahead = 0;

  /// For experts, rows of output are pairs, and this many share a row of input. Either they are
  /// grouped, or each is a tile of its own, whose matrix is in `experts`.
  int pairs_per_input = 1;
  ExpertGroups groups;
  const float* experts = nullptr;
  /// Whether the previous kernel is the one that chose or grouped them.
  bool awaits_experts = false;
  /// For `HeadLinear`, a row of input or output is one of a token's heads, and a tile has one head.
  int heads = 0;

  /// Parts 0 and 1 are a gate and what it multiplies, and have one output.
  bool gated = false;
  float inner_scale = 1;
  float scale = 1;
  /// Added to the result or, if `multiplies`, the partner that the result is the gate of.
  const float* operand = nullptr;
  bool multiplies = false;

  /// Launches for the formats of one operation may run side by side. One that `follows` another
  /// reads the same input, and so waits for that launch only before it writes.
  bool follows = false;
  bool is_followed = false;

  /// Blocks of a tile kernel that divide the columns between them.
  int splits = 1;
  Meeting meeting;
};

/// A block of the strip kernel takes two strips, and cuts their columns into slices.
inline constexpr int kSlices = 16;
inline constexpr int kStripItemStrips = 2;
inline constexpr int kMostStripTokens = 8;
/// Up to this many, each block may prepare the input for itself, which saves a launch.
inline constexpr int kMostSelfPreparedTokens = 2;

/// Where its own prepared rows start, if it has any. Before them are two sets of the slices' sums.
constexpr int strip_input_offset(int tokens) {
  return kReduceBytes + 2 * tokens * kRowThreads * static_cast<int>(sizeof(float));
}

/// In the tile kernels each warp takes a strip.
inline constexpr int kTileStrips = 8;
inline constexpr int kTileThreads = kTileStrips * kWarp;
inline constexpr int kTileChannels = kTileStrips * gpu::kStripRows;
inline constexpr int kMostTileTokens = 128;
/// With wgmma, a tile may be twice as wide, which halves the unpacking for each token.
inline constexpr int kWideTileTokens = 2 * kMostTileTokens;
inline constexpr int kStageBuffers = 3;
/// A token's sums, with room to spread the tokens over the banks of shared memory.
inline constexpr int kSumsStride = kTileChannels + 4;
/// A stage of a strip as signed bytes, padded likewise, and then four floats for each chunk.
inline constexpr int kLevelsStride = kStageColumns + 16;
inline constexpr int kUnpackedStripBytes = gpu::kStripRows * (kLevelsStride + 4 * 16);

/// What one token has in a stage of a prepared row.
constexpr int stage_token_bytes(Form form) {
  return form == Form::bytes ? kStageColumns + kStageColumns / 4 : 2 * kStageColumns;
}

constexpr int tile_shared_bytes(Form form, int tokens) {
  const int stages = kStageBuffers * tokens * stage_token_bytes(form);
  return std::max(stages + (form == Form::bytes ? kTileStrips * kUnpackedStripBytes : 0),
                  tokens * kSumsStride * static_cast<int>(sizeof(float)));
}

// Adapters.

inline constexpr int kMostAdaptTokens = 8;
/// On the way down, shared memory has each warp's sums for each token.
inline constexpr int kAdaptTokenBytes = sizeof(float) * gpu::kBandRanks * kRowThreads / kWarp;

/// For both kernels of `Adapt`, on one bundle.
struct AdaptParameters {
  struct Part {
    const float* base;
    float* out;
    int channels;
    int first_band;
    int end_band;
  };

  LiveRows rows;
  const std::byte* bundle;
  int bands;
  const float* strengths;
  int adapters;
  const float* in;
  int columns;
  float* hidden;  // by row, band and rank
  std::array<Part, Linear::kMaxParts> parts;
  float inner_scale;
  float scale;
  const float* residual;
};

// Experts.

struct RouteParameters {
  LiveRows rows;
  const float* scores;
  int count;
  int chosen;
  bool renormalize;
  const float* bias;
  int groups;
  int used_groups;
  float* experts;
  float* shares;
};

struct GroupParameters {
  LiveRows pairs;
  const float* experts;
  int count;
  int tile_tokens;
  ExpertGroups groups;
};

struct MixParameters {
  LiveRows rows;
  const float* results;  // pairs by `width`
  const float* shares;
  const float* residual;
  int width;
  int chosen;
  float scale;
  float* out;
};

// Attention.

inline constexpr int kLargestHead = 576;
/// One warp has no registers for the sums of a wide head, so two take half of its channels each.
constexpr bool is_wide(int head_size) { return head_size > 256; }
/// Tensor cores take 16 channels at a time, so a head is padded with zeros.
constexpr int padded_head(int head_size) {
  // With `round_up` this would be a division by a setting.
  const int spare = is_wide(head_size) ? 31 : 15;
  return (head_size + spare) & ~spare;
}

constexpr bool is_halves(WeightType type) {
  return type == WeightType::F16 || type == WeightType::BF16;
}

/// A slot has a head's halves, or its levels and then their blocks' scales as halves. Of each eight
/// levels of Q4_0, the first four are the low bits of four bytes, and the others their high bits.
constexpr int level_bytes(int head_size, WeightType type) {
  const int padded = padded_head(head_size);
  return is_halves(type) ? 2 * padded : type == WeightType::Q8_0 ? padded : padded >> 1;
}
constexpr int slot_bytes(int head_size, WeightType type) {
  const int scales = round_up(2 * ceil_div(padded_head(head_size), State::kBlockValues), 8);
  return level_bytes(head_size, type) + (is_halves(type) ? 0 : scales);
}

/// A page has, head after head, the keys' slots and then the values'.
struct DeviceCache {
  std::byte* pages;
  /// Which of a sequence's page tables numbers them.
  int table;
  /// Zero where there are only queries.
  int heads;
};

struct RopeParameters {
  const Table* table;
  const float* queries;
  const float* keys = nullptr;
  const float* values = nullptr;
  DeviceNormalizer query_norm;
  DeviceNormalizer key_norm;
  DeviceNormalizer value_norm;
  float growth = 0;
  int growth_period = 1;
  const float* frequencies = nullptr;
  const float* long_frequencies = nullptr;
  /// Null, or each pair's.
  const float* axes = nullptr;
  int pairs = 0;
  bool adjacent = false;
  int lag = 0;
  float scale = 1;
  int query_heads;
  DeviceCache cache;
  float* out = nullptr;
};

inline constexpr int kRopeWarps = 8;

/// A unit is one query head of one row. A warp takes 16 of a run's units that share a KV head.
inline constexpr int kWarpUnits = 16;
inline constexpr int kMostAttentionWarps = 8;

/// A tile is the slots that a block has in shared memory at once.
constexpr int most_tile_slots(int head_size) {
  return head_size > 128 ? kPageTokens / 2 : kPageTokens;
}
/// A query, key or value there, with room to spread them over the banks.
constexpr int attention_row_bytes(int head_size) { return 2 * padded_head(head_size) + 16; }
/// A unit's part is its largest score, its sum of weights, two floats of padding, and its channels.
constexpr int attention_part_floats(int head_size) { return 4 + padded_head(head_size); }

/// In attention_decoding.cuh each warp has tiles of this many slots, and later its units' parts.
inline constexpr int kDecodingSlots = 16;
constexpr int decoding_warp_bytes(int key_size, int value_size) {
  return std::max(
      kDecodingSlots * (attention_row_bytes(key_size) + attention_row_bytes(value_size)),
      kWarpUnits * 4 * attention_part_floats(value_size));
}
inline constexpr int kLargestSmallHead = 128;
constexpr int most_decoding_warps(int head_size) { return head_size > kLargestSmallHead ? 4 : 8; }

struct AttentionParameters {
  /// Unless the kernel does the store too, this only gives the queries and the cache.
  RopeParameters rope;
  float scale;
  float soft_cap;
  bool causal;
  int window;
  const float* sinks;
  const float* distance_bias;
  int bias_reach;
  int block_units;
  int run_blocks;
  /// If positive, positions are summed in spans of this many, aligned to multiples of it. Otherwise
  /// they are shared evenly between the blocks along the grid's z.
  int span;
  Meeting meeting;
  float* out;
  /// As in `Attention`, with this many for each row.
  const float* blocks;
  int block_count;
  int block_size;
  /// If any row may drop a block, each row is a run of its own.
  bool by_row;
};

inline constexpr int kChoiceThreads = 256;
/// A count for each value of a byte, a sum for each warp, and two numbers for all to read.
inline constexpr int kChoiceSharedBytes =
    (kChoiceThreads + kChoiceThreads / kWarp + 2) * sizeof(int);

/// For the three kernels of `ChooseBlocks`.
struct ChoiceParameters {
  const Table* table;
  const float* queries;
  const float* keys;
  int heads;
  int key_size;
  int block_size;
  float* pages;
  /// Which of a sequence's page tables numbers them.
  int page_table;
  /// Those of one pass: `row_blocks` for each row from `first_row` on.
  float* scores;
  int row_blocks;
  int first_row;
  int chosen;
  float* out;
};

// Recurrent layers.

struct Snapshots {
  float* pages;
  int64_t page_floats;
};

inline constexpr int kConvolutionThreads = 128;

struct ConvolutionParameters {
  const Table* table;
  const float* in;
  const float* taps;
  const float* bias;
  int width;
  /// A power of two. A block cuts a sequence's rows into this many parts, for different threads.
  int stretches;
  Snapshots snapshots;
  float* out;
};

/// What a lane has registers for.
inline constexpr int kLargestScanKey = 256;
/// See scan.cuh. More lanes to a team would take longer over each sum, and more columns would leave
/// too few warps to fill a GPU with one sequence.
inline constexpr int kScanTeamLanes = 8;
inline constexpr int kScanTeamColumns = 2;
inline constexpr int kScanTeams = 16;
inline constexpr int kScanThreads = kScanTeams * kScanTeamLanes;
inline constexpr int kScanColumns = kScanTeams * kScanTeamColumns;
/// The key channels that a team takes at once.
inline constexpr int kScanStride = 4 * kScanTeamLanes;

/// Shared memory has a row for each team: four numbers, the block's values, a query and a key.
constexpr int scan_row_bytes(int key_size) {
  return static_cast<int>(sizeof(float)) * (4 + kScanColumns + 2 * round_up(key_size, kScanStride));
}

struct ScanParameters {
  const Table* table;
  /// Each is a part of the input's first row.
  const float* queries;
  const float* keys;
  const float* values;
  int in_width;
  const float* steps;
  const float* strengths;
  const float* step_bias;
  const float* rates;
  const float* skips;
  int key_heads;
  bool take_turns;
  int value_size;
  float epsilon;
  float query_scale;
  Snapshots snapshots;
  float* out;
};

// Sampling.

using gpu::BestLogits;

inline constexpr int kBestLogitsThreads = 1024;

struct BestLogitsParameters {
  const Table* table;
  const float* logits;
  int width;
  BestLogits* best;
};

}  // namespace suri::cuda
