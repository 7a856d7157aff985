#include "runtime/sample_program.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "quant/encode.h"
#include "runtime/compare.h"

namespace suri {
namespace {

/// An operation with more weights than this is tried in parts: each of its dimensions once at its
/// true size, with the others cut down.
constexpr int64_t kMostWholeValues = 1 << 19;
/// Short enough to hide some of the probe's positions.
constexpr int kSampleWindow = 37;
constexpr float kWeightDeviation = 0.1F;
constexpr float kEpsilon = 1e-5F;

/// Instructions that have the same signature run the same kernels.
std::string signature_of(const Program& program, const Instruction& instruction) {
  const Operands used = operands(instruction.operation);
  std::string text = format("{} {}", instruction.name, kind_name(instruction.operation));
  for (const auto* values : {&used.inputs, &used.outputs}) {
    for (const ValueId id : *values) text += format(" {}", program.values[id].width);
  }
  for (const WeightId id : used.matrices) {
    const Weight& weight = program.weights[id];
    text += format(" {} {} {}", type_info(weight.type).name, weight.rows, weight.scales.size());
  }
  if (used.state) {
    const State& state = program.states[*used.state];
    text += format(" {} {} {}", state.key_size, state.value_size, state.group);
  }
  if (std::holds_alternative<Gather>(instruction.operation)) {
    text += row_set_of(program, instruction.operation) == RowSet::kept ? " kept" : " scored";
  }
  return text;
}

/// How one try at an operation sizes the dimensions of its matrices.
struct Dimensions {
  enum Kind { rows, columns, count, all };

  /// `size` is a multiple of a block, and so is the result.
  int operator()(Kind kind, int size) const {
    return whole == all || whole == kind ? size : std::min(size, small);
  }

