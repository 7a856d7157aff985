#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace suri {

/// The weight formats, numbered as in a GGUF file.
enum class WeightType : uint32_t {
  F32 = 0,
  F16 = 1,
  Q4_0 = 2,
  Q4_1 = 3,
  Q5_0 = 6,
  Q5_1 = 7,
  Q8_0 = 8,
  Q2_K = 10,
  Q3_K = 11,
  Q4_K = 12,
  Q5_K = 13,
  Q6_K = 14,
  IQ2_XXS = 16,
  IQ2_XS = 17,
  IQ3_XXS = 18,
  IQ1_S = 19,
  IQ4_NL = 20,
  IQ3_S = 21,
  IQ2_S = 22,
  IQ4_XS = 23,
  IQ1_M = 29,
  BF16 = 30,
  TQ1_0 = 34,
  TQ2_0 = 35,
  MXFP4 = 39,
  NVFP4 = 40,
  Q1_0 = 41,
  Q2_0 = 42,
  F8_E4M3 = 43,
};

struct TypeInfo {
  WeightType type;
  std::string_view name;
  int block_values;
  int block_bytes;
  /// Reads `blocks` blocks, at any alignment.
  void (*decode)(const std::byte* source, int64_t blocks, float* values);

  /// `values` is a multiple of `block_values`.
  size_t bytes(int64_t values) const {
    return static_cast<size_t>(values / block_values) * block_bytes;
  }
};

std::span<const TypeInfo> all_types();
const TypeInfo& type_info(WeightType type);
/// Null for a number that names no supported format.
const TypeInfo* find_type(uint32_t id);

/// Decodes whole blocks from `source` until `values` is full.
void dequantize(WeightType type, const std::byte* source, std::span<float> values);

}  // namespace suri
