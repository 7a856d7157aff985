// Products with weights: which kernel suits a batch and a format, and the form of its input.

#include <algorithm>
#include <cassert>
#include <climits>
#include <map>
#include <utility>

#include "backends/cuda/encoder.h"
#include "backends/gpu/experts_scratch.h"

namespace suri::cuda {
namespace {

constexpr int kMostSplits = 8;
/// The time of a wide tile, beside that of one of half its tokens. It is an estimate.
constexpr int kWideTilePercent = 170;
/// Fewer would not repay filling the pipeline and adding up the parts.
constexpr int kFewestSplitStages = 4;
/// Beyond this a block's own copy of the input would crowd out the next kernel's block.
constexpr int kMostStripSharedBytes = 48 * 1024;
/// What a multiprocessor's share of the memory delivers in the pause between two kernels, taken as
/// 3 µs.
constexpr int kPrefetchedBytes = 72 * 1024;

bool is_quantized(const Weight& weight) {
  return gpu::WeightLayout::of(weight.type).is_quantized();
}

Form tile_form(const Target& target, const Weight& weight) {
  const bool in_bytes =
      is_quantized(weight) && (target.deterministic || !target.chip.prefers_halves());
  return in_bytes ? Form::bytes : Form::halves;
}

/// Tiles of halves round their input, which `deterministic` forbids, as the kernel for few rows
/// does not. F32 is chosen for its precision; and BF16 experts have too few rows each to repay
/// converting.
bool can_tile(const Target& target, const Weight& weight) {
  if (is_quantized(weight)) return true;
  return !target.deterministic &&
         (weight.type == WeightType::F16 || weight.type == WeightType::F8_E4M3 ||
          (weight.type == WeightType::BF16 && weight.count == 1));
}

/// The tokens in a tile, when about `rows` share a matrix. Up to eight go to the strip kernel.
int tile_tokens(const Task& task, const std::vector<WeightId>& weights, int rows) {
  const Target& target = task.target;
  // Summing in slices takes twice the registers.
  int tokens = std::min(gpu::power_of_two_above(rows),
                        target.deterministic ? kMostTileTokens / 2 : kMostTileTokens);
  for (const WeightId id : weights) {
    const Weight& weight = task.program.weights[id];
    if (!can_tile(target, weight)) tokens = std::min(tokens, kMostStripTokens);
    while (tile_shared_bytes(tile_form(target, weight), tokens) > target.chip.shared_bytes) {
      tokens /= 2;
    }
  }
  return tokens;
}

/// The pieces that a thread of the strip kernel keeps on their way from memory. It has registers
/// for about 100 bytes of them.
int pieces_ahead(const Settings& layout) {
  using Family = gpu::WeightLayout::Family;
  const auto family = static_cast<Family>(layout.at("family"));
  if (family == Family::bytes || family == Family::floats) return 2;
  return layout.at("high_bits") > 0 ? 3 : 4;
}

void plan_prefetching(ProductParameters& p, int pieces_ahead) {
  const int item_bytes = kStripItemStrips * static_cast<int>(p.strip_bytes);
  const bool is_long = item_bytes > kPrefetchedBytes * 3 / 2;
  p.stretch_pieces = is_long ? 2 * pieces_ahead : p.slice_pieces;
  p.stretches_ahead = is_long ? 1 : std::clamp(kPrefetchedBytes / item_bytes, 1, 8);
}

/// One weight of a product, and where its results go.
struct Factor {
  WeightId weight = 0;
  const float* bias = nullptr;
  float* out = nullptr;
};

/// Multiplies one input by several weights, and prepares it just once for each form.
class Multiplier {
 public:
  /// `common` has the input, its tiles, and how their rows map to experts. The input has at most
  /// `rows` rows.
  Multiplier(const Task& task, const ProductParameters& common, int rows, int tokens)
      : task_(task), common_(common), rows_(rows), tokens_(tokens) {}

  const ProductParameters& common() const { return common_; }

