#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace suri {

/// An object in one of a checkpoint's JSON files. A null counts as a missing key. A missing or
/// mistyped value throws an `Error` that names the file and the key.
class Config {
 public:
  static Config read(const std::filesystem::path& path);
  /// The first of these files that `folder` has, or else an empty object.
  static Config read_first(const std::filesystem::path& folder,
                           std::initializer_list<std::string_view> names);
  /// For a file that holds a list of objects.
  static std::vector<Config> read_list(const std::filesystem::path& path);

  /// This object, with the members of the JSON `defaults` for the keys that it leaves out.
  Config with_defaults(std::string_view defaults) const;
  /// Throws if a key that is in both this object and the JSON `expected` has another value here.
  void expect(std::string_view expected) const;

  bool has(std::string_view key) const;
  /// Whether the key is present and has the value that `json_text` spells.
  bool holds(std::string_view key, std::string_view json_text) const;
  /// In alphabetical order.
  std::vector<std::string> keys() const;
  /// `key` if it is present, or else its other spelling.
  std::string_view either(std::string_view key, std::string_view other) const;

  /// An empty object if the key is missing.
  Config object(std::string_view key) const;
  /// From `least` to 2^30, so that a product of two cannot overflow.
  int64_t count(std::string_view key, int64_t least = 1) const;
  int64_t count_or(std::string_view key, int64_t fallback) const;
  double number(std::string_view key, double least, double most) const;
  /// A number that is above zero and finite as a float.
  double positive(std::string_view key) const;
  double positive_or(std::string_view key, double fallback) const;
  std::vector<float> positives(std::string_view key) const;
  /// Empty if the key is missing.
  std::vector<double> numbers(std::string_view key) const;
  /// False if the key is missing.
  bool flag(std::string_view key) const;
  std::string text(std::string_view key) const;
  /// Empty if the key is missing.
  std::vector<std::string> texts(std::string_view key) const;
  /// A list of token ids, or a list of such lists. Empty if the key is missing.
  std::vector<int32_t> ids(std::string_view key) const;
  std::vector<std::vector<int32_t>> id_lists(std::string_view key) const;

  /// Throws "FILE: KEY `complaint`".
  [[noreturn]] void reject(std::string_view key, std::string_view complaint) const;

 private:
  Config(nlohmann::json value, std::string origin);
  const nlohmann::json& at(std::string_view key) const;
  std::vector<int32_t> ids_in(std::string_view key, const nlohmann::json& list) const;
  [[noreturn]] void reject_value(std::string_view key, std::string_view wanted) const;

  std::shared_ptr<const nlohmann::json> value_;
  /// What comes before a key in a message: the file, and the keys of the enclosing objects.
  std::string origin_;
};

}  // namespace suri
