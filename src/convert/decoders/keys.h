#pragma once

// Keys that several families of decoders have in common.

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "convert/architecture.h"

namespace suri {

struct DecoderSizes {
  /// Under Llama's names.
  explicit DecoderSizes(const Config& config);
  /// For a family that has its own way to state these two.
  DecoderSizes(const Config& config, int64_t layer_count, int64_t feed_forward);

  int64_t layers, width, heads, kv_heads, head, hidden;
};

void describe_sizes(const Config& config, const DecoderSizes& sizes, const ModelKeys& keys,
                    std::string_view epsilon_key = "rms_norm_eps");
/// The sizes and the rotation.
void describe_llama(const Config& config, const ModelKeys& keys);

/// The layers from `first_layer` on have the window, unless the checkpoint lists those that do.
/// llama.cpp reads no window in `llama` and its like, so the context ends where it starts to
/// matter.
void describe_window(const Config& config, const ModelKeys& keys, int64_t first_layer);

/// Every so many layers, one has full attention and not the type `usual`. Any other order is
/// refused. Without `layer_types`, `period_key` has the answer.
int64_t full_attention_period(const Config& config, std::string_view usual,
                              std::string_view period_key);

/// For each layer, 1 if it has the type `usual` and 0 if it has full attention. Without
/// `layer_types`, `is_usual` has the answer.
std::vector<int32_t> layers_of_type(const Config& config, std::string_view usual,
                                    const std::function<bool(int64_t layer)>& is_usual);

/// A layer that has no KV heads is how GGUF marks a recurrent one.
void describe_recurrent_layers(std::vector<int32_t> is_recurrent, int64_t kv_heads,
                               const ModelKeys& keys);

int64_t expert_count(const Config& config);
void describe_experts(const Config& config, const ModelKeys& keys);

/// The value of `expert_gating_func` for a router whose scores are sigmoids.
inline constexpr int64_t kSigmoidGating = 2;

/// As in DeepSeek V3: the experts are chosen from the best groups, and some more are always used.
void describe_grouped_experts(const Config& config, const ModelKeys& keys);

}  // namespace suri
