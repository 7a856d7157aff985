#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include <cstdint>
#include <functional>
#include <optional>
#include "server/http/json.h"

namespace suri::server {

/// A value at some depth of a request's body, which may be absent; null is absent. Asking for a
/// type that it does not have throws an error that names it, as in "messages[2].content".
class Field {
 public:
  struct Iterator {
    const Field& list;
    size_t index;

    Field operator*() const { return list.item(index); }
    void operator++() { ++index; }
    bool operator==(const Iterator& other) const { return index == other.index; }
  };

  /// Reads an object; see `parse_value`. The views that fields return last as long as any field of
  /// the body.
  static Field parse(std::string_view body);
  /// The same, for a value that need not be an object.
  static Field parse_any(std::string_view text);

  explicit operator bool() const { return value_ != nullptr; }
  bool is_text() const;
  bool is_number() const;
  bool is_whole() const;
  bool is_flag() const;
  bool is_list() const;
  bool is_object() const;
  bool is_false() const;
  /// Whether it is absent, or "", [] or {}, which settings forms send when nobody filled it in.
  bool is_blank() const;
  /// Whether it is a list with a number in it: one prompt in tokens, and not a list of prompts.
  bool holds_number() const;

  /// An absent object has no members, and an absent list no items.
  Field operator[](std::string_view key) const;
  /// The member `key`, or `synonym` if only that is present.
  Field either(std::string_view key, std::string_view synonym) const;
  size_t size() const;
  /// Every loop over a list comes through here, so this is where a `CancelScope` stops them.
  Field item(size_t index) const;
  Iterator begin() const { return {*this, 0}; }
  Iterator end() const { return {*this, size()}; }
  /// Visits the items of a list, or a lone value itself.
  void each(const std::function<void(const Field&)>& visit) const;
  void each_member(const std::function<void(std::string_view key, const Field&)>& visit) const;
  /// The same field, but absent if it is blank.
  Field filled() const;
  /// The same field, in which a string that spells a number will do where a number is asked for.
  Field with_quoted_numbers() const;

  /// These throw if the field is absent.
  const Field& required() const;
  std::string_view text() const;
  /// Wraps around past 63 bits.
  int64_t whole() const;
  /// The value as compact JSON.
  std::string json_text() const;
  std::string object_text() const;

  std::string_view text_or(std::string_view fallback) const;
  bool flag_or(bool fallback) const;
  double number_or(double fallback) const;
  /// Saturates.
  int whole_or(int fallback) const;

  /// Each leaves `value` as it is if the field is absent. Numbers saturate.
  void read(bool& value) const { value = flag_or(value); }
  void read(int& value) const { value = whole_or(value); }
  void read(float& value) const;
  void read(std::string& value) const { value = std::string(text_or(value)); }

  std::string path() const;
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  Field member(std::string_view key, const Json* value) const;
  template <class Number>
  std::optional<Number> quoted_number() const;

  std::shared_ptr<const Json> body_;
  const Json* value_ = nullptr;
  /// The items of a list share its path, so that a long list is quick to read.
  std::shared_ptr<const std::string> path_ = std::make_shared<std::string>();
  std::optional<size_t> index_;
  bool takes_quoted_numbers_ = false;
};

}  // namespace suri::server
