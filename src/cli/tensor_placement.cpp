// A pattern is understood by trying it on the names that tensors have, since guides spell the same
// few placements in many ways.

#include "cli/tensor_placement.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>

#include "base/format.h"
#include "base/numbers.h"
#include "base/plain_text.h"
#include "cli/console.h"
#include "cli/flag_values.h"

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

class TensorPattern {
 public:
  explicit TensorPattern(std::string text) : text_(std::move(text)) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(), 0, &error,
                              &offset, nullptr));
    if (!code_) refuse_placement(format("\"{}\" is not a regular expression", text_));
    if (!found_ || !limits_) throw std::bad_alloc();
    constexpr uint32_t kMostSteps = 20'000;
    pcre2_set_match_limit(limits_.get(), kMostSteps);
  }

  bool matches(std::string_view name) const {
    const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()),
                                   name.size(), 0, 0, found_.get(), limits_.get());
    if (result < PCRE2_ERROR_NOMATCH) refuse_placement(format("\"{}\" is too complex", text_));
    return result >= 0;
  }

  void must_spare(std::string_view name) const {
    if (matches(name))
      refuse_placement(format("\"{}\" matches {}, which is no expert", text_, name));
  }

 private:
  template <class Object>
  using Owned = std::unique_ptr<Object, void (*)(Object*)>;

  std::string text_;
  Owned<pcre2_code> code_{nullptr, pcre2_code_free};
  Owned<pcre2_match_data> found_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> limits_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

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
  const TensorPattern pattern(rule.substr(0, equals));
  pattern.must_spare("output.weight");
  bool is_used =
      std::ranges::any_of(kTokenTables, [&](const char* name) { return pattern.matches(name); });
  for (int layer = 0; layer < kLayersTried; ++layer) {
    for (const char* name : kOtherLayerTensors) pattern.must_spare(layer_tensor(layer, name));
    for (size_t i = 0; i < kExpertTensors.size(); ++i) {
      if (!pattern.matches(layer_tensor(layer, kExpertTensors[i]))) continue;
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
