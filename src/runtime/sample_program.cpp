#include "runtime/sample_program.h"

#include <algorithm>
#include <cmath>
#include <concepts>
#include <span>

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
/// The positions in a row's chosen blocks. Some of the probe's steps have more, and some do not.
constexpr int kSampleBudget = 64;
constexpr float kWeightDeviation = 0.1F;
constexpr float kBiasDeviation = 0.5F;
constexpr float kEpsilon = 1e-5F;

/// A number that takes effect still does, but cannot be extreme.
float tame(float number) { return number == 0 || number == 1 ? number : 0.7F; }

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

/// What instruction `index` is tried together with, or null: the store that an attention reads, or
/// the norm that only a product reads. `feeding` is from `feeding_only_next`.
const Instruction* feeder_of(const Program& program, size_t index,
                             const std::set<size_t>& feeding) {
  const Operation& operation = program.instructions[index].operation;
  if (const auto* attention = std::get_if<Attention>(&operation)) {
    while (index-- > 0) {
      const auto* store = std::get_if<RopeStore>(&program.instructions[index].operation);
      if (store != nullptr && store->state == attention->state) return &program.instructions[index];
    }
  } else if (index > 0 && feeding.contains(index - 1)) {
    const auto* norm = std::get_if<Norm>(&program.instructions[index - 1].operation);
    if (norm != nullptr && norm->groups == 1 && factor_of(operation) == norm->out)
      return &program.instructions[index - 1];
  }
  return nullptr;
}

Rotation tame(Rotation rotation) {
  rotation.scale = tame(rotation.scale);
  const auto pairs = static_cast<float>(rotation.frequencies.size());
  for (size_t i = 0; i < rotation.frequencies.size(); ++i) {
    rotation.frequencies[i] = std::pow(1000.0F, -static_cast<float>(i) / pairs);
    if (!rotation.long_frequencies.empty())
      rotation.long_frequencies[i] = rotation.frequencies[i] / 2;
  }
  return rotation;
}

template <class Entry>
int append(std::vector<Entry>& list, const Entry& entry) {
  list.push_back(entry);
  return static_cast<int>(list.size()) - 1;
}

}  // namespace

std::string signature_of(const Program& program, Instruction instruction) {
  if (auto* gate = std::get_if<Gate>(&instruction.operation))
    gate->first = std::min(gate->first, 1);
  std::string text = format("{} {}", instruction.name, kind_name(instruction.operation));
  const auto on_index = [&](Role role, int index) {
    text += format(" {}:", static_cast<int>(role));
    if (role == Role::matrix || role == Role::table) {
      const Weight& weight = program.weights[index];
      text += format("{},{},{}", type_info(weight.type).name, weight.rows, weight.scales.size());
    } else if (role == Role::written_state || role == Role::read_state) {
      const State& state = program.states[index];
      text += format("{},{},{}", state.key_size, state.value_size, state.group);
    } else {
      text += format("{}", role == Role::rotation ? index : program.values[index].width);
    }
  };
  const auto on_setting = [&]<class Setting>(const Setting& setting) {
    if constexpr (std::same_as<Setting, Normalizer>) {
      text += format(" {},{}", static_cast<int>(setting.kind), setting.bias.size());
    } else if constexpr (std::same_as<Setting, std::vector<float>>) {
      text += format(" {}", setting.size());
    } else if constexpr (std::same_as<Setting, float>) {
      text += format(" {}", tame(setting));
    } else if constexpr (std::same_as<Setting, Ngrams>) {
      text += format(" {}", setting.heads.size());
    } else {
      text += format(" {}", static_cast<int>(setting));
    }
  };
  visit_fields(instruction.operation, on_index, on_setting);
  if (std::holds_alternative<Gather>(instruction.operation) ||
      takes_kept_batch(program, instruction.operation)) {
    text += row_set_of(program, instruction.operation) == RowSet::kept ? " kept" : " scored";
  }
  return text;
}