  Kind whole = all;
  int small = 64;
};

std::vector<Dimensions> tries_at(const Program& program, const Operation& operation) {
  int small = Dimensions().small;
  int64_t values = 0;
  for (const WeightId id : operands(operation).matrices) {
    const Weight& weight = program.weights[id];
    small = std::max(small, type_info(weight.type).block_values);
    values += int64_t{weight.count} * weight.rows * weight.columns;
  }
  if (values <= kMostWholeValues) return {{}};
  std::vector<Dimensions> tries = {{Dimensions::columns, small}, {Dimensions::rows, small}};
  if (std::holds_alternative<Experts>(operation)) tries.push_back({Dimensions::count, small});
  return tries;
}

/// Whether a block's values are of about `kWeightDeviation`, and are not mostly an offset. Rows
/// that are nearly constant can all cancel at once, and leave only rounding errors to compare.
bool is_reasonable(const TypeInfo& info, const std::byte* block) {
  std::vector<float> values(info.block_values);
  info.decode(block, 1, values.data());
  float energy = 0;
  float detail = 0;
  for (size_t i = 0; i < values.size(); i += 2) {
    energy += values[i] * values[i] + values[i + 1] * values[i + 1];
    detail += (values[i] - values[i + 1]) * (values[i] - values[i + 1]);
  }
  const float usual = kWeightDeviation * kWeightDeviation * static_cast<float>(values.size());
  return energy > usual / 4 && energy < usual * 3 && detail > energy / 8;
}

/// What a product with one set of weights multiplies.
std::optional<ValueId> factor_of(const Operation& operation) {
  if (const auto* linear = std::get_if<Linear>(&operation)) return linear->in;
  if (const auto* gated = std::get_if<GatedLinear>(&operation)) return gated->in;
  return std::nullopt;
}

/// The deviation of a product's inputs that gives outputs near one.
float factor_spread(int width) {
  return 1 / (kWeightDeviation * std::sqrt(static_cast<float>(width)));
}

/// A scale that is applied stays so, but cannot be extreme.
float tame(float scale) { return scale == 1 ? 1 : 0.7F; }

}  // namespace

void SampleProgram::imitate(const Cut& cut) {
  const std::set<size_t> feeding = feeding_only_next(model_, cut);
  for (size_t i = cut.begin; i < cut.end; ++i) {
    const Instruction& instruction = model_.instructions[i];
    if (std::holds_alternative<RopeStore>(instruction.operation)) continue;
    const bool is_fed = i > 0 && feeding.contains(i - 1);
    norm_ = is_fed ? std::get_if<Norm>(&model_.instructions[i - 1].operation) : nullptr;
    if (norm_ != nullptr && factor_of(instruction.operation) != norm_->out) norm_ = nullptr;
    const std::string signature = signature_of(model_, instruction);
    if (!imitated_.insert(norm_ != nullptr ? signature + " normed" : signature).second) continue;
    if (std::holds_alternative<Attention>(instruction.operation)) {
      // Once with the store's output in view, and once without.
      imitate(model_.instructions[i - 1]);
      imitate(instruction);
      imitate(model_.instructions[i - 1]);
      hidden_.insert(std::get<RopeStore>(program_.instructions.back().operation).out);
    }
    imitate(instruction);
  }
}

Cut SampleProgram::whole() const {
  Cut cut = transparent_cut(program_, 0, program_.instructions.size());
  std::erase_if(cut.outputs, [&](ValueId value) { return hidden_.contains(value); });
  return cut;
}

void SampleProgram::imitate(const Instruction& instruction) {
  original_ = &instruction;
  on_every_row_ = false;
  std::visit([&](const auto& op) { add(op); }, instruction.operation);
}

void SampleProgram::emit(Operation operation) {
  program_.instructions.push_back({std::move(operation), original_->name, original_->layer});
}

void SampleProgram::add(const Embed& op) {
  const int width = model_.values[op.out].width;
  const auto table = [&](std::optional<WeightId> like, int rows) {
    return like ? std::optional(weight(*like, rows, width)) : std::nullopt;
  };
  emit(Embed{weight(op.tokens, kTokens, width), tame(op.scale), table(op.positions, kContext),
             table(op.types, kTokenTypes), output(op.out)});
}

void SampleProgram::add(const Norm& op) {
  emit(Norm{input(op.in), normalizer(op.normalizer),
            residual(op.residual, model_.values[op.out].width), output(op.out)});
}

void SampleProgram::add(const Linear& op) {
  for (const Dimensions& size : tries_at(model_, op)) {
    on_every_row_ = size.whole == Dimensions::columns;
    const int columns = size(Dimensions::columns, model_.values[op.in].width);
    Linear sample{
        normed_factor(op.in, columns), {}, tame(op.inner_scale), op.activation, tame(op.scale)};
    int rows = 0;
    for (const Linear::Part& part : op.parts) {
      rows = size(Dimensions::rows, model_.values[part.out].width);
      sample.parts.push_back({affine(part.affine, rows, columns), output(part.out, rows)});
      if (part.out == model_.logits && size.whole != Dimensions::columns) {
        // The sample's rows repeat, and among that many ties a device would offer no best logits.
        sample.parts.back().affine.bias = noise(rows, 0.5F);
        program_.logits = sample.parts.back().out;
      }
    }
    sample.residual = residual(op.residual, rows);
    emit(std::move(sample));
  }
}

void SampleProgram::add(const GatedLinear& op) {
  for (const Dimensions& size : tries_at(model_, op)) {
    const int columns = size(Dimensions::columns, model_.values[op.in].width);
    const int rows = size(Dimensions::rows, model_.values[op.out].width);
    emit(GatedLinear{normed_factor(op.in, columns), affine(op.gate, rows, columns),
                     affine(op.up, rows, columns), op.activation, output(op.out, rows)});
  }
}

void SampleProgram::add(const RopeStore& op) {
  RopeStore sample{input(op.queries), input(op.keys), input(op.values)};
  if (op.query_norm) sample.query_norm = normalizer(*op.query_norm);
  if (op.key_norm) sample.key_norm = normalizer(*op.key_norm);
  if (op.rotation) {
    sample.rotation = static_cast<RotationId>(program_.rotations.size());
    Rotation& rotation = program_.rotations.emplace_back(model_.rotations[*op.rotation]);
    rotation.scale = tame(rotation.scale);
    const auto pairs = static_cast<float>(rotation.frequencies.size());
    for (size_t i = 0; i < rotation.frequencies.size(); ++i) {
      rotation.frequencies[i] = std::pow(1000.0F, -static_cast<float>(i) / pairs);
      if (!rotation.long_frequencies.empty())
        rotation.long_frequencies[i] = rotation.frequencies[i] / 2;
    }
  }
  sample.state = static_cast<StateId>(program_.states.size());
  program_.groups = model_.groups;
  program_.states.push_back(model_.states[op.state]);
  sample.out = output(op.out);
  emit(std::move(sample));
}

void SampleProgram::add(const Attention& op) {
  const auto& store = std::get<RopeStore>(program_.instructions.back().operation);
  const int window = op.window > 0 ? kSampleWindow : 0;
  const auto head_size = static_cast<float>(model_.states[op.state].key_size);
  emit(Attention{store.out, store.state, 1 / std::sqrt(head_size), op.soft_cap > 0 ? 2.0F : 0.0F,
                 op.causal, window, output(op.out)});
}

void SampleProgram::add(const Route& op) {
  // No two scores are close, so rounding cannot change the choice.
  const int count = model_.values[op.scores].width;
  emit(Route{input(op.scores, count, {4.0F / static_cast<float>(count), count}), op.renormalize,
             output(op.experts), output(op.shares)});
}

void SampleProgram::add(const Experts& op) {
  const Weight& gate = model_.weights[op.gate];
  const int chosen = model_.values[op.experts].width;
  for (const Dimensions& size : tries_at(model_, op)) {
    const int width = size(Dimensions::columns, gate.columns);
    const int hidden = size(Dimensions::rows, gate.rows);
    const bool few = size.whole == Dimensions::rows || size.whole == Dimensions::columns;
    const int count = few ? std::min(gate.count, chosen + 1) : gate.count;
    emit(Experts{factor(op.in, width), input(op.experts, chosen, {1, count}),
                 input(op.shares, chosen, {0.2F, chosen + 1}),
                 weight(op.gate, hidden, width, count), weight(op.up, hidden, width, count),
                 weight(op.down, width, hidden, count), op.activation, tame(op.scale),
                 residual(op.residual, width), output(op.out, width)});
  }
}

void SampleProgram::add(const Gather& op) { emit(Gather{input(op.in), output(op.out)}); }

std::vector<float> SampleProgram::noise(size_t count, float deviation, float mean) {
  const float reach = std::sqrt(3.0F) * deviation;
  const float step = 2 * reach / static_cast<float>(std::minstd_rand::max());
  std::vector<float> values(count);
  for (float& value : values) value = mean - reach + step * static_cast<float>(random_());
  return values;
}

ValueId SampleProgram::output(ValueId like, int width) {
  return program_.add_value(width, on_every_row_ ? RowSet::tokens : model_.values[like].rows);
}

ValueId SampleProgram::input(ValueId like, int width, Input how) {
  const ValueId value = output(like, width);
  inputs_[value] = how;
  return value;
}

ValueId SampleProgram::factor(ValueId like, int width) {
  return input(like, width, {factor_spread(width), 0});
}

ValueId SampleProgram::normed_factor(ValueId like, int width) {
  if (norm_ == nullptr) return factor(like, width);
  const float spread = factor_spread(width);
  const Normalizer& model = norm_->normalizer;
  Norm norm{input(norm_->in, width, {1, 0}),
            {model.kind, kEpsilon, noise(width, 0.3F * spread, spread),
             noise(model.bias.empty() ? 0 : width, 0.3F * spread)},
            norm_->residual ? std::optional(factor(*norm_->residual, width)) : std::nullopt,
            output(like, width)};
  const ValueId out = norm.out;
  hidden_.insert(out);
  emit(std::move(norm));
  return out;
}

std::optional<ValueId> SampleProgram::residual(std::optional<ValueId> like, int width) {
  return like ? std::optional(input(*like, width, {1, 0})) : std::nullopt;
}

std::vector<float> SampleProgram::make_input(ValueId value, int rows) {
  const Input how = inputs_.at(value);
  const size_t width = program_.values[value].width;
  if (how.steps == 0) return noise(width * rows, how.spread);
  std::vector<float> ladder(how.steps);
  for (int i = 0; i < how.steps; ++i) ladder[i] = how.spread * static_cast<float>(i);
  std::vector<float> values(width * rows);
  for (int row = 0; row < rows; ++row) {
    std::shuffle(ladder.begin(), ladder.end(), random_);
    std::copy_n(ladder.begin(), width, &values[width * row]);
  }
  return values;
}

/// A prime number of blocks, so that rows which repeat them differ.
const std::vector<std::byte>& SampleProgram::blocks_of(WeightType type) {
  constexpr size_t kBlocks = 8191;
  constexpr size_t kDistinctBlocks = 64;
  std::vector<std::byte>& blocks = blocks_[type];
  if (!blocks.empty()) return blocks;
  const TypeInfo& info = type_info(type);
  const size_t size = info.block_bytes;
  blocks.resize(kBlocks * size);
  if (info.block_values == 1) {
    quantize(type, noise(kBlocks, kWeightDeviation), blocks.data());
    return blocks;
  }
  // Most formats have no encoder, so bytes are drawn until their scales happen to be reasonable.
  for (size_t i = 0; i < kBlocks; ++i) {
    std::byte* block = &blocks[i * size];
    if (i >= kDistinctBlocks) {
      std::copy_n(&blocks[random_() % kDistinctBlocks * size], size, block);
      continue;
    }
    do {
      std::generate_n(block, size, [&] { return static_cast<std::byte>(random_() >> 8); });
    } while (!is_reasonable(info, block));
  }
  return blocks;
}

WeightId SampleProgram::weight(WeightId like, int rows, int columns, int count) {
  Weight weight{model_.weights[like].type, count, rows, columns};
  const std::vector<std::byte>& blocks = blocks_of(weight.type);
  const size_t block_bytes = type_info(weight.type).block_bytes;
  const size_t skipped = random_() % (blocks.size() / block_bytes) * block_bytes;
  std::vector<std::byte>& bytes = weights_.emplace_back();
  bytes.reserve(skipped + weight.bytes() + blocks.size());
  while (bytes.size() < skipped + weight.bytes()) {
    bytes.insert(bytes.end(), blocks.begin(), blocks.end());
  }
  weight.data = &bytes[skipped];
  // Far enough from one, and from each other, for a missing or a wrong scale to show.
  for (int i = 0; i < count && !model_.weights[like].scales.empty(); ++i) {
    weight.scales.push_back((program_.weights.size() + i) % 2 == 0 ? 0.7F : 1.4F);
  }
  program_.weights.push_back(weight);
  return static_cast<WeightId>(program_.weights.size()) - 1;
}

Affine SampleProgram::affine(const Affine& like, int rows, int columns) {
  return {weight(like.weight, rows, columns), noise(like.bias.empty() ? 0 : rows, 0.5F)};
}

Normalizer SampleProgram::normalizer(const Normalizer& like) {
  return {like.kind, kEpsilon, noise(like.gain.size(), 0.3F, 1), noise(like.bias.size(), 0.3F)};
}

}  // namespace suri
