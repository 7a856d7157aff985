#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#pragma GCC visibility push(default)
namespace suri {

/// A `uint64_t` is a size in bytes, which text gives as "8G" or "512MiB".
using SettingValue = std::variant<bool, int, float, uint64_t, std::string>;

/// The values that an `int` or a `float` may have. Infinities and NaN are never among them.
struct SettingRange {
  double least = -std::numeric_limits<double>::infinity();
  double most = std::numeric_limits<double>::infinity();
  /// For a `float` that must be above `least`.
  bool excludes_least = false;

  bool holds(const SettingValue& value) const;
  /// Such as "a whole number from 0 to 2", for values with the type of `example`.
  std::string describe(const SettingValue& example) const;
  /// Nothing, unless `text` spells a value in the range with the type of `example`.
  std::optional<SettingValue> parse(std::string_view text, const SettingValue& example) const;
  /// Throws an `Error` that names the setting, unless the range holds `value`.
  void check(std::string_view name, const SettingValue& value) const;
};

/// One row of a table of settings. The command line, the server, the C API and Python all go
/// through the tables, so a field of `Options` that has a row can be set from each of them.
template <class Options>
struct Setting {
  /// The field's own name, such as "top_k". It is also the C key, the Python keyword, a sampler's
  /// field in a request and, as SURI_TOP_K, the environment variable.
  std::string_view name;
  std::variant<bool Options::*, int Options::*, float Options::*, uint64_t Options::*,
               std::string Options::*>
      field;
  /// Its spellings on the command line, separated by spaces. The flag of a `bool` takes no value,
  /// and reverses the default. Empty where the command line has a rule of its own.
  std::string_view flags;
  std::string_view help;
  SettingRange range;

  SettingValue get(const Options& options) const {
    return std::visit([&](auto member) { return SettingValue(options.*member); }, field);
  }

  /// `value` has the field's type.
  void set(Options& options, const SettingValue& value) const {
    std::visit([&]<class Type>(Type Options::*member) { options.*member = std::get<Type>(value); },
               field);
  }

  SettingValue default_value() const { return get({}); }
  std::string expected() const { return range.describe(default_value()); }
  std::optional<SettingValue> parse(std::string_view text) const {
    return range.parse(text, default_value());
  }
  void check(const Options& options) const { range.check(name, get(options)); }
};

/// Null if no row has that name.
template <class Row, size_t Count>
const Row* find_setting(const Row (&table)[Count], std::string_view name) {
  for (const Row& row : table) {
    if (row.name == name) return &row;
  }
  return nullptr;
}

}  // namespace suri
#pragma GCC visibility pop