void SampleProgram::imitate(const Cut& cut) {
  const std::set<size_t> feeding = feeding_only_next(model_, cut);
  for (size_t i = cut.begin; i < cut.end; ++i) {
    const Instruction& instruction = model_.instructions[i];
    if (std::holds_alternative<RopeStore>(instruction.operation)) continue;
    const Instruction* feeder = feeder_of(model_, i, feeding);
    const std::string before = feeder != nullptr ? signature_of(model_, *feeder) : "";
    if (!imitated_.insert(before + signature_of(model_, instruction)).second) continue;
    // A store is never tried alone, so its output has to be in view once.
    if (std::holds_alternative<Attention>(instruction.operation)) {
      add(feeder, instruction, {}, false);
      // Layers that share a state do not read the store's queries, so those two cannot be fused.
      if (!feeding.contains(feeder - model_.instructions.data())) continue;
    }
    for (const Try size : tries_at(instruction.operation)) add(feeder, instruction, size, true);
  }
}

Cut SampleProgram::whole() const {
  Cut cut = transparent_cut(program_, 0, program_.instructions.size());
  std::erase_if(cut.outputs, [&](ValueId value) { return hidden_.contains(value); });
  return cut;
}

std::vector<SampleProgram::Try> SampleProgram::tries_at(const Operation& operation) const {
  int small = Try().small;
  int64_t values = 0;
  for (const WeightId id : operands(operation).matrices) {
    const Weight& weight = model_.weights[id];
    small = std::max(small, type_info(weight.type).block_values);
    values += int64_t{weight.count} * weight.rows * weight.columns;
  }
  if (values <= kMostWholeValues) return {Try()};
  std::vector<Try> tries = {{Try::columns, small}, {Try::rows, small}};
  if (std::holds_alternative<Experts>(operation)) tries.push_back({Try::count, small});
  return tries;
}

void SampleProgram::add(const Instruction* feeder, const Instruction& instruction, Try size,
                        bool hides_between) {
  written_values_.clear();
  written_states_.clear();
  const size_t first_value = program_.values.size();
  const auto first_weight = static_cast<WeightId>(program_.weights.size());
  if (feeder != nullptr) {
    program_.instructions.push_back(copy(*feeder));
    if (hides_between) hidden_.insert(written_values_.begin()->second);
  }
  Instruction sample = copy(instruction);
  std::visit([&](auto& op) { adjust(op, size); }, sample.operation);
  program_.instructions.push_back(std::move(sample));
  for (WeightId id = first_weight; id < std::ssize(program_.weights); ++id) make_data(id);
  if (size.whole != Try::columns) return;
  // So that an output matrix, with few of its channels, also meets the kernels for many rows.
  for (Value& value : std::span(program_.values).subspan(first_value)) value.rows = RowSet::tokens;
}

Instruction SampleProgram::copy(Instruction instruction) {
  const auto on_index = [&](Role role, int& index) { index = copy_of(role, index); };
  const auto on_setting = [&]<class Setting>(Setting& setting) {
    if constexpr (std::same_as<Setting, Normalizer>) {
      setting.epsilon = kEpsilon;
      setting.gain = noise(setting.gain.size(), 0.3F, 1);
      setting.bias = noise(setting.bias.size(), 0.3F);
    } else if constexpr (std::same_as<Setting, std::vector<float>>) {
      setting = noise(setting.size(), kBiasDeviation);
    } else if constexpr (std::same_as<Setting, float>) {
      setting = tame(setting);
    }
  };
  visit_fields(instruction.operation, on_index, on_setting);
  if (auto* store = std::get_if<RopeStore>(&instruction.operation))
    store->growth_period = kSampleWindow;
  return instruction;
}

int SampleProgram::copy_of(Role role, int index) {
  switch (role) {
    case Role::input:
      if (written_values_.contains(index)) return written_values_.at(index);
      [[fallthrough]];
    case Role::residual:
      return append(program_.values, model_.values[index]);
    case Role::output:
      return written_values_[index] = append(program_.values, model_.values[index]);
    case Role::matrix:
    case Role::table:
      return append(program_.weights, model_.weights[index]);
    case Role::written_state:
      return written_states_[index] = append(program_.states, model_.states[index]);
    case Role::read_state:
      return written_states_.at(index);
    case Role::rotation:
      break;
  }
  return append(program_.rotations, tame(model_.rotations[index]));
}

