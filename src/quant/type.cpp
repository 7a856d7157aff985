#include "quant/type.h"

#include <array>
#include <cassert>

#include "quant/blocks.h"

namespace suri {
namespace {

template <class Block>
void decode_blocks(const std::byte* source, int64_t blocks, float* values) {
  typename Block::Plain plain;
  for (int64_t i = 0; i < blocks; ++i) {
    read_unaligned<Block>(source, i).unpack(plain);
    decode_unpacked<Block>(plain, values + i * Block::kGeometry.values);
  }
}

template <class Narrow>
void decode_narrow(const std::byte* source, int64_t count, float* values) {
  for (int64_t i = 0; i < count; ++i) values[i] = read_unaligned<Narrow>(source, i).value();
}

void decode_floats(const std::byte* source, int64_t count, float* values) {
  if (count > 0) std::memcpy(values, source, count * sizeof(float));
}

template <class... Blocks>
constexpr auto describe(BlockList<Blocks...> /*list*/) {
  return std::array{TypeInfo{WeightType::F32, "F32", 1, 4, decode_floats},
                    TypeInfo{WeightType::F16, "F16", 1, 2, decode_narrow<Half>},
                    TypeInfo{WeightType::BF16, "BF16", 1, 2, decode_narrow<BrainFloat>},
                    TypeInfo{WeightType::F8_E4M3, "F8_E4M3", 1, 1, decode_narrow<Float8>},
                    TypeInfo{Blocks::kType, Blocks::kName, Blocks::kGeometry.values, sizeof(Blocks),
                             decode_blocks<Blocks>}...};
}

constexpr auto kTypes = describe(AllBlocks{});

}  // namespace

std::span<const TypeInfo> all_types() { return kTypes; }

const TypeInfo* find_type(uint32_t id) {
  for (const TypeInfo& info : kTypes) {
    if (static_cast<uint32_t>(info.type) == id) return &info;
  }
  return nullptr;
}

const TypeInfo& type_info(WeightType type) {
  const TypeInfo* info = find_type(static_cast<uint32_t>(type));
  assert(info != nullptr);
  return *info;
}

void dequantize(WeightType type, const std::byte* source, std::span<float> values) {
  const TypeInfo& info = type_info(type);
  info.decode(source, static_cast<int64_t>(values.size()) / info.block_values, values.data());
}

}  // namespace suri
