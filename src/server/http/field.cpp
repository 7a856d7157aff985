#include "server/http/field.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "suri/cancel.h"

namespace suri::server {

Field Field::parse(std::string_view body) {
  Field root;
  const auto destroy = [](Json* value) {
    discard(*value);
    delete value;
  };
  root.body_ = std::shared_ptr<Json>(new Json(parse_body(body)), destroy);
  root.value_ = root.body_.get();
  return root;
}

bool Field::is_text() const { return value_ != nullptr && value_->is_string(); }
bool Field::is_number() const { return value_ != nullptr && value_->is_number(); }
bool Field::is_list() const { return value_ != nullptr && value_->is_array(); }
bool Field::is_object() const { return value_ != nullptr && value_->is_object(); }
bool Field::is_false() const { return value_ != nullptr && *value_ == false; }
bool Field::is_blank() const { return value_ == nullptr || server::is_blank(*value_); }

bool Field::holds_number() const {
  return is_list() && std::any_of(value_->begin(), value_->end(),
                                  [](const Json& item) { return item.is_number(); });
}

Field Field::operator[](std::string_view key) const {
  if (*this && !is_object()) reject("an object");
  return child(*this ? find_field(*value_, key) : nullptr,
               (path_.empty() ? "" : path_ + ".").append(key));
}

Field Field::either(std::string_view key, std::string_view synonym) const {
  return (*this)[!(*this)[key] && (*this)[synonym] ? synonym : key];
}

size_t Field::size() const {
  if (*this && !is_list()) reject("a list");
  return *this ? value_->size() : 0;
}

Field Field::item(size_t index) const {
  CancelScope::check();
  const Json* value = index < size() ? &(*value_)[index] : nullptr;
  return child(value != nullptr && !value->is_null() ? value : nullptr,
               format("{}[{}]", path_, index));
}

const Field& Field::required() const {
  if (!*this) fail("\"{}\" is missing", path_);
  return *this;
}

const Json& Field::json() const { return *required().value_; }

std::string_view Field::text() const {
  if (!required().is_text()) reject("a string");
  return value_->get_ref<const std::string&>();
}

std::string Field::object_text() const {
  if (!required().is_object()) reject("an object");
  return dump(*value_);
}

std::string_view Field::text_or(std::string_view fallback) const {
  return *this ? text() : fallback;
}

bool Field::flag_or(bool fallback) const {
  if (!*this) return fallback;
  if (!value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

double Field::number_or(double fallback) const {
  if (!*this) return fallback;
  if (!is_number()) reject("a number");
  return value_->get<double>();
}

int Field::whole_or(int fallback) const {
  using Limits = std::numeric_limits<int>;
  return static_cast<int>(std::clamp<double>(number_or(fallback), Limits::min(), Limits::max()));
}

void Field::reject(std::string_view expected) const { reject_field(path_, expected); }

Field Field::child(const Json* value, std::string path) const {
  Field field;
  field.body_ = body_;
  field.value_ = value;
  field.path_ = std::move(path);
  return field;
}

}  // namespace suri::server