  /// The weights have one format. `p` is `common()`, and what is to be done to the sums.
  void multiply(ProductParameters p, Activation activation, const std::vector<Factor>& factors) {
    const Weight& weight = task_.program.weights[factors.front().weight];
    const bool is_tiled = tokens_ > kMostStripTokens;
    const int item_strips = (is_tiled ? kTileStrips : kStripItemStrips) / (p.gated ? 2 : 1);
    bool whole = p.input.columns % 4 == 0;
    p.parts.fill({.first_item = INT_MAX});
    p.items = 0;
    for (size_t i = 0; i < factors.size(); ++i) {
      const Weight& own = task_.program.weights[factors[i].weight];
      const bool has_items = i == 0 || !p.gated;
      const int strips = ceil_div(own.rows, gpu::kStripRows);
      p.parts[i] = {task_.strips(factors[i].weight),
                    task_.copy_of(own.scales),
                    factors[i].bias,
                    factors[i].out,
                    own.rows,
                    strips,
                    has_items ? p.items : INT_MAX};
      if (has_items) p.items += ceil_div(strips, item_strips);
      whole &= own.rows % 4 == 0;
    }
    p.strip_bytes = gpu::strip_bytes(weight);
    p.pieces = pieces_in_row(weight);
    p.slice_pieces = ceil_div(p.pieces, kSlices);
    p.input.padded_columns = round_up(p.input.columns, kStageColumns);
    const Form form = is_tiled               ? tile_form(task_.target, weight)
                      : is_quantized(weight) ? Form::bytes
                                             : Form::floats;
    p.input.row_bytes = prepared_row_bytes(form, p.input.columns);
    Settings settings = gpu::WeightLayout::of(weight.type).settings();
    settings.insert({{"whole_quads", whole},
                     {"tokens", tokens_},
                     {"by_head", p.heads > 0},
                     {"by_expert", p.experts != nullptr || p.groups.tiles != nullptr},
                     activation_setting(activation)});
    is_tiled ? add_tiles(p, form, std::move(settings)) : add_strips(p, form, std::move(settings));
  }

  /// out = activation(gate(input)) * up(input), where both name the same `out`.
  void multiply_gated(const Factor& gate, const Factor& up, Activation activation) {
    ProductParameters p = common_;
    p.gated = task_.program.weights[gate.weight].type == task_.program.weights[up.weight].type;
    if (p.gated) return multiply(p, activation, {gate, up});
    multiply(p, Activation::none, {up});
    p.operand = up.out;
    p.multiplies = true;
    multiply(p, activation, {gate});
  }

 private:
  void prepare(const PrepareParameters& input, Form form) {
    if (std::exchange(in_scratch_, form) == form) return;
    task_.add_for_rows(
        {"prepare", {{"form", static_cast<int>(form)}, whole_quads({input.columns})}}, input,
        rows_);
  }

  void add_strips(ProductParameters p, Form form, Settings settings) {
    const Chip& chip = task_.target.chip;
    const int with_own_input = strip_input_offset(tokens_) + tokens_ * p.input.row_bytes;
    const bool prepares =
        tokens_ <= kMostSelfPreparedTokens && with_own_input <= kMostStripSharedBytes;
    if (prepares) {
      settings.emplace("form", static_cast<int>(form));
    } else {
      prepare(p.input, form);
      p.follows = p.is_followed = p.awaits_experts = false;
    }
    settings.emplace("ahead", pieces_ahead(settings));
    plan_prefetching(p, settings.at("ahead"));
    // Of two places on a multiprocessor, one is left for the next kernel if that can start early.
    const bool takes_two = prepares && (p.tiles > 1 || !chip.overlaps_kernels());
    const int places = chip.multiprocessors * (takes_two ? 2 : 1);
    // Each block takes this many items in turn, with as few blocks as then suffice.
    const int turns = ceil_div(p.items, std::max(1, places / p.tiles));
    task_.add({prepares ? "prepare_and_product_strips" : "product_strips", std::move(settings)}, p,
              {p.tiles, ceil_div(p.items, turns), 1}, kRowThreads,
              prepares ? with_own_input : strip_input_offset(tokens_));
  }

