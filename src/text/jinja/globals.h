#pragma once

#include <optional>
#include <string_view>

#include "text/jinja/value.h"

namespace suri::jinja {

/// The one value that a template can change, and so the only way to make a cycle or a chain of any
/// length. Its attributes belong to the `Globals` that made it, which leaves neither to collect.
class Namespace : public Object {
 public:
  explicit Namespace(Dict& attributes) : attributes_(attributes) {}

  std::string_view type_name() const override { return "namespace"; }
  bool is_callable() const override { return false; }
  Value attribute(const Value& self, const Value& name) override;
  void set(const Value& name, Value value) { attributes_.set(name, std::move(value)); }

 private:
  Dict& attributes_;
};

/// The functions that every template can call. One render uses one.
class Globals {
 public:
  std::optional<Value> find(std::string_view name);

 private:
  Items namespace_attributes_;
};

}  // namespace suri::jinja
