#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <initializer_list>
#include "formats/metadata.h"

namespace suri::models {

/// An architecture's hyperparameters, named without its prefix. A key that is out of range, or is
/// missing and has no fallback, is an error that names it. It knows which keys were asked for.
class Keys {
 public:
  /// Above any real size, and low enough that sums of sizes stay within an int.
  static constexpr int kLargestSize = 1 << 24;

  Keys(const Metadata& metadata, std::string_view architecture)
      : metadata_(metadata), prefix_(std::string(architecture) + ".") {}

  std::string name(std::string_view key) const { return prefix_ + std::string(key); }

  /// A whole number of at least 1.
  int size(std::string_view key, std::optional<int> fallback = {}) const;
  /// The same for one layer; the key may hold an array with a number for each.
  int layer_size(std::string_view key, int layer, std::optional<int> fallback = {}) const;
  /// The same, but of an array the largest number. Layers that lack a part have a zero for it.
  int largest_size(std::string_view key, std::optional<int> fallback = {}) const;
  /// A whole number of at least 0.
  int count(std::string_view key, int fallback = 0) const;
  /// A finite number above 0. Writers mark an unused key with 0, so that gives the fallback too.
  float positive(std::string_view key, std::optional<float> fallback = {}) const;
  bool flag(std::string_view key, bool fallback) const;
  std::string_view text(std::string_view key, std::string_view fallback) const;
  /// The layer's entry if the key holds an array, and otherwise nothing.
  std::optional<int64_t> layer_entry(std::string_view key, int layer) const;
  bool has(std::string_view key) const { return metadata_.contains(name(key)); }
  /// For keys that say only what the tensors do.
  void pass_over(std::initializer_list<std::string_view> keys) const {
    for (const std::string_view key : keys) reading(key);
  }
  /// Empty if the key is missing.
  std::vector<std::string_view> texts(std::string_view key) const;
  std::vector<int64_t> integers(std::string_view key) const {
    return metadata_.integers(reading(key)).value_or(std::vector<int64_t>());
  }

  /// Takes the key with its prefix.
  bool was_read(std::string_view full_name) const { return read_.contains(full_name); }

 private:
  /// Gives the key's full name, and notes that it was read.
  const std::string& reading(std::string_view key) const { return *read_.insert(name(key)).first; }
  int within(std::string_view key, std::optional<int64_t> value, std::optional<int> fallback,
             int least) const;

  const Metadata& metadata_;
  std::string prefix_;
  mutable std::set<std::string, std::less<>> read_;
};

}  // namespace suri::models
