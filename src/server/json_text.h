#pragma once

#include <concepts>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

namespace suri::server {

/// A value of a reply, kept as compact JSON text. That is a tenth of the size of a tree of values,
/// which matters for vectors and log-probabilities.
class JsonText {
 public:
  struct Member {
    std::string_view key;
    const JsonText& value;
  };

  JsonText(std::nullptr_t = nullptr);
  JsonText(bool value);
  template <std::integral Whole>
  JsonText(Whole value) : text_(std::to_string(value)) {}
  /// Null if it is not finite.
  JsonText(float value);
  /// With U+FFFD for any bytes that are not UTF-8.
  JsonText(std::string_view text);
  JsonText(const std::string& text);
  JsonText(const char* text);

  static JsonText object(std::initializer_list<Member> members = {});
  static JsonText list();
  static JsonText list_of(const JsonText& item);
  /// `json` must be valid.
  static JsonText verbatim(std::string json);

  /// Adds a member, under a new key, to an object.
  JsonText& set(std::string_view key, const JsonText& value);
  /// Adds an item to a list.
  JsonText& push(const JsonText& item);

  const std::string& str() const { return text_; }

 private:
  void insert(std::string_view label, const JsonText& value);

  std::string text_;
};

}  // namespace suri::server
