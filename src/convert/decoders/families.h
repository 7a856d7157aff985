#pragma once

#include <span>
#include <string_view>

#include "convert/architecture.h"

namespace suri {

// Each is a file in this folder.
std::span<const Architecture> deepseek_family();
std::span<const Architecture> gemma_family();
std::span<const Architecture> gemma4_family();
std::span<const Architecture> glm_family();
std::span<const Architecture> gpt_oss_family();
std::span<const Architecture> granite_family();
std::span<const Architecture> lfm2_family();
std::span<const Architecture> llama_family();
std::span<const Architecture> muse_family();
std::span<const Architecture> nemotron_family();
std::span<const Architecture> qwen_family();
std::span<const Architecture> qwen35_family();
std::span<const Architecture> qwen4exp_family();

inline constexpr std::string_view kLlamaDefaults =
    R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6})";
inline constexpr std::string_view kSilu = R"({"hidden_act": "silu"})";

}  // namespace suri
