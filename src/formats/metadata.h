#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace suri {

/// The typed keys of a GGUF file, in order.
///
/// Reading is lenient about width and strict about kind: any integer type reads as an integer, and
/// an integer reads as a real, but a string where a number is wanted throws an `Error` that names
/// the key. A missing key gives nothing.
class Metadata {
 public:
  Metadata();
  Metadata(const Metadata& other);
  Metadata& operator=(const Metadata& other);
  ~Metadata();

  bool contains(std::string_view key) const;
  bool is_array(std::string_view key) const;
  std::vector<std::string_view> keys() const;
  /// The value on one line, for people: long strings and arrays are abridged.
  std::string describe(std::string_view key) const;

  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> real(std::string_view key) const;
  std::optional<bool> flag(std::string_view key) const;
  /// Views last as long as this object and its value for the key.
  std::optional<std::string_view> text(std::string_view key) const;
  /// Booleans read as 0 and 1.
  std::optional<std::vector<int64_t>> integers(std::string_view key) const;
  std::optional<std::vector<float>> reals(std::string_view key) const;
  std::optional<std::vector<std::string_view>> texts(std::string_view key) const;

  // Each adds a key or replaces its value. Other readers insist on a key's exact type.
  void set_uint32(std::string_view key, uint32_t value);
  void set_float32(std::string_view key, float value);
  void set_flag(std::string_view key, bool value);
  void set_text(std::string_view key, std::string_view value);
  void set_int32s(std::string_view key, std::span<const int32_t> values);
  void set_float32s(std::string_view key, std::span<const float> values);
  void set_bytes(std::string_view key, std::span<const uint8_t> values);
  void set_texts(std::string_view key, std::span<const std::string> values);
  void erase(std::string_view key);

  /// Applies "KEY=TYPE:VALUE", where TYPE is int, float, bool or str.
  void apply_override(std::string_view assignment);
};

}  // namespace suri
