// A pattern is understood by trying it on the names that tensors have, since guides spell the same
// few placements in many ways.

#include "cli/tensor_placement.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/numbers.h"
#include "base/plain_text.h"
#include "cli/console.h"
#include "cli/flag_values.h"
#include "cli/name_pattern.h"

namespace suri::cli {
namespace {

/// More than any model has.
constexpr int kLayersTried = 128;
constexpr std::array kExpertTensors = {"ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"};
constexpr std::array kOtherLayerTensors = {
    "attn_norm", "attn_q",    "attn_k",       "attn_v",       "attn_qkv",       "attn_output",
    "attn_q_b",  "attn_kv_b", "ssm_in",       "ssm_out",      "ffn_norm",       "ffn_gate",
    "ffn_up",    "ffn_down",  "ffn_gate_inp", "ffn_up_shexp", "ffn_gate_shexp", "ffn_down_shexp"};
/// The planner leaves these on the CPU whenever a GPU lacks room, which is what such a rule is for.
constexpr std::array kTokenTables = {"token_embd.weight", "per_layer_token_embd.weight"};

[[noreturn]] void refuse_placement(std::string_view problem) {
  throw UsageError(
      format("--override-tensor cannot take effect: {}; use --cpu-moe, --n-cpu-moe N for the "
             "experts of the first N layers, or -ngl N for whole layers",
             problem));
}

void must_spare(const NamePattern& pattern, std::string_view name) {
  if (pattern.find(name)) {
    refuse_placement(format("\"{}\" matches {}, which is no expert", pattern.text(), name));
  }
}

std::string layer_tensor(int layer, const char* name) {
  return format("blk.{}.{}.weight", layer, name);
}

/// By layer, and then as in `kExpertTensors`.
using MovedExperts = std::array<bool, kLayersTried * kExpertTensors.size()>;

void read_placement(const std::string& rule, MovedExperts& moved) {
  const size_t equals = rule.rfind('=');
  if (equals == rule.npos || upper_case(rule.substr(equals + 1)) != "CPU") {
    refuse_placement(format("\"{}\" does not end in =CPU", rule));
  }
  const NamePattern pattern(rule.substr(0, equals), refuse_placement);
  must_spare(pattern, "output.weight");
  bool is_used = std::ranges::any_of(
      kTokenTables, [&](const char* name) { return pattern.find(name).has_value(); });
  for (int layer = 0; layer < kLayersTried; ++layer) {
    for (const char* name : kOtherLayerTensors) must_spare(pattern, layer_tensor(layer, name));
    for (size_t i = 0; i < kExpertTensors.size(); ++i) {
      if (!pattern.find(layer_tensor(layer, kExpertTensors[i]))) continue;
      is_used = moved[layer * kExpertTensors.size() + i] = true;
    }
  }
  if (!is_used) refuse_placement(format("\"{}\" matches no experts and no token table", rule));
}

}  // namespace

int cpu_expert_layers_of(const std::vector<std::string>& placements) {
  MovedExperts moved{};
  for (const std::string& rules : placements) {
    for (const std::string& rule : split_words(rules, ',')) read_placement(rule, moved);
  }
  const auto end = std::find(moved.rbegin(), moved.rend(), true).base() - moved.begin();
  const auto layers = static_cast<int>(ceil_div(end, std::ssize(kExpertTensors)));
  const bool is_all = layers == kLayersTried;
  if (std::ranges::count(moved, true) < layers * std::ssize(kExpertTensors)) {
    note(
        format("-ot keeps more experts on the CPU than it names, as {} would. Without -ot, only "
               "those that do not fit stay there.",
               is_all ? "--cpu-moe" : format("--n-cpu-moe {}", layers)));
  }
  return is_all ? -1 : layers;
}

}  // namespace suri::cli