void SampleProgram::adjust(Embed& op, Try /*size*/) {
  program_.weights[op.tokens].rows = kTokens;
  if (op.positions) program_.weights[*op.positions].rows = kContext;
  if (op.types) program_.weights[*op.types].rows = kTokenTypes;
  if (!op.ngrams) return;
  for (Ngrams::Head& head : op.ngrams->heads) head = {head.length, 0, kTokens};
}

void SampleProgram::adjust(Linear& op, Try size) {
  shrink_factor(op.in, size);
  if (op.residual) shrink(*op.residual, size, Try::rows);
  for (Linear::Part& part : op.parts) {
    shrink(part.affine, size);
    const int rows = shrink(part.out, size, Try::rows);
    if (is_whole_logits(part.out, size)) {
      // The sample's rows repeat, and among that many ties a device would offer no best logits.
      part.affine.bias = noise(rows, kBiasDeviation);
      program_.logits = part.out;
    }
  }
}

void SampleProgram::adjust(GatedLinear& op, Try size) {
  shrink_factor(op.in, size);
  shrink(op.gate, size);
  shrink(op.up, size);
  shrink(op.out, size, Try::rows);
}

void SampleProgram::adjust(Adapt& op, Try size) {
  shrink_factor(op.in, size);
  if (op.residual) shrink(*op.residual, size, Try::rows);
  inputs_[op.strengths] = {.is_whole = true};  // of which more than a quarter are zeros
  for (const Adapt::Part& part : op.parts) {
    // No larger than what one rank adds, which it would hide.
    inputs_[part.base] = {kWeightDeviation};
    shrink(part.base, size, Try::rows);
    const int rows = shrink(part.out, size, Try::rows);
    if (is_whole_logits(part.out, size)) program_.logits = part.out;
    for (const Adapt::Term& term : part.terms) {
      Weight& down = program_.weights[term.down];
      Weight& up = program_.weights[term.up];
      down.columns = program_.values[op.in].width;
      down.rows = up.columns = size(Try::columns, down.rows);
      up.rows = rows;
    }
  }
}

void SampleProgram::adjust(Clamp& op, Try /*size*/) {
  op.least = -0.5F;
  op.most = 0.8F;
}

void SampleProgram::adjust(HeadLinear& op, Try size) {
  Weight& weight = program_.weights[op.weight];
  weight.rows = size(Try::rows, weight.rows);
  weight.columns = size(Try::columns, weight.columns);
  program_.values[op.in].width = weight.count * weight.columns;
  program_.values[op.out].width = weight.count * weight.rows;
}

void SampleProgram::adjust(Scan& op, Try /*size*/) {
  // The state must fade, but slowly enough for an earlier step's rows to show.
  for (float& rate : op.rates) rate = -std::abs(rate) / 8;
  op.epsilon = kEpsilon;
}

void SampleProgram::adjust(ChooseBlocks& op, Try /*size*/) {
  program_.values[op.out].width = kSampleBudget / program_.states[op.state].block_size;
  inputs_[op.queries] = inputs_[op.keys] = {.spread = 2, .is_whole = true};
}

void SampleProgram::adjust(Attention& op, Try /*size*/) {
  if (op.blocks) {
    const int count = program_.values[*op.blocks].width = kSampleBudget / op.block_size;
    inputs_[*op.blocks] = {1, 2 * count};
  }
  op.scale = 1 / std::sqrt(static_cast<float>(program_.states[op.state].key_size));
  if (op.soft_cap > 0) op.soft_cap = 2;
  if (op.window > 0) op.window = kSampleWindow;
}

void SampleProgram::adjust(Route& op, Try /*size*/) {
  // No two scores are close, so rounding cannot change the choice.
  const int count = program_.values[op.scores].width;
  inputs_[op.scores] = {4.0F / static_cast<float>(count), count};
  // Nor can the bias bring two close. It rules out every third expert, or else it makes a lone good
  // expert in each group that must be passed over.
  const int size = count / op.groups;
  for (int i = 0; i < std::ssize(op.bias); ++i) {
    const bool is_passed_over = i / size >= op.used_groups;
    op.bias[i] =
        is_passed_over ? (i % size == 0 ? 1.5F : -4) : (op.groups == 1 && i % 3 == 0 ? -1.5F : 0);
  }
}