  /// A wide tile takes less time than two others, but there are half as many to share out.
  bool repays_wide_tiles(const ProductParameters& p) const {
    const Chip& chip = task_.target.chip;
    if (!chip.has_warpgroups() || tokens_ < kMostTileTokens || p.tiles % 2 != 0 || p.heads > 0 ||
        p.groups.tiles != nullptr) {
      return false;
    }
    const auto waves = [&](int tiles) { return ceil_div(p.items * tiles, chip.multiprocessors); };
    return kWideTilePercent * waves(p.tiles / 2) < 100 * waves(p.tiles);
  }

  void add_tiles(ProductParameters p, Form form, Settings settings) {
    const Target& target = task_.target;
    int tokens = tokens_;
    if (form == Form::halves && repays_wide_tiles(p)) {
      settings["tokens"] = tokens = kWideTileTokens;
      p.tiles /= 2;
    }
    prepare(p.input, form);
    p.awaits_experts = false;
    const int results = p.items * p.tiles;
    if (!target.deterministic) {
      // Narrow tiles are bound by memory, and want more blocks to keep it busy.
      const int wanted = target.chip.multiprocessors * (tokens < kMostTileTokens ? 2 : 1);
      const int stages = ceil_div(p.input.columns, kStageColumns);
      p.splits =
          std::max(1, std::min({wanted / results, stages / kFewestSplitStages, kMostSplits}));
      p.meeting = target.meeting;
      assert(p.splits == 1 || sizeof(float) * kTileChannels * tokens * results * p.splits <=
                                  meeting_bytes(target.chip));
    }
    const char* name = "product_halves";
    if (form == Form::bytes) {
      name = "product_bytes";
      settings.emplace("in_slices", target.deterministic);
    } else if (target.chip.has_warpgroups()) {
      name = tokens == kWideTileTokens ? "product_wide_warpgroups" : "product_warpgroups";
      settings.emplace("warpgroups", 1);
    }
    task_.add({name, std::move(settings)}, p, {results, p.splits, 1}, kTileThreads,
              tile_shared_bytes(form, tokens));
  }

