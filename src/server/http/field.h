#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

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

  /// See `parse_body`. The views that fields return last as long as any field of the body.
  static Field parse(std::string_view body);

  explicit operator bool() const { return value_ != nullptr; }
  bool is_text() const;
  bool is_number() const;
  bool is_list() const;
  bool is_object() const;
  bool is_false() const;
  /// Whether it is absent, "", [] or {}.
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

  /// These throw if the field is absent.
  const Field& required() const;
  const Json& json() const;
  std::string_view text() const;
  std::string object_text() const;

  std::string_view text_or(std::string_view fallback) const;
  bool flag_or(bool fallback) const;
  double number_or(double fallback) const;
  /// Saturates.
  int whole_or(int fallback) const;

  const std::string& path() const { return path_; }
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  Field child(const Json* value, std::string path) const;

  std::shared_ptr<const Json> body_;
  const Json* value_ = nullptr;
  std::string path_;
};

}  // namespace suri::server
