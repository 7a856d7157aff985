#include "server/http/json_text.h"

#include <charconv>
#include <cmath>
#include <iterator>
#include <utility>

#include "server/http/json.h"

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

JsonText JsonText::lazy_list(size_t count, std::function<JsonText(size_t)> item,
                             size_t held_bytes) {
  JsonText value = list();
  value.lazy_bytes_ = held_bytes;
  value.lazy_lists_.push_back({1, count, std::move(item)});
  return value;
}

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

std::string JsonText::str() const {
  std::string text;
  for (JsonParts parts(*this); !parts.done();) text += parts.next();
  return text;
}

void JsonText::insert(std::string_view label, const JsonText& value) {
  const char bracket = text_.back();
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
  text_ += label;
  for (const LazyList& list : value.lazy_lists_) {
    lazy_lists_.push_back({text_.size() + list.offset, list.count, list.item});
  }
  lazy_bytes_ += value.lazy_bytes_;
  text_.append(value.text_).push_back(bracket);
}

JsonParts::JsonParts(JsonText value) { open_.push_back({std::move(value)}); }

size_t JsonParts::held_bytes() const {
  size_t bytes = 0;
  for (const Position& at : open_) bytes += at.value.text_.size() + at.value.lazy_bytes_;
  return bytes;
}

std::string JsonParts::next() {
  constexpr size_t kPartBytes = size_t{64} << 10;
  std::string part;
  while (!done() && part.size() < kPartBytes) {
    Position& at = open_.back();
    if (at.list == at.value.lazy_lists_.size()) {
      part.append(at.value.text_, at.offset);
      open_.pop_back();
      continue;
    }
    const JsonText::LazyList& list = at.value.lazy_lists_[at.list];
    part.append(at.value.text_, at.offset, list.offset - at.offset);
    at.offset = list.offset;
    if (at.item == list.count) {
      ++at.list;
      at.item = 0;
    } else {
      if (at.item > 0) part += ',';
      open_.push_back({list.item(at.item++)});
    }
  }
  return part;
}

}  // namespace suri::server