  const Task& task_;
  ProductParameters common_;
  int rows_;
  int tokens_;
  std::optional<Form> in_scratch_;
};

Multiplier dense_multiplier(const Task& task, ValueId in, int tokens) {
  const Norm* norm = task.norm;
  const int rows = task.rows();
  const PrepareParameters input{
      .rows = task.live_rows(),
      .in = task.value(norm != nullptr ? norm->in : in),
      .norm = norm != nullptr ? task.copy_of(norm->normalizer) : DeviceNormalizer{},
      .columns = task.width(in),
      .prepared = pointer_to(task.workspace.scratch())};
  return {task, {.input = input, .tiles = ceil_div(rows, tokens)}, rows, tokens};
}

}  // namespace

int pieces_in_row(const Weight& weight) {
  const gpu::WeightLayout& layout = gpu::WeightLayout::of(weight.type);
  return ceil_div(weight.columns, layout.is_quantized() ? gpu::kChunkColumns
                                                        : float_piece_columns(layout.low_bits));
}

uint64_t prepared_bytes(const Weight& weight, int rows) {
  return uint64_t{1} * rows *
         prepared_row_bytes(is_quantized(weight) ? Form::halves : Form::floats, weight.columns);
}

void encode(const Task& task, const Linear& op) {
  // A small part in floats must not keep the others out of wide tiles.
  std::map<int, std::map<WeightType, std::vector<Factor>>> by_tile_and_format;
  for (const auto& [affine, out] : op.parts) {
    const int tokens = tile_tokens(task, {affine.weight}, task.rows());
    by_tile_and_format[tokens][task.program.weights[affine.weight].type].push_back(
        {affine.weight, task.copy_of(affine.bias), task.value(out)});
  }
  for (const auto& [tokens, by_format] : by_tile_and_format) {
    Multiplier multiplier = dense_multiplier(task, op.in, tokens);
    ProductParameters p = multiplier.common();
    p.inner_scale = op.inner_scale;
    p.scale = op.scale;
    p.operand = task.value(op.residual);
    size_t left = by_format.size();
    for (const auto& [type, factors] : by_format) {
      p.is_followed = --left > 0;
      multiplier.multiply(p, op.activation, factors);
      p.follows = p.is_followed;
    }
  }
}

void encode(const Task& task, const GatedLinear& op) {
  const auto factor = [&](const Affine& affine) {
    return Factor{affine.weight, task.copy_of(affine.bias), task.value(op.out)};
  };
  dense_multiplier(task, op.in, tile_tokens(task, {op.gate.weight, op.up.weight}, task.rows()))
      .multiply_gated(factor(op.gate), factor(op.up), op.activation);
}

void encode(const Task& task, const HeadLinear& op) {
  const Weight& weight = task.program.weights[op.weight];
  const int tokens = tile_tokens(task, {op.weight}, task.rows());
  const ProductParameters p{.input = {.rows = task.live_rows(weight.count),
                                      .in = task.value(op.in),
                                      .columns = weight.columns,
                                      .prepared = pointer_to(task.workspace.scratch())},
                            .tiles = weight.count * ceil_div(task.rows(), tokens),
                            .heads = weight.count};
  Multiplier(task, p, weight.count * task.rows(), tokens)
      .multiply(p, Activation::none, {{op.weight, nullptr, task.value(op.out)}});
}

void encode(const Task& task, const Experts& op) {
  const int rows = task.rows();
  const gpu::ExpertsScratch scratch(task.traits, task.program, op, rows, task.workspace.scratch());
  const Weight& up = task.program.weights[op.up];
  const int chosen = task.width(op.experts);
  const LiveRows live_pairs = task.live_rows(chosen);
  const int tokens = tile_tokens(task, operands(op).matrices, scratch.wanted_tile_pairs);

  ProductParameters p{.tiles = scratch.most_tiles(tokens)};
  if (tokens == 1) {
    p.experts = task.value(op.experts);
  } else {
    const auto from = [&](int index) { return scratch.groups.part(sizeof(int) * index, 0); };
    p.groups = {pointer_to<int>(from(0)), pointer_to<TileRecord>(from(1)),
                pointer_to<int>(from(scratch.first_pair()))};
    task.add_for_rows(
        {"group_experts"},
        GroupParameters{live_pairs, task.value(op.experts), up.count, tokens, p.groups}, 1,
        2 * up.count * static_cast<int>(sizeof(int)));
  }
  auto* hidden = pointer_to<float>(scratch.hidden);
  auto* results = pointer_to<float>(scratch.results);
  p.input = {.rows = task.live_rows(),
             .in = task.value(op.in),
             .columns = up.columns,
             .prepared = pointer_to(scratch.prepared)};
  p.pairs_per_input = chosen;
  p.awaits_experts = true;
  Multiplier widening(task, p, rows, tokens);
  const Factor up_factor{op.up, task.copy_of(op.up_bias), hidden};
  if (op.gate) {
    widening.multiply_gated({*op.gate, task.copy_of(op.gate_bias), hidden}, up_factor,
                            op.activation);
  } else {
    widening.multiply(p, op.activation, {up_factor});
  }
  p.input = {.rows = live_pairs, .in = hidden, .columns = up.rows, .prepared = p.input.prepared};
  p.pairs_per_input = 1;
  p.awaits_experts = false;
  Multiplier(task, p, scratch.pairs, tokens)
      .multiply(p, Activation::none, {{op.down, task.copy_of(op.down_bias), results}});
  const int width = task.width(op.out);
  task.add_for_rows(
      {"mix_experts", {whole_quads({width})}},
      MixParameters{task.live_rows(), results, task.value(op.shares), task.value(op.residual),
                    width, chosen, op.scale, task.value(op.out)},
      rows);
}

}  // namespace suri::cuda
