#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace suri {

/// What a driver says of a GPU.
struct GpuInfo {
  /// The best first.
  enum class Grade { discrete, integrated, software };

  std::string description;
  Grade grade = Grade::discrete;
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  /// Why it cannot be used, such as a missing feature; or empty.
  std::string problem;
  /// The same from each driver that reaches the card. All zeros if this one does not say.
  std::array<uint8_t, 16> uuid{};
};

/// "vulkan:0", as --device takes it. The rest of a back end's or a driver's name depends on the
/// kernels that a model has chosen.
inline std::string card_in(const std::string& name) { return name.substr(0, name.find(" (")); }

}  // namespace suri
