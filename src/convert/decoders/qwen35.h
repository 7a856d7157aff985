#pragma once

// What later families have in common with Qwen 3.5's mixture of experts.

#include "convert/decoders/weights.h"

namespace suri {

DecoderSizes qwen35_sizes(const Config& config);
/// Every so many layers, one has attention.
int64_t delta_period(const Config& config);
void describe_qwen35_moe(const Config& config, const ModelKeys& keys);

/// `is_next` is for the layout of Qwen3-Next.
void take_delta_rule(const Config& config, bool is_next, Checkpoint& checkpoint,
                     DecoderWeights& weights);
/// The routed experts, and the shared one with its gate.
void take_qwen35_experts(const Config& config, DecoderWeights& weights);

}  // namespace suri