void SampleProgram::adjust(Experts& op, Try size) {
  shrink_factor(op.in, size);
  if (op.residual) shrink(*op.residual, size, Try::columns);
  const int width = shrink(op.out, size, Try::columns);
  const int hidden = size(Try::rows, program_.weights[op.up].rows);
  const int chosen = program_.values[op.experts].width;
  int count = program_.weights[op.up].count;
  if (size.whole == Try::rows || size.whole == Try::columns) count = std::min(count, chosen + 1);
  for (const WeightId id : operands(op).matrices) {
    Weight& weight = program_.weights[id];
    weight.count = count;
    weight.rows = id == op.down ? width : hidden;
    weight.columns = id == op.down ? hidden : width;
  }
  for (std::vector<float>* bias : {&op.gate_bias, &op.up_bias, &op.down_bias}) {
    if (!bias->empty())
      bias->resize(static_cast<size_t>(count) * (bias == &op.down_bias ? width : hidden));
  }
  inputs_[op.experts] = {1, count};
  inputs_[op.shares] = {0.2F, chosen + 1};
}

bool SampleProgram::is_whole_logits(ValueId value, Try size) const {
  const auto logits = written_values_.find(model_.logits.value_or(-1));
  return logits != written_values_.end() && logits->second == value && size.whole != Try::columns;
}

int SampleProgram::shrink(ValueId value, Try size, Try::Dimension dimension) {
  int& width = program_.values[value].width;
  return width = size(dimension, width);
}

void SampleProgram::shrink(Affine& affine, Try size) {
  Weight& weight = program_.weights[affine.weight];
  weight.rows = size(Try::rows, weight.rows);
  weight.columns = size(Try::columns, weight.columns);
  if (!affine.bias.empty()) affine.bias.resize(weight.rows);
}

void SampleProgram::shrink_factor(ValueId value, Try size) {
  const int width = shrink(value, size, Try::columns);
  const float spread = 1 / (kWeightDeviation * std::sqrt(static_cast<float>(width)));
  inputs_[value] = {spread, 0};
  if (!hidden_.contains(value)) return;
  auto& norm = std::get<Norm>(program_.instructions.back().operation);
  shrink(norm.in, size, Try::columns);
  if (norm.residual) shrink_factor(*norm.residual, size);
  for (std::vector<float>* numbers : {&norm.normalizer.gain, &norm.normalizer.bias}) {
    if (!numbers->empty()) numbers->resize(width);
    for (float& number : *numbers) number *= spread;
  }
}

std::vector<float> SampleProgram::noise(size_t count, float deviation, float mean) {
  const float reach = std::sqrt(3.0F) * deviation;
  const float step = 2 * reach / static_cast<float>(std::minstd_rand::max());
  std::vector<float> values(count);
  for (float& value : values) value = mean - reach + step * static_cast<float>(random_());
  return values;
}

std::vector<float> SampleProgram::make_input(ValueId value, int rows) {
  const Input how = inputs_[value];
  const size_t width = program_.values[value].width;
  if (how.steps == 0) {
    std::vector<float> values = noise(width * rows, how.spread);
    if (how.is_whole)
      std::ranges::transform(values, values.begin(), [](float x) { return std::rint(x); });
    return values;
  }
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

void SampleProgram::make_data(WeightId id) {
  Weight& weight = program_.weights[id];
  const std::vector<std::byte>& blocks = blocks_of(weight.type);
  const size_t block_bytes = type_info(weight.type).block_bytes;
  const size_t skipped = random_() % (blocks.size() / block_bytes) * block_bytes;
  std::vector<std::byte>& bytes = weights_.emplace_back();
  bytes.reserve(skipped + weight.bytes() + blocks.size());
  while (bytes.size() < skipped + weight.bytes()) {
    bytes.insert(bytes.end(), blocks.begin(), blocks.end());
  }
  weight.data = &bytes[skipped];
  weight.file = nullptr;
  weight.picked_rows.clear();
  if (weight.scales.empty()) return;
  // Far enough from one, and from each other, for a missing or a wrong scale to show.
  weight.scales.resize(weight.count);
  for (int i = 0; i < weight.count; ++i) weight.scales[i] = (id + i) % 2 == 0 ? 0.7F : 1.4F;
}

}  // namespace suri
