#include "server/http/field.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/decimal.h"
#include "base/error.h"
#include "suri/cancel.h"

namespace suri::server {

Field Field::parse(std::string_view body) {
  Field root = parse_any(body);
  if (!root.is_object()) throw Error("the body must be a JSON object");
  return root;
}

Field Field::parse_any(std::string_view text) {
  Field root;
  const auto destroy = [](Json* value) {
    discard(*value);
    delete value;
  };
  root.body_ = std::shared_ptr<Json>(new Json(parse_value(text)), destroy);
  root.value_ = root.body_.get();
  return root;
}

bool Field::is_text() const { return value_ != nullptr && value_->is_string(); }
bool Field::is_number() const { return value_ != nullptr && value_->is_number(); }
bool Field::is_whole() const { return value_ != nullptr && value_->is_number_integer(); }
bool Field::is_flag() const { return value_ != nullptr && value_->is_boolean(); }
bool Field::is_list() const { return value_ != nullptr && value_->is_array(); }
bool Field::is_object() const { return value_ != nullptr && value_->is_object(); }
bool Field::is_false() const { return value_ != nullptr && *value_ == false; }
bool Field::is_blank() const { return !*this || (is_text() ? text().empty() : value_->empty()); }

bool Field::holds_number() const {
  return is_list() && std::any_of(value_->begin(), value_->end(),
                                  [](const Json& item) { return item.is_number(); });
}

Field Field::operator[](std::string_view key) const {
  if (!*this) return member(key, nullptr);
  if (!is_object()) reject("an object");
  const auto found = value_->find(key);
  return member(key, found == value_->end() ? nullptr : &*found);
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
  Field item = *this;
  item.value_ = index < size() && !(*value_)[index].is_null() ? &(*value_)[index] : nullptr;
  if (index_) item.path_ = std::make_shared<std::string>(path());
  item.index_ = index;
  return item;
}

void Field::each(const std::function<void(const Field&)>& visit) const {
  if (*this && !is_list()) return visit(*this);
  for (const Field& item : *this) visit(item);
}

void Field::each_member(const std::function<void(std::string_view, const Field&)>& visit) const {
  if (!required().is_object()) reject("an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    visit(key, member(key, &value));
  }
}

Field Field::filled() const {
  Field field = *this;
  if (is_blank()) field.value_ = nullptr;
  return field;
}

Field Field::with_quoted_numbers() const {
  Field field = *this;
  field.takes_quoted_numbers_ = true;
  return field;
}

template <class Number>
std::optional<Number> Field::quoted_number() const {
  if (!takes_quoted_numbers_ || !is_text()) return std::nullopt;
  const std::string_view digits = text();
  const char* end = digits.data() + digits.size();
  Number number{};
  const auto read = from_decimal(digits.data(), end, number);
  const bool is_read = read.ec == std::errc() && read.ptr == end;
  return is_read && std::isfinite(static_cast<double>(number)) ? std::optional(number)
                                                               : std::nullopt;
}

const Field& Field::required() const {
  if (!*this) fail("\"{}\" is missing", path());
  return *this;
}

int64_t Field::whole() const {
  if (const auto number = quoted_number<int64_t>()) return *number;
  if (!required().is_whole()) reject("a whole number");
  return value_->get<int64_t>();
}

std::string Field::json_text() const { return dump(*required().value_); }

std::string_view Field::text() const {
  if (!required().is_text()) reject("a string");
  return value_->get_ref<const std::string&>();
}

std::string Field::object_text() const {
  if (!required().is_object()) reject("an object");
  return json_text();
}

std::string_view Field::text_or(std::string_view fallback) const {
  return *this ? text() : fallback;
}

bool Field::flag_or(bool fallback) const {
  if (!*this) return fallback;
  if (!is_flag()) reject("true or false");
  return value_->get<bool>();
}

double Field::number_or(double fallback) const {
  if (!*this) return fallback;
  if (const auto number = quoted_number<double>()) return *number;
  if (!is_number()) reject("a number");
  return value_->get<double>();
}

int Field::whole_or(int fallback) const {
  using Limits = std::numeric_limits<int>;
  return static_cast<int>(std::clamp<double>(number_or(fallback), Limits::min(), Limits::max()));
}

void Field::read(float& value) const {
  using Limits = std::numeric_limits<float>;
  if (*this) {
    value = static_cast<float>(std::clamp<double>(number_or(0), Limits::lowest(), Limits::max()));
  }
}

std::string Field::path() const { return index_ ? format("{}[{}]", *path_, *index_) : *path_; }

void Field::reject(std::string_view expected) const { fail("\"{}\" must be {}", path(), expected); }

Field Field::member(std::string_view key, const Json* value) const {
  const std::string parent = path();
  Field field;
  field.body_ = body_;
  field.takes_quoted_numbers_ = takes_quoted_numbers_;
  field.value_ = value != nullptr && !value->is_null() ? value : nullptr;
  field.path_ = std::make_shared<std::string>((parent.empty() ? "" : parent + ".").append(key));
  return field;
}

}  // namespace suri::server
