#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace suri::jinja {

/// A call's arguments. The callee takes its parameters in the order it declares them, and the
/// caller then calls `finish`.
class Arguments {
 public:
  void add(Value value) { push(positional_, std::move(value)); }
  void add(Value name, Value value) { named_.push_back({std::move(name), std::move(value)}); }

  /// The next positional argument, or else the one called `name`.
  std::optional<Value> take(std::string_view name);
  std::optional<Value> take_named(std::string_view name);
  Value required(std::string_view name);
  Value or_none(std::string_view name);
  Value or_string(std::string_view name, std::string_view fallback);
  int64_t integer(std::string_view name, int64_t fallback);
  bool flag(std::string_view name);

  bool has_positional() const { return next_ < positional_.size(); }
  /// `*args`.
  Items rest();
  /// `**kwargs`, as a dict.
  Value rest_named();
  /// Everything not yet taken, for passing on.
  Arguments forward();

  /// Throws if an argument was not taken.
  void finish(std::string_view callee) const;

 private:
  Items positional_;
  size_t next_ = 0;
  Entries named_;
};

}  // namespace suri::jinja
