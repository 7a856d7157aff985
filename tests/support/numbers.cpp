#include "support/numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>

// `flatten` keeps these from calling a test's unoptimised copy of a template.

namespace suri::testing {
namespace {

/// Draws until the scale fields, wherever the format has them, happen to be reasonable.
[[gnu::flatten]] std::vector<std::byte> draw_block(Twister& random, const TypeInfo& info,
                                                   int fill) {
  std::vector<std::byte> bytes(info.block_bytes);
  Floats values(info.block_values);
  for (;;) {
    std::memset(bytes.data(), fill, bytes.size());
    for (size_t i = 0; i < (fill < 0 ? bytes.size() : 6); ++i) {
      bytes[fill < 0 ? i : random() % bytes.size()] = static_cast<std::byte>(random());
    }
    info.decode(bytes.data(), 1, values.data());
    if (std::all_of(values.begin(), values.end(), [](float x) { return std::abs(x) < 0.5F; }) &&
        std::any_of(values.begin(), values.end(), [](float x) { return std::abs(x) > 0.05F; })) {
      return bytes;
    }
  }
}

}  // namespace

[[gnu::flatten]] Floats draw_normal(Twister& random, size_t count, float deviation, float mean) {
  // The sum of twelve uniform numbers needs no logarithm.
  Floats values(count);
  for (float& value : values) {
    int sum = 0;
    for (int i = 0; i < 6; ++i) {
      const uint32_t two = random();
      sum += static_cast<int>((two & 0xFFFF) + (two >> 16)) - 0xFFFF;
    }
    value = mean + deviation * static_cast<float>(sum) / 0x10000;
  }
  return values;
}

[[gnu::flatten]] void draw_blocks(Twister& random, const TypeInfo& info, size_t count, int fill,
                                  std::byte* out) {
  std::vector<std::vector<std::byte>> choices(fill < 0 ? 61 : 1);
  for (auto& choice : choices) choice = draw_block(random, info, fill);
  for (size_t i = 0; i < count; ++i) {
    std::memcpy(out + i * info.block_bytes, choices[random() % choices.size()].data(),
                info.block_bytes);
  }
}

[[gnu::flatten]] double relative_error(const Floats& got, const Floats& wanted) {
  double difference = 0;
  double length = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    difference += std::pow(got.at(i) - wanted[i], 2);
    length += std::pow(wanted[i], 2);
  }
  return std::sqrt(difference / length);
}

}  // namespace suri::testing
