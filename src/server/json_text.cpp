#include "server/json_text.h"

#include <charconv>
#include <cmath>
#include <iterator>
#include <utility>

#include "server/json.h"

namespace suri::server {

JsonText::JsonText(std::nullptr_t) : text_("null") {}

JsonText::JsonText(bool value) : text_(value ? "true" : "false") {}

JsonText::JsonText(float value) : JsonText() {
  char digits[24];
  if (std::isfinite(value))
    text_.assign(digits, std::to_chars(digits, std::end(digits), value).ptr);
}

JsonText::JsonText(std::string_view text) : text_(json_string(text)) {}

JsonText::JsonText(const std::string& text) : JsonText(std::string_view(text)) {}

JsonText::JsonText(const char* text) : JsonText(std::string_view(text)) {}

JsonText JsonText::object(std::initializer_list<Member> members) {
  JsonText object = verbatim("{}");
  for (const Member& member : members) object.set(member.key, member.value);
  return object;
}

JsonText JsonText::list() { return verbatim("[]"); }

JsonText JsonText::list_of(const JsonText& item) { return std::move(list().push(item)); }

JsonText JsonText::verbatim(std::string json) {
  JsonText value;
  value.text_ = std::move(json);
  return value;
}

JsonText& JsonText::set(std::string_view key, const JsonText& value) {
  insert(JsonText(key).text_ + ':', value);
  return *this;
}

JsonText& JsonText::push(const JsonText& item) {
  insert("", item);
  return *this;
}

void JsonText::insert(std::string_view label, const JsonText& value) {
  const char bracket = text_.back();
  text_.pop_back();
  text_.reserve(text_.size() + label.size() + value.text_.size() + 2);
  if (text_.size() > 1) text_ += ',';
  text_.append(label).append(value.text_).push_back(bracket);
}

}  // namespace suri::server
