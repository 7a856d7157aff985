#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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

/// A GPU, as one kind of driver reaches it.
struct Card {
  std::string name() const { return kind + ":" + std::to_string(index); }

  std::string kind;
  int index = 0;
  GpuInfo info;
};

bool is_same_card(const Card& a, const Card& b);
/// Also true for cards of two kinds that cannot be told apart, since one has no UUID.
bool may_be_same_card(const Card& a, const Card& b);

/// The usable cards of the best grade that there is, which must be `worst` or better. Each comes
/// once, where it first is in `cards`.
std::vector<Card> distinct_cards(std::span<const Card> cards, GpuInfo::Grade worst);

/// The numbers in a `LoadOptions::tensor_split`; none if all are zero. Throws if it is malformed.
std::vector<double> parse_shares(std::string_view text);

}  // namespace suri
