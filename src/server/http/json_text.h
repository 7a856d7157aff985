#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace suri::server {

/// A value of a reply, kept as compact JSON text, which is a tenth of the size of a tree of values.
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
  /// A list whose items are made only as it is written, so what `item` uses must last until then.
  /// `item` itself keeps `held_bytes` alive.
  static JsonText lazy_list(size_t count, std::function<JsonText(size_t)> item,
                            size_t held_bytes = 0);
  /// `json` must be valid.
  static JsonText verbatim(std::string json);

  /// Adds a member, under a new key, to an object.
  JsonText& set(std::string_view key, const JsonText& value);
  /// Adds an item to a list that is not lazy.
  JsonText& push(const JsonText& item);

  std::string str() const;

 private:
  friend class JsonParts;

  struct LazyList {
    /// Where its items go in `text_`.
    size_t offset;
    size_t count;
    std::function<JsonText(size_t)> item;
  };

  void insert(std::string_view label, const JsonText& value);

  std::string text_;
  std::vector<LazyList> lazy_lists_;
  size_t lazy_bytes_ = 0;
};

/// Writes a value a part at a time, so that a long reply is never whole in memory and does not
/// stall the other connections.
class JsonParts {
 public:
  explicit JsonParts(JsonText value);

  std::string next();
  bool done() const { return open_.empty(); }
  /// The memory that it keeps for the parts to come.
  size_t held_bytes() const;

 private:
  struct Position {
    JsonText value;
    size_t offset = 0;
    size_t list = 0;
    size_t item = 0;
  };

  /// The value, then the item of its lazy list that is being written, and so on.
  std::vector<Position> open_;
};

}  // namespace suri::server
