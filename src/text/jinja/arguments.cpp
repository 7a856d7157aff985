#include "text/jinja/arguments.h"

#include "base/error.h"
#include "text/jinja/unicode.h"

namespace suri::jinja {

std::optional<Value> Arguments::take(std::string_view name) {
  if (has_positional()) return positional_[next_++];
  return take_named(name);
}

std::optional<Value> Arguments::take_named(std::string_view name) {
  spend(named_.size() * (1 + name.size() / 32));
  for (auto entry = named_.begin(); entry != named_.end(); ++entry) {
    if (entry->key.view() != name) continue;
    Value value = entry->value;
    named_.erase(entry);
    return value;
  }
  return std::nullopt;
}

Value Arguments::required(std::string_view name) {
  std::optional<Value> value = take(name);
  if (!value) fail("the argument '{}' is missing", name);
  return *std::move(value);
}

Value Arguments::or_none(std::string_view name) { return take(name).value_or(Value::none()); }

Value Arguments::or_string(std::string_view name, std::string_view fallback) {
  const std::optional<Value> value = take(name);
  return value ? *value : Value::string(fallback);
}

int64_t Arguments::integer(std::string_view name, int64_t fallback) {
  const Value value = or_none(name);
  return value.is_none() ? fallback : value.as_integer();
}

bool Arguments::flag(std::string_view name) { return or_none(name).truthy(); }

Items Arguments::rest() {
  Items items;
  while (has_positional()) push(items, positional_[next_++]);
  return items;
}

Value Arguments::rest_named() {
  Value dict = Value::empty_dict();
  for (const Entry& entry : named_) dict.as_dict().set(entry.key, entry.value);
  named_.clear();
  return dict;
}

Arguments Arguments::forward() {
  spend(named_.size());
  Arguments others;
  others.positional_ = rest();
  others.named_.swap(named_);
  return others;
}

void Arguments::finish(std::string_view callee) const {
  if (has_positional()) fail("too many arguments for '{}'", excerpt(callee));
  if (named_.empty()) return;
  fail("unexpected argument '{}' for '{}'", excerpt(named_[0].key.view()), excerpt(callee));
}

}  // namespace suri::jinja
