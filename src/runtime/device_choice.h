#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "program/gpu_info.h"

namespace suri {

/// A device's name, taken apart: "Vulkan0" and "vulkan:0" are both "vulkan" and 0.
struct DeviceName {
  /// A name with no number at its end is all `kind`.
  static DeviceName parse(std::string_view text);

  /// In lower case.
  std::string kind;
  std::optional<int> index;
  /// What follows "cpu:", as it was written. Digits at its end are no index.
  std::string instruction_set;
};

/// The index of the best usable GPU of grade `worst` or better. Within a grade that is the one with
/// the most memory, and then the first: what is free changes, and the choice should not.
std::optional<int> best_gpu(std::span<const GpuInfo> gpus, GpuInfo::Grade worst);

}  // namespace suri
